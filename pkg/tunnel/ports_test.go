package tunnel_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// startSharing starts a host with config, whose Report it sets.
func startSharing(t *testing.T, config tunnel.ServerConfig) (hostSession, *tunnel.Server) {
	url, stop := startServer()
	t.Cleanup(func() { _ = stop() })
	listener := must(openEndpoint(t, url).Host(t.Context()))
	created := make(chan *tunnel.Server)
	host := runSide(t, func(ctx context.Context, report tunnel.Reporter) error {
		config.Report = report
		server := must(tunnel.NewServer(config))
		created <- server
		return server.Serve(ctx, listener)
	})
	return hostSession{host, url, listener.Code()}, <-created
}

// A player is a joiner that is listening on ports.
type player struct {
	side
	ports []tunnel.LocalPort
}

// joinAs joins s on local, with identity and name.
func (s hostSession) joinAs(local *tunnel.LocalPorts, identity punch.Identity, name string) player {
	s.t.Helper()
	conn := must(openEndpointAs(s.t, s.url, identity).Dial(s.t.Context(), s.code))
	joiner := runSide(s.t, func(ctx context.Context, report tunnel.Reporter) error {
		return tunnel.JoinWith(ctx, conn, local, tunnel.JoinOptions{Name: name, Report: report})
	})
	return player{joiner, joiner.waitForEvent(tunnel.Joined).Ports}
}

func listenOnFreePorts() *tunnel.LocalPorts { return must(tunnel.ListenAt(anyLocalPort)) }

func (s hostSession) joinOnFreePorts() player {
	return s.joinAs(listenOnFreePorts(), punch.Identity{}, "")
}

// A tcpGame is a game's TCP server.
type tcpGame struct {
	*net.TCPListener
	t    *testing.T
	port tunnel.SharedPort
}

func listenTCP(t *testing.T, address netip.AddrPort) tcpGame {
	listener := must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address)))
	t.Cleanup(func() { listener.Close() })
	return tcpGame{listener, t, tunnel.SharedPort{Protocol: tunnel.TCP, Address: listener.Addr().(*net.TCPAddr).AddrPort()}}
}

func dialTCP(t *testing.T, address netip.AddrPort) *net.TCPConn {
	conn := must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(address)))
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	return conn
}

// connectThrough connects to address, and returns both ends once the game has accepted.
func (g tcpGame) connectThrough(address netip.AddrPort) (client, server *net.TCPConn) {
	client = dialTCP(g.t, address)
	_ = g.SetDeadline(time.Now().Add(testTimeout))
	server = must(g.AcceptTCP())
	g.t.Cleanup(func() { server.Close() })
	_ = server.SetDeadline(time.Now().Add(testTimeout))
	return client, server
}

// startTCPTunnel returns a game that is shared over TCP, and the address at which a joiner has it.
func startTCPTunnel(t *testing.T) (tcpGame, netip.AddrPort, hostSession) {
	t.Parallel()
	game := listenTCP(t, anyLocalPort)
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{game.port}})
	return game, host.joinOnFreePorts().ports[0].Address, host
}

func expectTransfer(t *testing.T, sender, receiver net.Conn, text string) {
	t.Helper()
	must(sender.Write([]byte(text)))
	received := make([]byte, len(text))
	if _, err := io.ReadFull(receiver, received); err != nil || string(received) != text {
		t.Fatalf("received %q, %v; expected %q", received, err, text)
	}
}

func expectReset(t *testing.T, conn net.Conn, expectedData string) {
	t.Helper()
	if data, err := io.ReadAll(conn); string(data) != expectedData || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read %q, %v; expected %q and a reset", data, err, expectedData)
	}
}

func TestStreamCarriesDataInBothDirectionsAfterHalfClose(t *testing.T) {
	game, address, _ := startTCPTunnel(t)
	data := make([]byte, 3<<20)
	must(rand.NewChaCha8([32]byte{1}).Read(data))
	for _, isClientFirst := range []bool{true, false} {
		sender, receiver := game.connectThrough(address)
		if !isClientFirst {
			sender, receiver = receiver, sender
		}
		for range 2 {
			go func(conn *net.TCPConn) {
				_, _ = conn.Write(data) // a failure shows at the receiver
				_ = conn.CloseWrite()
			}(sender)
			if received, err := io.ReadAll(receiver); err != nil || !bytes.Equal(received, data) {
				t.Fatalf("received %d bytes, %v; expected the %d that were sent", len(received), err, len(data))
			}
			sender, receiver = receiver, sender
		}
	}
}

func TestStreamPassesResetAfterPrecedingData(t *testing.T) {
	game, address, _ := startTCPTunnel(t)
	for _, isFromClient := range []bool{true, false} {
		sender, receiver := game.connectThrough(address)
		expectTransfer(t, sender, receiver, "hello")
		if !isFromClient {
			sender, receiver = receiver, sender
		}
		must(sender.Write([]byte("goodbye")))
		_ = sender.SetLinger(0)
		sender.Close()
		expectReset(t, receiver, "goodbye")
	}
}

