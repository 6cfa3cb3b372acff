package tunnel_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A member is one player of a session that carries a tunnel.
type member struct {
	*session.Session
	t       *testing.T
	carried *tunnel.SessionTunnel
}

// startMembers returns the count members of a new session, the host first, all on this machine.
func startMembers(t *testing.T, count int) (members []*member) {
	t.Parallel()
	url, stop := startServer()
	t.Cleanup(func() { _ = stop() })
	for index := range count {
		m := &member{t: t}
		if index == 0 {
			m.Session = must(session.Host(t.Context(), url, session.Options{HostTimeout: testTimeout}))
		} else {
			m.Session = must(session.Join(t.Context(), url, members[0].Code(), session.Options{}))
		}
		t.Cleanup(func() { m.Close() })
		m.carried = must(tunnel.Attach(m.Session))
		members = append(members, m)
	}
	return members
}

// waitForSessionEvent skips to m's next event of type E.
func waitForSessionEvent[E session.Event](m *member) E {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), testTimeout)
	defer cancel()
	for {
		event, err := m.Next(ctx)
		if e, ok := event.(E); ok {
			return e
		} else if err != nil {
			m.t.Fatalf("member %d had no %T: %v", m.Me(), e, err)
		}
	}
}

func (m *member) requireSuccess(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// startUDPServer waits for StartServer, and returns a socket that is served.
func (m *member) startUDPServer() gameSocket {
	m.t.Helper()
	waitForSessionEvent[tunnel.StartServer](m)
	server := listenUDP(m.t, anyLocalPort)
	m.requireSuccess(m.carried.Serve(server.addr.Port()))
	return server
}

// joinServer waits for JoinServer, and returns the tunnel's local end.
func (m *member) joinServer() gameSocket {
	m.t.Helper()
	waitForSessionEvent[tunnel.JoinServer](m)
	return gameSocket{addr: must(m.carried.Connect())}
}

func TestSessionTunnelMapsEachSourceAddressToItsMember(t *testing.T) {
	members := startMembers(t, 4)
	host := members[0]
	server := host.startUDPServer()
	for _, m := range members[1:] {
		source := exchangeDatagram(listenUDP(t, anyLocalPort), m.joinServer(), server, bytes.Repeat([]byte{byte(m.Me())}, session.MaxUnreliable))
		mapped := netip.AddrPortFrom(netip.AddrFrom16(source.Addr().As16()), source.Port())
		for _, address := range []netip.AddrPort{source, mapped} {
			if id, _ := host.carried.FindMember(tunnel.UDP, address); id != m.Me() {
				t.Errorf("%v is member %d; expected %d", address, id, m.Me())
			}
		}
		if addresses := host.carried.ListAddresses(tunnel.UDP, m.Me()); !slices.Equal(addresses, []netip.AddrPort{source}) {
			t.Errorf("member %d has the addresses %v; expected %v", m.Me(), addresses, source)
		}
		hasOwnAddress := source.Addr() != server.addr.Addr()
		if id, ok := host.carried.FindMember(tunnel.UDP, netip.AddrPortFrom(source.Addr(), 0)); ok != hasOwnAddress || ok && id != m.Me() {
			t.Errorf("%v without a port is member %d, %t", source.Addr(), id, ok)
		}
	}
	if id, ok := host.carried.FindMember(tunnel.UDP, server.addr); ok {
		t.Errorf("the server's own address is member %d", id)
	}
}

func TestSessionTunnelLeadsToNewHostWithSnapshotAndWithoutStaleDatagrams(t *testing.T) {
	members := startMembers(t, 3)
	first, second, player := members[0], members[1], members[2]
	oldServer := first.startUDPServer()
	local, oldClient := player.joinServer(), listenUDP(t, anyLocalPort)
	exchangeDatagram(oldClient, local, oldServer, []byte("first"))
	first.requireSuccess(first.PublishState([]byte("level 2")))
	first.requireSuccess(first.HandOver(second.Me()))

	for _, m := range []*member{first, player} {
		if err := waitForSessionEvent[tunnel.Disconnected](m).Err; !errors.Is(err, punch.ErrClosed) {
			t.Errorf("Disconnected has %v; expected ErrClosed", err)
		}
	}
	if err := first.carried.Serve(oldServer.addr.Port()); !errors.Is(err, session.ErrNotHost) {
		t.Errorf("Serve on the former host returned %v; expected ErrNotHost", err)
	}
	start := waitForSessionEvent[tunnel.StartServer](second)
	if string(start.State) != "level 2" || start.Epoch != second.Info().Epoch {
		t.Errorf("StartServer has the state %q in epoch %d", start.State, start.Epoch)
	}
	newServer := listenUDP(t, anyLocalPort)
	oldClient.sendTo([]byte("before Serve"), local.addr)
	if _, err := player.carried.Connect(); !errors.Is(err, tunnel.ErrNoServer) {
		t.Errorf("Connect before Serve returned %v; expected ErrNoServer", err)
	}
	second.requireSuccess(second.carried.Serve(newServer.addr.Port()))
	if join := waitForSessionEvent[tunnel.JoinServer](player); join.Host != second.Me() || join.Epoch != start.Epoch {
		t.Errorf("JoinServer is %+v", join)
	}
	oldClient.sendTo([]byte("before Connect"), local.addr)
	local.addr = must(player.carried.Connect())
	// A transport may keep its socket. Each exchange fails if another datagram arrives first.
	exchangeDatagram(oldClient, local, newServer, []byte("second"))
	exchangeDatagram(listenUDP(t, anyLocalPort), first.joinServer(), newServer, []byte("former host"))
}

func TestSessionTunnelStopsTrafficOfKickedMember(t *testing.T) {
	members := startMembers(t, 3)
	host, kicked, other := members[0], members[1], members[2]
	server, client, local := host.startUDPServer(), listenUDP(t, anyLocalPort), kicked.joinServer()
	source := exchangeDatagram(client, local, server, []byte("before"))
	host.requireSuccess(host.Kick(kicked.Me(), ""))
	waitForSessionEvent[session.MemberLeft](host)
	client.sendTo([]byte("after"), local.addr)
	exchangeDatagram(listenUDP(t, anyLocalPort), other.joinServer(), server, []byte("other"))
	if id, ok := host.carried.FindMember(tunnel.UDP, source); ok {
		t.Errorf("%v is still member %d", source, id)
	}
	waitForSessionEvent[session.Ended](kicked)
	if _, err := kicked.carried.Connect(); !errors.Is(err, session.ErrKicked) {
		t.Errorf("Connect returned %v; expected ErrKicked", err)
	}
}

func TestSessionTunnelCarriesTCPBesideSessionMessages(t *testing.T) {
	members := startMembers(t, 2)
	host, player := members[0], members[1]
	waitForSessionEvent[tunnel.StartServer](host)
	listener := must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(anyLocalPort)))
	defer listener.Close()
	host.requireSuccess(host.carried.Serve(uint16(listener.Addr().(*net.TCPAddr).Port), tunnel.TCP))
	client := must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(player.joinServer().addr)))
	defer client.Close()
	sent := make([]byte, 5<<20)
	must(rand.Read(sent))
	go func() {
		_, _ = client.Write(sent)
		_ = client.CloseWrite()
	}()
	player.requireSuccess(player.SendToHost([]byte("chat"), punch.Reliable))
	_ = listener.SetDeadline(time.Now().Add(testTimeout))
	accepted := must(listener.AcceptTCP())
	defer accepted.Close()
	_ = accepted.SetDeadline(time.Now().Add(3 * testTimeout))
	if received := must(io.ReadAll(accepted)); !bytes.Equal(received, sent) {
		t.Errorf("the server received %d bytes that differ from the %d sent", len(received), len(sent))
	}
	if id, _ := host.carried.FindMember(tunnel.TCP, accepted.RemoteAddr().(*net.TCPAddr).AddrPort()); id != player.Me() {
		t.Errorf("the connection is member %d; expected %d", id, player.Me())
	}
	if message := waitForSessionEvent[session.Message](host); string(message.Data) != "chat" {
		t.Errorf("the host's first message is %.20q", message.Data)
	}
}

