package tunnel_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// testTimeout only bounds a failure; nothing waits for it.
const testTimeout = 20 * time.Second

// A side is one end of a tunnel.
type side struct {
	t      *testing.T
	events chan tunnel.Event
	stop   context.CancelFunc
	result func() error
}

func runSide(t *testing.T, run func(context.Context, tunnel.Reporter) error) side {
	ctx, cancel := context.WithCancel(t.Context())
	events, result := make(chan tunnel.Event, 256), make(chan error, 1)
	go func() { result <- run(ctx, func(e tunnel.Event) { events <- e }) }()
	s := side{t, events, cancel, sync.OnceValue(func() error { return <-result })}
	t.Cleanup(func() { _ = s.result() })
	return s
}

func (s side) waitForEvent(kind tunnel.EventKind) tunnel.Event {
	s.t.Helper()
	for timeout := time.After(testTimeout); ; {
		select {
		case e := <-s.events:
			if e.Kind == kind {
				return e
			}
		case <-timeout:
			s.t.Fatalf("no event of kind %d", kind)
		}
	}
}

// A hostSession is a host that forwards to one address.
type hostSession struct {
	side
	url, code string
}

func openEndpoint(t *testing.T, url string) *punch.Endpoint {
	return openEndpointAs(t, url, punch.Identity{})
}

func openEndpointAs(t *testing.T, url string, identity punch.Identity) *punch.Endpoint {
	endpoint := must(punch.Open(url, punch.Config{Game: tunnel.Game, Identity: identity}))
	t.Cleanup(func() { endpoint.Close() })
	return endpoint
}

func startHost(t *testing.T, game netip.AddrPort) hostSession {
	t.Parallel()
	url, stop := startServer()
	t.Cleanup(func() { _ = stop() })
	listener := must(openEndpoint(t, url).Host(t.Context()))
	return hostSession{runSide(t, func(ctx context.Context, report tunnel.Reporter) error {
		return tunnel.Host(ctx, listener, game, report)
	}), url, listener.Code()}
}

func (s hostSession) dialHost() *punch.Conn {
	return must(openEndpoint(s.t, s.url).Dial(s.t.Context(), s.code))
}

func (s hostSession) startJoin(local gameSocket) side {
	conn := s.dialHost()
	return runSide(s.t, func(ctx context.Context, report tunnel.Reporter) error {
		return tunnel.Join(ctx, conn, local.UDPConn, report)
	})
}

type gameSocket struct {
	*net.UDPConn
	t    *testing.T
	addr netip.AddrPort
}

func listenUDP(t *testing.T, at netip.AddrPort) gameSocket {
	conn := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(at)))
	t.Cleanup(func() { conn.Close() })
	return gameSocket{conn, t, conn.LocalAddr().(*net.UDPAddr).AddrPort()}
}

func (s gameSocket) sendTo(data []byte, to netip.AddrPort) { must(s.WriteToUDPAddrPort(data, to)) }

// expectDatagram requires that the next datagram is data, and returns its source address.
func (s gameSocket) expectDatagram(data []byte) netip.AddrPort {
	s.t.Helper()
	buffer := make([]byte, 2*punch.MaxUnreliable)
	_ = s.SetReadDeadline(time.Now().Add(testTimeout))
	size, from, err := s.ReadFromUDPAddrPort(buffer)
	if err != nil || !bytes.Equal(buffer[:size], data) {
		s.t.Fatalf("got %.20q (%d bytes), %v; expected %.20q (%d bytes)", buffer[:size], size, err, data, len(data))
	}
	return from
}

// exchangeDatagram sends data to the game and back, and returns the source address that the game saw.
func exchangeDatagram(client, local, game gameSocket, data []byte) netip.AddrPort {
	client.t.Helper()
	client.sendTo(data, local.addr)
	player := game.expectDatagram(data)
	game.sendTo(data, player)
	if from := client.expectDatagram(data); from != local.addr {
		client.t.Errorf("the answer came from %v, not %v", from, local.addr)
	}
	return player
}

func openSockets(t *testing.T) (client, local, game gameSocket) {
	return listenUDP(t, anyLocalPort), listenUDP(t, anyLocalPort), listenUDP(t, anyLocalPort)
}

func TestDatagramsArriveWholeFromOneAddress(t *testing.T) {
	client, local, game := openSockets(t)
	session := startHost(t, game.addr)
	early := []byte("sent before the join")
	client.sendTo(early, local.addr)
	session.startJoin(local)
	player := game.expectDatagram(early)
	for _, size := range []int{0, 1, 1200, 1400, punch.MaxUnreliable} {
		if from := exchangeDatagram(client, local, game, bytes.Repeat([]byte{byte(size)}, size)); from != player {
			t.Errorf("the player moved from %v to %v", player, from)
		}
	}
}

