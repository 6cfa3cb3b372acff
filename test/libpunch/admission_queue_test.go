//go:build lab && linux

package libpunch

import (
	"net"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// startQueueingServer responds to every Hello with a Retry that has position, and returns its URL.
func startQueueingServer(t *testing.T, position uint32) string {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		packet := make([]byte, wire.MaxPacket)
		for {
			size, from, err := conn.ReadFromUDP(packet)
			if err != nil {
				return
			}
			if header, err := wire.ParseHeader(packet[:size]); err == nil {
				retry := wire.Retry{Link: header.Link, Cookie: wire.Cookie{1}, Backoff: time.Second, QueuePosition: position}
				_, _ = conn.WriteToUDP(retry.Append(nil), from) // the client retransmits
			}
		}
	}()
	return wire.ServerURL{Host: "127.0.0.1", Port: conn.LocalAddr().(*net.UDPAddr).AddrPort().Port(), Root: [32]byte{1}}.String()
}
