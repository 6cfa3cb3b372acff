//go:build lab && linux

package natlab

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/pion/stun/v4"
	pionturn "github.com/pion/turn/v5"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// The flood comes from the server's own router, since the lab's core is too slow for it. It uses a
// whole CPU core, so the test is not parallel.
func TestRelayedGameSurvivesFlood(t *testing.T) {
	login := func(nonce string) []byte {
		return stun.MustBuild(stun.TransactionID, stun.NewType(stun.MethodAllocate, stun.ClassRequest), stun.NewUsername("9999999999:mallory"),
			stun.NewRealm("turn"), stun.NewNonce(nonce), stun.NewShortTermIntegrity("wrong")).Raw
	}
	lab := New(t)
	server := lab.Server()
	match := server.Host(lab.Site(Random).Machine()).Join(lab.Site(Random).Machine())
	match.ExpectPath(Relay)
	target, attacker := netip.AddrPortFrom(server.Machine.IPv4, 3478), server.Machine.Site.Router

	for name, packets := range map[string][][]byte{
		"junk":          {buildPayload(0, 100), append([]byte{0x40, 0, 0, 96}, buildPayload(1, 96)...), append([]byte{0xFF}, buildPayload(2, 1200)...), login("cut")[:50]},
		"failed logins": {login("nonce")},
	} {
		batch := make([]socket.Packet, 64)
		for i := range batch {
			batch[i] = socket.Packet{Data: packets[i%len(packets)], Remote: target}
		}
		conns := make([]socket.Conn, 16) // enough source ports to reach every reader
		for i := range conns {
			must(t, attacker.Do(func() (err error) {
				conns[i], err = socket.System.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
				return err
			}))
			defer conns[i].Close()
		}
		const length = 5 * time.Second
		var first, last, flooded int
		match.updateState(func() { first = len(match.packets) })
		for end := time.Now().Add(length); time.Now().Before(end); flooded += len(batch) {
			conns[flooded/len(batch)%len(conns)].Write(batch)
		}
		match.updateState(func() { last = len(match.packets) })
		match.Play(50) // by now the last packet has been echoed or lost

		lost := 0
		match.updateState(func() {
			for _, packet := range match.packets[first:last] {
				if !packet.echoed {
					lost++
				}
			}
		})
		met := 100*lost < last-first
		recordResult(t, fmt.Sprintf("lost under %.0f/s of %s", float64(flooded)/length.Seconds(), name), fmt.Sprintf("%d of %d", lost, last-first), "< 1%", met)
		if !met {
			t.Errorf("a flood of %s lost the game %d packets of %d", name, lost, last-first)
		}
	}
}

// relayd runs with default settings on a machine whose other addresses have services.
func TestRelaydDoesNotRelayToLocalServices(t *testing.T) {
	t.Parallel()
	m := New(t).Site(Public).Machine()
	m.IP("address add 10.0.0.1/24 dev eth0")
	m.StartCommand("relayd", "--secret", "s", "--state-dir", t.TempDir())
	relay := netip.AddrPortFrom(m.IPv4, 3478)
	m.AwaitTCP(relay)

	username, password, err := pionturn.GenerateLongTermTURNRESTCredentials("s", "mallory", time.Hour)
	must(t, err)
	conn := m.ListenUDP(netip.AddrPortFrom(m.IPv4, 0))
	client, err := pionturn.NewClient(&pionturn.ClientConfig{Conn: conn, TURNServerAddr: relay.String(), Username: username, Password: password})
	must(t, err)
	defer client.Close()
	must(t, client.Listen())
	relayed, err := client.Allocate()
	must(t, err)
	defer relayed.Close()
	must(t, client.CreatePermission(relayed.LocalAddr())) // for its machine's address, as it must be

	send := func(to netip.AddrPort) {
		indication := stun.MustBuild(stun.TransactionID, stun.NewType(stun.MethodSend, stun.ClassIndication))
		must(t, stun.XORMappedAddress{IP: to.Addr().AsSlice(), Port: int(to.Port())}.AddToAs(indication, stun.AttrXORPeerAddress))
		indication.Add(stun.AttrData, []byte("hello"))
		_, err := conn.WriteToUDPAddrPort(indication.Raw, relay)
		must(t, err)
	}
	service := bareSocket{t: t, conn: m.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 7))}
	for _, addr := range []string{m.IPv4.String(), "127.0.0.1", "10.0.0.1"} {
		to := netip.AddrPortFrom(netip.MustParseAddr(addr), 7)
		if granted := client.CreatePermission(net.UDPAddrFromAddrPort(to)) == nil; granted != (to.Addr() == m.IPv4) {
			t.Errorf("permission for %v: %v", to, granted)
		}
		send(to)
		service.expectArrival("through the relay to "+addr, false)
	}
	send(netip.MustParseAddrPort(relayed.LocalAddr().String()))
	must(t, relayed.SetReadDeadline(time.Now().Add(WaitTimeout)))
	_, _, err = relayed.ReadFrom(make([]byte, 16))
	must(t, err)
}

// Sockets disable fragmentation for speed, until a packet needs it.
func TestPacketsOverMTUAreFragmented(t *testing.T) {
	t.Parallel()
	site := New(t).Site(PortRestricted)
	from, to := site.Machine(), newBareSocket(t, site.Machine(), 4000)
	var conn socket.Conn
	must(t, from.Do(func() (err error) {
		conn, err = socket.System.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
		return err
	}))
	defer conn.Close()
	small := socket.Packet{Remote: netip.MustParseAddrPort(to.conn.LocalAddr().String())}
	large := socket.Packet{Data: make([]byte, 1536), Remote: small.Remote}
	for _, batch := range [][]socket.Packet{{large}, {small, large, large, small}} {
		must(t, conn.Write(batch))
		for range batch {
			to.expectArrival("a packet of the batch", true)
		}
	}
}