func TestEachClientGetsSeparateSourceAddress(t *testing.T) {
	game := listenUDP(t, anyLocalPort)
	session := startHost(t, game.addr)
	players := map[netip.AddrPort]gameSocket{}
	for range 2 {
		local := listenUDP(t, anyLocalPort)
		session.startJoin(local)
		for range 2 {
			client := listenUDP(t, anyLocalPort)
			players[exchangeDatagram(client, local, game, []byte("hello"))] = client
		}
	}
	if len(players) != 4 {
		t.Fatalf("the game saw %d players, expected 4", len(players))
	}
	for player, client := range players {
		game.sendTo([]byte(player.String()), player)
		client.expectDatagram([]byte(player.String()))
	}
}

func TestOversizedDatagramIsReportedAndNotCut(t *testing.T) {
	client, local, game := openSockets(t)
	session := startHost(t, game.addr)
	joiner := session.startJoin(local)
	tooLong := make([]byte, punch.MaxUnreliable+1)
	client.sendTo(tooLong, local.addr)
	joiner.waitForEvent(tunnel.Oversized)
	game.sendTo(tooLong, exchangeDatagram(client, local, game, []byte("next")))
	session.waitForEvent(tunnel.Oversized)
	exchangeDatagram(client, local, game, []byte("last"))
}

func TestGameStartsLateAndRestarts(t *testing.T) {
	client, local, game := listenUDP(t, anyLocalPort), listenUDP(t, anyLocalPort), listenUDP(t, testenv.Address(t))
	session := startHost(t, game.addr)
	joiner := session.startJoin(local)
	players := map[netip.AddrPort]bool{}
	for range 2 {
		game.Close()
		client.sendTo([]byte("anyone there?"), local.addr)
		session.waitForEvent(tunnel.GameSilent)
		joiner.waitForEvent(tunnel.GameSilent)

		game = listenUDP(t, game.addr)
		players[exchangeDatagram(client, local, game, []byte("and now?"))] = true
		session.waitForEvent(tunnel.GameAnswering)
		joiner.waitForEvent(tunnel.GameAnswering)
	}
	if len(players) != 1 {
		t.Errorf("the game saw the player at %v", players)
	}
}

func TestUnresponsiveGameIsReported(t *testing.T) {
	client, local, game := openSockets(t)
	session := startHost(t, game.addr)
	joiner := session.startJoin(local)
	client.sendTo([]byte("anyone there?"), local.addr)
	session.waitForEvent(tunnel.GameSilent)
	joiner.waitForEvent(tunnel.GameSilent)
}

func TestJoinerOnGamePortGetsError(t *testing.T) {
	client, local, _ := openSockets(t)
	joiner := startHost(t, local.addr).startJoin(local)
	client.sendTo([]byte("round and round"), local.addr)
	joiner.waitForEvent(tunnel.Crowded)
}

func TestHostIgnoresNonTunnelMessages(t *testing.T) {
	game := listenUDP(t, anyLocalPort)
	conn := startHost(t, game.addr).dialHost()
	for _, channel := range []punch.Channel{punch.Reliable, punch.Unreliable.Numbered(16), punch.Unreliable.Numbered(255)} {
		if err := conn.Send(t.Context(), []byte("stray"), channel); err != nil {
			t.Fatal(err)
		}
	}
	for _, data := range []string{"first", "second"} {
		if err := conn.Send(t.Context(), []byte(data), punch.Unreliable); err != nil {
			t.Fatal(err)
		}
		game.expectDatagram([]byte(data))
	}
}

func TestEitherSideMayLeave(t *testing.T) {
	client, local, game := openSockets(t)
	session := startHost(t, game.addr)
	stays, leaves := session.startJoin(local), session.startJoin(listenUDP(t, anyLocalPort))
	leaves.stop()
	if left := session.waitForEvent(tunnel.Left); !errors.Is(left.Err, punch.ErrClosed) || !errors.Is(leaves.result(), context.Canceled) {
		t.Errorf("the host was told %v, and Join returned %v", left.Err, leaves.result())
	}
	exchangeDatagram(client, local, game, []byte("still here"))

	session.stop()
	if left := stays.waitForEvent(tunnel.Left); !errors.Is(left.Err, punch.ErrClosed) || !errors.Is(session.result(), context.Canceled) {
		t.Errorf("the joiner was told %v, and Host returned %v", left.Err, session.result())
	}
	if err := local.Close(); !errors.Is(err, net.ErrClosed) {
		t.Error("Join left its socket open")
	}
}
