//go:build unix

package interop

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func (r *Relayd) sendSignal(t *testing.T, signal os.Signal) {
	requireNoError(t, r.process.Process.Signal(signal))
}

func (r *Relayd) tlsClient(t *testing.T) *rawClient {
	return newRawClient(t, socket.NewStream(r.Dial(t, "tls")), r.TLSAddress)
}

// allocateLoopback creates an allocation with a channel to its own relayed address.
func (c *rawClient) allocateLoopback() *rawClient {
	var relayed stun.XORMappedAddress
	requireNoError(c.t, relayed.GetFromAs(c.expectCode(0, allocate, overUDP), stun.AttrXORRelayedAddress))
	c.expectCode(0, bind, channelAttribute(0x4000), peer(relayed.String()))
	return c
}

func (c *rawClient) expectEcho() {
	c.t.Helper()
	packet := append(wire.AppendChannelHeader(nil, 0x4000, 968), make([]byte, 968)...) // 1,000 bytes on the wire
	c.writePacket(packet)
	if len(c.readPacket(20*time.Second)) != len(packet) {
		c.t.Fatal("no echo")
	}
}

func (c *rawClient) expectRefusal(code stun.ErrorCode, part string) {
	c.t.Helper()
	if reason := parseErrorCode(c.expectCode(code, allocate, overUDP)).Reason; !strings.Contains(string(reason), part) {
		c.t.Fatalf("the reason is %q, expected one with %q", reason, part)
	}
}

func TestRelaydOperations(t *testing.T) {
	binary := testenv.Build(t, "cmd/relayd")
	start := func(t *testing.T, args ...string) *Relayd { return StartRelayd(t, binary, "127.0.0.1", args...) }

	t.Run("reloading drops nobody", func(t *testing.T) {
		r := start(t)
		playing := r.tlsClient(t).allocateLoopback()
		r.writeFile(t, "secret", []byte("second\r\nthird\r\n"))
		r.renewCertificate(t)
		r.sendSignal(t, syscall.SIGHUP)
		r.awaitLog(t, "reloaded the secrets")
		playing.expectCode(0, refresh)
		playing.expectEcho()
		r.tlsClient(t).expectCode(stun.CodeUnauthorized, allocate, overUDP)
		r.tlsClient(t).setCredentials("second", "bob", time.Hour).createAllocation()

		r.writeFile(t, "secret", nil)
		r.writeFile(t, "key", nil)
		r.sendSignal(t, syscall.SIGHUP)
		r.awaitLog(t, "reload failed; keeping the old secrets")
		r.tlsClient(t).setCredentials("third", "bob", time.Hour).createAllocation()
	})
	t.Run("a drain ends with the last allocation", func(t *testing.T) {
		r := start(t, "--drain", "1h")
		playing := udpClient(t, r.Address).allocateLoopback()
		r.sendSignal(t, syscall.SIGTERM)
		r.awaitLog(t, "draining")
		udpClient(t, r.Address).expectRefusal(stun.CodeInsufficientCapacity, "shutting down")
		playing.expectEcho()
		playing.expectCode(0, refresh, lifetimeAttribute(0))
		r.awaitExit(t)
	})
	for name, c := range map[string]struct {
		drain            string
		clients, signals int
	}{"an idle relay exits at once": {"1h", 0, 1}, "a drain is bounded": {"100ms", 1, 1}, "a second signal ends a drain": {"1h", 1, 2}} {
		t.Run(name, func(t *testing.T) {
			r := start(t, "--drain", c.drain)
			for range c.clients {
				udpClient(t, r.Address).createAllocation()
			}
			r.sendSignal(t, syscall.SIGTERM)
			if c.signals == 2 {
				r.awaitLog(t, "draining")
				r.sendSignal(t, syscall.SIGTERM)
			}
			r.awaitExit(t)
		})
	}
	t.Run("the budget survives a restart", func(t *testing.T) {
		r := start(t)
		playing := udpClient(t, r.Address).allocateLoopback()
		for range 100 {
			playing.expectEcho()
		}
		r.sendSignal(t, os.Interrupt)
		r.awaitExit(t)
		udpClient(t, start(t, "--state-dir", r.dir, "--budget", "100kB").Address).expectRefusal(stun.CodeInsufficientCapacity, "traffic allowance")
	})
	t.Run("a damaged count is an error", func(t *testing.T) {
		r := &Relayd{dir: t.TempDir()}
		r.writeFile(t, "budget.json", []byte(`{"version":1,"da`))
		output, err := exec.Command(binary, "--secret=s", "--listen=127.0.0.1:0", "--admin=", "--state-dir", r.dir).CombinedOutput()
		if err == nil || !strings.Contains(string(output), "damaged") {
			t.Fatalf("%v: %s", err, output)
		}
	})
}
