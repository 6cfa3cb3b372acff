//go:build lab && linux

package natlab

import (
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/appgamekit"
)

// sendDatagram sends datagram to the address to.
func (s bareSocket) sendDatagram(to netip.AddrPort, datagram string) {
	s.t.Helper()
	_, err := s.conn.WriteToUDPAddrPort([]byte(datagram), to)
	must(s.t, err)
}

// expectDatagram requires that the next datagram equals expected.
func (s bareSocket) expectDatagram(expected string) {
	s.t.Helper()
	must(s.t, s.conn.SetReadDeadline(time.Now().Add(WaitTimeout)))
	got := make([]byte, maxGamePacket)
	size, err := s.conn.Read(got)
	if err != nil || string(got[:size]) != expected {
		s.t.Fatalf("got %q (%v), expected %q", got[:size], err, expected)
	}
}

func serveAppGameKit(t *testing.T, m *Machine) netip.AddrPort {
	var conn socket.Conn
	must(t, m.Do(func() (err error) {
		conn, err = socket.System.ListenUDP(netip.MustParseAddrPort("0.0.0.0:18889"))
		return err
	}))
	served := make(chan error)
	go func() { served <- appgamekit.Serve(conn, appgamekit.Config{}) }()
	t.Cleanup(func() {
		conn.Close()
		must(t, <-served)
	})
	return netip.AddrPortFrom(m.IPv4, 18889)
}

func TestAppGameKitSampleConnects(t *testing.T) {
	t.Parallel()
	const (
		exchangePort, gamePort = "\xc9\x49\x00\x00", "\xca\x49\x00\x00"
		cave                   = "\x04\x00\x00\x00Cave" + "\x0b\x00\x00\x00192.168.1.2" + gamePort
		two, noLocalIP         = "\x03\x00\x00\x00Two", "\x07\x00\x00\x00+Client"
	)
	publicIP := func(m *Machine) string {
		text := m.Site.IPv4.String()
		return string([]byte{byte(len(text)), 0, 0, 0}) + text
	}
	// The sample punches a fixed port, so it needs NATs that keep ports.
	for _, nat := range []NAT{FullCone, Restricted, PortRestricted} {
		t.Run(string(nat), func(t *testing.T) {
			t.Parallel()
			lab := New(t)
			exchange := serveAppGameKit(t, lab.Site(Public).Machine())
			here, there := lab.Site(nat).Machine(), lab.Site(PortRestricted).Machine()
			host, joiner := newBareSocket(t, here, 18889), newBareSocket(t, there, 18889)

			host.sendDatagram(exchange, "\x07\x00\x00\x00+Server"+cave)
			for _, requester := range []bareSocket{host, joiner} { // the host's list shows that it is registered
				requester.sendDatagram(exchange, "\x05\x00\x00\x00+List")
				requester.expectDatagram("\x08\x00\x00\x00+SERVERS\x01\x00\x00\x00" + cave + publicIP(here) + exchangePort)
				requester.expectDatagram("\x0c\x00\x00\x00+SERVERSDONE")
			}
			hostGame, joinerGame := newBareSocket(t, here, 18890), newBareSocket(t, there, 18890)
			joinerGame.sendDatagram(hostGame.public, "\x09\x00\x00\x00+UDPCHECK")
			joiner.sendDatagram(exchange, "\x07\x00\x00\x00+Client"+two+publicIP(here)+gamePort+noLocalIP+gamePort)
			host.expectDatagram("\x0e\x00\x00\x00+CLIENTCONNECT" + two + noLocalIP + gamePort + publicIP(there) + exchangePort)

			hostGame.sendDatagram(joinerGame.public, "\x09\x00\x00\x00+UDPREPLY")
			joinerGame.expectDatagram("\x09\x00\x00\x00+UDPREPLY")
			joinerGame.sendDatagram(hostGame.public, "\x09\x00\x00\x00+UDPCHECK")
			hostGame.expectDatagram("\x09\x00\x00\x00+UDPCHECK")
		})
	}
}