func TestStreamIsResetWhenHostLeaves(t *testing.T) {
	game, address, host := startTCPTunnel(t)
	client, server := game.connectThrough(address)
	expectTransfer(t, client, server, "hello")
	host.stop()
	expectReset(t, client, "")
	expectReset(t, server, "")
}

func TestClosedTCPPortIsReportedUntilGameStarts(t *testing.T) {
	t.Parallel()
	port := tunnel.SharedPort{Protocol: tunnel.TCP, Address: testenv.Address(t)}
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{port}})
	joiner := host.joinOnFreePorts()
	conn, err := net.Dial("tcp", joiner.ports[0].Address.String())
	if err == nil { // otherwise the reset arrived before Dial returned
		expectReset(t, conn, "")
		conn.Close()
	}
	joiner.waitForEvent(tunnel.GameSilent)
	listenTCP(t, port.Address).connectThrough(joiner.ports[0].Address)
	joiner.waitForEvent(tunnel.GameAnswering)
}

func TestUnreadStreamIsBoundedAndBlocksNothingElse(t *testing.T) {
	t.Parallel()
	game, udpGame, udpClient := listenTCP(t, anyLocalPort), listenUDP(t, anyLocalPort), listenUDP(t, anyLocalPort)
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{game.port, {Protocol: tunnel.UDP, Address: udpGame.addr}}})
	ports := host.joinOnFreePorts().ports
	stalled, unread := game.connectThrough(ports[1].Address)
	// The limit allows for the buffers of four kernel sockets.
	const limit = 32 << 20
	var writtenCount int
	for chunk := make([]byte, 64<<10); ; {
		_ = stalled.SetWriteDeadline(time.Now().Add(500 * time.Millisecond))
		size, err := stalled.Write(chunk)
		writtenCount += size
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil || writtenCount > limit {
			t.Fatalf("wrote %d unread bytes, %v; expected the write to block below %d", writtenCount, err, limit)
		}
	}
	client, server := game.connectThrough(ports[1].Address)
	expectTransfer(t, client, server, "another stream")
	expectTransfer(t, unread, stalled, "the opposite direction")
	exchangeDatagram(udpClient, gameSocket{addr: ports[0].Address}, udpGame, []byte("a datagram"))
	_ = stalled.CloseWrite()
	if readCount, err := io.Copy(io.Discard, unread); err != nil || readCount != int64(writtenCount) {
		t.Errorf("read %d bytes, %v; expected %d", readCount, err, writtenCount)
	}
}

func TestConnectionsOverLimitWaitForFreeChannel(t *testing.T) {
	game, address, _ := startTCPTunnel(t)
	var acceptedCount atomic.Int64
	go func() {
		for {
			conn, err := game.Accept()
			if err != nil {
				return
			}
			acceptedCount.Add(1)
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // a failure shows at the client
			}()
		}
	}()
	var clients []*net.TCPConn
	for range tunnel.MaxStreams {
		clients = append(clients, dialTCP(t, address))
		expectTransfer(t, clients[len(clients)-1], clients[len(clients)-1], "hello")
	}
	for index := range tunnel.MaxStreams {
		waiting := dialTCP(t, address)
		if count := acceptedCount.Load(); count != int64(tunnel.MaxStreams+index) {
			t.Fatalf("the game accepted %d connections; expected %d", count, tunnel.MaxStreams+index)
		}
		clients[index].Close()
		expectTransfer(t, waiting, waiting, "hello")
	}
}

func TestEveryPortReachesItsOwnSocketOverBothLoopbacks(t *testing.T) {
	t.Parallel()
	var shared []tunnel.SharedPort
	udpGames, tcpGames := map[uint16]gameSocket{}, map[uint16]tcpGame{}
	for range tunnel.MaxPorts {
		udpGame, game := listenUDP(t, anyLocalPort), listenTCP(t, anyLocalPort)
		udpGames[udpGame.addr.Port()], tcpGames[game.port.Address.Port()] = udpGame, game
		shared = append(shared, game.port, tunnel.SharedPort{Protocol: tunnel.UDP, Address: udpGame.addr})
	}
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: shared})
	// The game has every one of these ports, so the joiner must take others.
	ports := host.joinAs(tunnel.Listen(shared[1].Address.Port()), punch.Identity{}, "").ports
	playerAddress := host.waitForEvent(tunnel.Joined).Player.Address
	if len(ports) != len(shared) || ports[0].HostPort != shared[1].Address.Port() {
		t.Fatalf("the joiner has %v; expected %d ports, the first UDP port first", ports, len(shared))
	}
	for _, loopback := range []netip.Addr{anyLocalPort.Addr(), netip.IPv6Loopback()} {
		client := listenUDP(t, netip.AddrPortFrom(loopback, 0))
		for _, port := range ports {
			address := netip.AddrPortFrom(loopback, port.Address.Port())
			var source netip.AddrPort
			if port.Protocol == tunnel.UDP {
				source = exchangeDatagram(client, gameSocket{addr: address}, udpGames[port.HostPort], []byte(address.String()))
			} else {
				tcpClient, server := tcpGames[port.HostPort].connectThrough(address)
				expectTransfer(t, server, tcpClient, address.String())
				source = server.RemoteAddr().(*net.TCPAddr).AddrPort()
			}
			if playerAddress.IsValid() && source.Addr() != playerAddress {
				t.Fatalf("through %v the game saw %v; expected %v", port, source, playerAddress)
			}
		}
	}
}

