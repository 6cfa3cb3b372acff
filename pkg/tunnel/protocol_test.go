package tunnel_test

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// These messages are as docs/protocol.md specifies them.
func encodeStreamOpen(port uint16) []byte {
	return binary.BigEndian.AppendUint16([]byte{5, 0, 0, 0, 1}, port)
}

var (
	helloMessage  = []byte{2, 0}
	resetMessage  = []byte{8, 1}
	streamChannel = punch.Reliable.Numbered(1)
)

func sendMessages(t *testing.T, conn *punch.Conn, messages ...[]byte) {
	t.Helper()
	if err := conn.Send(t.Context(), helloMessage, punch.Reliable); err != nil {
		t.Fatal(err)
	}
	for _, message := range messages {
		if err := conn.Send(t.Context(), message, streamChannel); err != nil {
			t.Fatal(err)
		}
	}
}

func TestStreamToUnsharedPortIsReset(t *testing.T) {
	t.Parallel()
	unshared := listenTCP(t, anyLocalPort)
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{{Protocol: tunnel.UDP, Address: unshared.port.Address}}})
	conn := host.dialHost()
	sendMessages(t, conn, encodeStreamOpen(unshared.port.Address.Port()))
	message := must(conn.Receive(t.Context()))
	for message.Channel != streamChannel {
		message = must(conn.Receive(t.Context()))
	}
	_ = unshared.SetDeadline(time.Now().Add(10 * time.Millisecond))
	if _, err := unshared.Accept(); string(message.Data) != string(resetMessage) || !os.IsTimeout(err) {
		t.Errorf("the host sent %x, and Accept returned %v; expected a reset and no connection", message.Data, err)
	}
}

func TestInvalidStreamMessageEndsTunnel(t *testing.T) {
	t.Parallel()
	game := listenTCP(t, anyLocalPort)
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{game.port}})
	open := encodeStreamOpen(game.port.Address.Port())
	for cause, messages := range map[string][][]byte{
		"truncated":          {open[:3]},
		"has no open stream": {{6, 'x'}},
		"is still open":      {open, open},
		"exceed the credit":  {open, append([]byte{6}, make([]byte, 129<<10)...)},
		"follow a finish":    {open, {7}, {6, 'x'}},
	} {
		sendMessages(t, host.dialHost(), messages...)
		if err := host.waitForEvent(tunnel.Left).Err; !strings.Contains(err.Error(), cause) {
			t.Errorf("the tunnel ended with %v; expected %q", err, cause)
		}
	}
}
