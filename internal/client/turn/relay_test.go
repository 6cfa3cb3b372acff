package turn

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func startRelay(t *testing.T, at netip.AddrPort) *relay.Server {
	server, err := relay.New(relay.Config{Network: socket.System, Secret: sharedSecret, PlayersOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	udp, udpErr := socket.System.ListenUDP(at)
	tcp, tcpErr := net.Listen("tcp", at.String())
	if err := errors.Join(udpErr, tcpErr); err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.ServeUDP(udp, nil) }()
	go func() { _ = server.ServeStreams(tcp, nil) }()
	return server
}

func playerCredentials(name string, life time.Duration) Credentials {
	username, password := relay.PlayerCredentials(sharedSecret, "game", name, time.Now().Add(life))
	return Credentials{username, password}
}

func TestRelaydAllocationSurvivesExpiryAndRestart(t *testing.T) {
	t.Parallel()
	at := testenv.Address(t)
	server := startRelay(t, at)
	a := newSocketClient(t, at, playerCredentials("a", -time.Hour), false)
	a.waitUntil("refusal of expired credentials", func() bool { return errors.Is(a.Err(), ErrCredentials) })
	a.SetCredentials(playerCredentials("a", time.Hour))
	exchangePayloads(a, newSocketClient(t, at, playerCredentials("b", time.Hour), true))

	a.SetCredentials(playerCredentials("a", 2*time.Hour))
	server.Close()
	testenv.AwaitFree(t, at)
	startRelay(t, at)
	a.waitUntil("the loss", func() bool { a.CheckAllocation(time.Now()); return !a.RelayedAddress().IsValid() })
	if a.Err() != nil {
		t.Errorf("the relay did not say that the allocation is gone: %v", a.Err())
	}
	exchangePayloads(a, newSocketClient(t, at, playerCredentials("c", time.Hour), false))

	a.Client = New(playerCredentials("a", 3*time.Hour)) // finds the previous client's allocation on its 5-tuple
	a.waitForAllocation()
}
