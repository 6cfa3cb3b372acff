//go:build unix

package cli

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func TestSignalEndsJoinToUnresponsiveDedicatedServer(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		server := must(net.ListenPacket("udp", "127.0.0.1:0"))
		defer server.Close()
		invite := "punch://" + server.LocalAddr().String() + "/" + punch.NewIdentity().Key().String() + "/direct/5920"
		player := session{t: t}.joinCommand(invite).startProcess()

		// The first handshake packet shows that the dial is in progress.
		_ = server.SetReadDeadline(time.Now().Add(time.Minute))
		if _, _, err := server.ReadFrom(make([]byte, 2048)); err != nil {
			t.Fatalf("no handshake arrived: %v; standard error: %s", err, player.stderr.String())
		}
		if output := player.stopWithSignal(signal).stderr.String(); strings.Contains(output, "panic") {
			t.Errorf("standard error after %v: %s", signal, output)
		}
	}
}
