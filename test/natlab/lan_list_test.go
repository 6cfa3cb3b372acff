//go:build lab && linux

package natlab

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

var anyIPv4Port = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)

// repeatUntilReceived has sender send text to destination ten times a second, and returns the first
// datagram that receiver gets within limit, as "SOURCE TEXT".
func repeatUntilReceived(t *testing.T, sender *net.UDPConn, destination netip.AddrPort, text string, receiver *net.UDPConn, limit time.Duration) string {
	t.Helper()
	buffer := make([]byte, 2048)
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		_, err := sender.WriteToUDPAddrPort([]byte(text), destination)
		must(t, err)
		must(t, receiver.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		if size, source, err := receiver.ReadFromUDPAddrPort(buffer); err == nil {
			return fmt.Sprintf("%v %s", netip.AddrPortFrom(source.Addr().Unmap(), source.Port()), buffer[:size])
		}
	}
	return ""
}

// joinGroup returns a socket of m that receives the datagrams for group, as a game's does.
func joinGroup(m *Machine, group netip.AddrPort) (conn *net.UDPConn) {
	must(m.t, m.Do(func() (err error) {
		conn, err = net.ListenMulticastUDP("udp4", nil, net.UDPAddrFromAddrPort(group))
		return err
	}))
	m.t.Cleanup(func() { conn.Close() })
	return conn
}

func TestLANQueriesReachTheGameOnlyFromTheFriendsMachine(t *testing.T) {
	t.Parallel()
	const group = "239.1.2.3:7000"
	g := newGameTunnel(t, Direct)
	queryPort, responsePort := g.home.ListenUDP(netip.MustParseAddrPort("0.0.0.0:7000")), g.home.ListenUDP(netip.MustParseAddrPort("0.0.0.0:7001"))
	go func() {
		for buffer := make([]byte, 2048); ; {
			size, source, err := queryPort.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			_, _ = responsePort.WriteToUDPAddrPort(buffer[:size], source) // the query is repeated
		}
	}()
	g.startHost("--udp", "7000-7001", "--discovery", group)
	friend := g.addFriend("--discovery", group).Machine
	neighbour := friend.Site.Machine().ListenUDP(anyIPv4Port)

	expectResponses := func(destinations ...string) {
		for _, destination := range destinations {
			client := friend.ListenUDP(anyIPv4Port)
			if got := repeatUntilReceived(t, client, netip.MustParseAddrPort(destination), "query", client, WaitTimeout); got != "127.0.0.1:7001 query" {
				t.Errorf("a query to %s got %q; expected the response from 127.0.0.1:7001", destination, got)
			}
		}
	}
	destinations := []string{"255.255.255.255:7000", "192.168.1.255:7000", "224.0.0.1:7000", group}
	expectResponses(destinations...)
	for _, destination := range append(destinations, friend.IPv4.String()+":7000") {
		if got := repeatUntilReceived(t, neighbour, netip.MustParseAddrPort(destination), "query", neighbour, time.Second/2); got != "" {
			t.Errorf("another machine's query to %s got %q; expected nothing", destination, got)
		}
	}
	friend.IP("address add 10.9.0.2/24 dev eth0")
	expectResponses("10.9.0.255:7000")
}

func TestMinecraftWorldAppearsOnlyOnTheFriendsMachine(t *testing.T) {
	t.Parallel()
	g := newGameTunnel(t, Direct)
	g.startHost("minecraft")
	friend := g.addFriend("--listen", "25570").Machine
	client, neighbour := joinGroup(friend, tunnel.MinecraftDiscovery), joinGroup(friend.Site.Machine(), tunnel.MinecraftDiscovery)
	world, otherMachine := g.home.ListenUDP(anyIPv4Port), g.home.Site.Machine().ListenUDP(anyIPv4Port)

	if got := repeatUntilReceived(t, world, tunnel.MinecraftDiscovery, "[MOTD]Private[/MOTD][AD]40000[/AD]", client, time.Second); got != "" {
		t.Errorf("a world that is not shared was announced as %q", got)
	}
	if got := repeatUntilReceived(t, otherMachine, tunnel.MinecraftDiscovery, "[MOTD]Other machine[/MOTD][AD]25565[/AD]", client, time.Second); got != "" {
		t.Errorf("another machine's world was announced as %q", got)
	}
	const announcement = "[MOTD]Ann - Wörld[/MOTD][AD]25565[/AD]"
	var port int
	got := repeatUntilReceived(t, world, tunnel.MinecraftDiscovery, announcement, client, WaitTimeout)
	if _, err := fmt.Sscanf(got, "127.0.0.1:%d [MOTD]Ann - Wörld[/MOTD][AD]25570[/AD]", &port); err != nil {
		t.Errorf("the friend's game got %q; expected the title and the friend's port, from 127.0.0.1", got)
	}
	if got := repeatUntilReceived(t, world, tunnel.MinecraftDiscovery, announcement, neighbour, time.Second); got != "" {
		t.Errorf("another machine on the friend's LAN got %q", got)
	}
}

func TestAnnouncementsReachOnlyThePortsThatAFriendNames(t *testing.T) {
	t.Parallel()
	destination := netip.AddrPortFrom(socket.LimitedBroadcast, 7100)
	g := newGameTunnel(t, Direct)
	game := g.home.ListenUDP(netip.MustParseAddrPort("0.0.0.0:7000"))
	g.startHost("--udp", "7000", "--discovery", destination.String())
	listenAddress := netip.AddrPortFrom(netip.IPv4Unspecified(), destination.Port())
	searching, unaware := g.addFriend("--discovery", destination.String()).Machine.ListenUDP(listenAddress), g.addFriend().Machine.ListenUDP(listenAddress)

	if got := repeatUntilReceived(t, game, destination, "here", searching, WaitTimeout); got != "127.0.0.1:7000 here" {
		t.Errorf("the friend's game got %q; expected the announcement from 127.0.0.1:7000", got)
	}
	if got := repeatUntilReceived(t, game, destination, "here", unaware, time.Second); got != "" {
		t.Errorf("a friend who named no port got %q", got)
	}
}