func TestSessionTunnelRecoversFromServerRestartAndReattachment(t *testing.T) {
	members := startMembers(t, 2)
	host, player := members[0], members[1]
	server, client := host.startUDPServer(), listenUDP(t, anyLocalPort)
	local := player.joinServer()
	exchangeDatagram(client, local, server, []byte("first"))
	if again := must(player.carried.Connect()); again != local.addr {
		t.Errorf("a second Connect returned %v; expected %v", again, local.addr)
	}

	server = listenUDP(t, anyLocalPort)
	host.requireSuccess(host.carried.Serve(server.addr.Port()))
	waitForSessionEvent[tunnel.Disconnected](player)
	exchangeDatagram(client, player.joinServer(), server, []byte("restarted"))

	player.carried.Close()
	player.carried = must(tunnel.Attach(player.Session))
	exchangeDatagram(client, player.joinServer(), server, []byte("member reattached"))

	host.carried.Close()
	waitForSessionEvent[tunnel.Disconnected](player)
	host.carried = must(tunnel.Attach(host.Session))
	server = host.startUDPServer()
	exchangeDatagram(client, player.joinServer(), server, []byte("host reattached"))
}

func TestSessionTunnelReportsInvalidCallsAndOversizedDatagrams(t *testing.T) {
	members := startMembers(t, 2)
	host, player := members[0], members[1]
	host.startUDPServer()
	_, attachErr := tunnel.Attach(host.Session)
	for name, result := range map[string][2]error{
		"a second Attach":     {attachErr, session.ErrNotAllowed},
		"port 0":              {host.carried.Serve(0), punch.ErrInvalid},
		"an unknown protocol": {host.carried.Serve(7777, 9), punch.ErrInvalid},
		"Serve on a member":   {player.carried.Serve(7777), session.ErrNotHost},
	} {
		if !errors.Is(result[0], result[1]) {
			t.Errorf("%s returned %v; expected %v", name, result[0], result[1])
		}
	}
	listenUDP(t, anyLocalPort).sendTo(make([]byte, session.MaxUnreliable+1), player.joinServer().addr)
	if diagnostic := waitForSessionEvent[tunnel.Diagnostic](player); diagnostic.Kind != tunnel.Oversized || diagnostic.Member != host.Me() {
		t.Errorf("got %+v; expected Oversized", diagnostic)
	}
}