func TestJoinerKeepsRelatedPortsTogetherAndAvoidsPrivilegedOnes(t *testing.T) {
	t.Parallel()
	free, taken := testenv.Address(t), listenUDP(t, anyLocalPort).addr
	next := netip.AddrPortFrom(taken.Addr(), taken.Port()+1)
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{
		{Protocol: tunnel.UDP, Address: netip.AddrPortFrom(free.Addr(), 53)}, {Protocol: tunnel.UDP, Address: taken}, {Protocol: tunnel.UDP, Address: next},
		{Protocol: tunnel.TCP, Address: taken}, {Protocol: tunnel.TCP, Address: free}, {Protocol: tunnel.TCP, Address: netip.AddrPortFrom(free.Addr(), 1023)},
	}})
	ports := host.joinAs(tunnel.Listen(53), punch.Identity{}, "").ports
	for _, port := range ports {
		if port.Address.Port() < 1024 || !port.Address.Addr().IsLoopback() {
			t.Errorf("the joiner listens at %v", port.Address)
		}
	}
	moved := ports[1].Address
	if moved == taken || ports[2].Address.Port() != moved.Port()+1 || ports[3].Address != moved || ports[4].Address != free {
		t.Errorf("the joiner has %v; expected the three ports from %v to move together, and %v to stay", ports, taken, free)
	}
}

// A client that resolves localhost to 127.0.0.1 first would otherwise reach the host in place of the service.
func TestJoinerDoesNotShadowLocalService(t *testing.T) {
	t.Parallel()
	invitePort, udpPort, tcpPort := testenv.Address(t), testenv.Address(t), testenv.Address(t)
	listenUDP(t, netip.AddrPortFrom(netip.IPv6Loopback(), udpPort.Port()))
	listenTCP(t, netip.AddrPortFrom(netip.IPv6Loopback(), tcpPort.Port()))
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{
		{Protocol: tunnel.UDP, Address: invitePort}, {Protocol: tunnel.UDP, Address: udpPort}, {Protocol: tunnel.TCP, Address: tcpPort},
	}})
	for _, port := range host.joinAs(tunnel.Listen(invitePort.Port()), punch.Identity{}, "").ports[1:] {
		if port.Address.Port() == port.HostPort {
			t.Errorf("the joiner listens for %v at %v, whose port a service has on ::1", port.Protocol, port.Address)
		}
	}
}

func TestHostReachesGameThatListensOnlyOnIPv6Loopback(t *testing.T) {
	t.Parallel()
	address := testenv.Address(t)
	ipv6Address := netip.AddrPortFrom(netip.IPv6Loopback(), address.Port())
	udpGame, game, client := listenUDP(t, ipv6Address), listenTCP(t, ipv6Address), listenUDP(t, anyLocalPort)
	host, _ := startSharing(t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{{Protocol: tunnel.UDP, Address: address}, {Protocol: tunnel.TCP, Address: address}}})
	ports := host.joinOnFreePorts().ports
	exchangeDatagram(client, gameSocket{addr: ports[0].Address}, udpGame, []byte("the first datagram"))
	host.waitForEvent(tunnel.SharedAddress)
	tcpClient, server := game.connectThrough(ports[1].Address)
	expectTransfer(t, tcpClient, server, "hello")
}

func TestNewServerRejectsInvalidPorts(t *testing.T) {
	var tooMany []tunnel.SharedPort
	for number := range uint16(tunnel.MaxPorts + 1) {
		tooMany = append(tooMany, tunnel.SharedPort{Protocol: tunnel.TCP, Address: netip.AddrPortFrom(anyLocalPort.Addr(), 2000+number)})
	}
	for cause, ports := range map[string][]tunnel.SharedPort{
		"at least one":        nil,
		"from 1 to 65535":     {{Address: anyLocalPort}},
		"the limit is 64":     tooMany,
		"expected UDP or TCP": {{Protocol: 7, Address: tooMany[0].Address}},
		"the same tcp port":   {tooMany[0], {Protocol: tunnel.TCP, Address: netip.MustParseAddrPort("127.0.0.2:2000")}},
	} {
		_, err := tunnel.NewServer(tunnel.ServerConfig{Ports: ports})
		if !errors.Is(err, punch.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("error %v; expected ErrInvalid with %q", err, cause)
		}
	}
}
