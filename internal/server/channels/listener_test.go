package channels

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel/native"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

var (
	serverAddr = netip.MustParseAddrPort("198.51.100.1:3478")
	clientAddr = netip.MustParseAddrPort("[2001:db8::1]:5000")
)

// A countingPort counts the bytes that are written to it.
type countingPort struct {
	socket.PacketWriter
	sentBytes atomic.Int64
}

func (p *countingPort) Write(batch []socket.Packet) error {
	p.sentBytes.Add(int64(len(batch[0].Data)))
	return nil
}

// startHandshake returns a listener that has accepted a check from clientAddr.
func startHandshake(t *testing.T, port *countingPort, loadDelay time.Duration) *Listener {
	l := NewListener(Config{
		UnderMemoryPressure: func() bool { return false }, HandshakeDelay: func() time.Duration { return loadDelay },
		Charge: func(time.Time, netip.Addr, int64) bool { return true },
	})
	t.Cleanup(l.Close)
	text, _ := l.BuildOffer(serverAddr, serverAddr.Addr(), clientAddr.Addr())
	offer, err := wire.ParseChannelOffer(text)
	check := native.BuildCheck(datachannel.Parameters{Ufrag: "abcd"}, offer.Parameters)
	if response, _ := l.HandleCheck(port, &socket.Packet{Data: check, Remote: clientAddr}); err != nil || response == nil {
		t.Fatalf("the check got no response; the offer's error is %v", err)
	}
	return l
}

func TestHandshakePacketsAreBoundedAndPacedByLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := startHandshake(t, &countingPort{}, 9*time.Millisecond)
		for range 1000 {
			l.HandleRecord(&socket.Packet{Data: []byte{23}, Remote: clientAddr})
		}
		time.Sleep(95 * time.Millisecond)
		if count := len(l.pacer.queue); count != maxHandshakePackets-10 {
			t.Errorf("%d packets wait after 95 ms, expected %d less one for each 10 ms", count, maxHandshakePackets)
		}
	})
}

// No packet from an address that has not returned a cookie gets more bytes than it has.
func FuzzUnvalidatedPacket(f *testing.F) {
	f.Add([]byte{22, 0xfe, 0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 12, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0})
	f.Add(native.BuildCheck(datachannel.Parameters{Ufrag: "abcd"}, datachannel.Parameters{Ufrag: "AAAAAMCoAQI", Password: "x"}))
	f.Fuzz(func(t *testing.T, data []byte) {
		synctest.Test(t, func(t *testing.T) {
			port, packet := &countingPort{}, &socket.Packet{Data: data, Remote: clientAddr}
			l := startHandshake(t, port, 0)
			if response, isCheck := l.HandleCheck(port, packet); response != nil || isCheck {
				t.Error("a packet without the password is a check")
			}
			l.HandleRecord(packet)
			time.Sleep(2 * handshakeTimeout)
			if sent := port.sentBytes.Load(); sent > int64(len(data)) {
				t.Errorf("%d bytes were sent for %d", sent, len(data))
			}
		})
	})
}
