package punch_test

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

var homeRouterAddr = netip.MustParseAddr("192.168.1.1")

// startHomeServer starts the server behind forward at a new home with a NAT of kind, and returns that
// home. From then on, a player's packet to its router's LAN address fails the test.
func (w world) startHomeServer(kind natsim.Kind, forward natsim.PortForward) *natsim.Site {
	home := w.Site(natsim.NAT{Kind: kind})
	w.Machine = home.Host()
	forward.Port, forward.Host = 3478, w.Machine
	home.ForwardPort(forward)
	w.Config.Network, w.Config.PublicHost = w.Machine, home.PublicAddr().String()
	w.StartServer()
	hasFailed := false
	w.Tap(func(d natsim.Datagram) {
		if d.To.Addr() == homeRouterAddr && d.From.Port() != 3478 && !hasFailed {
			hasFailed = true
			w.T.Errorf("%v sent a packet to its router, at %v", d.From, d.To)
		}
	})
	return home
}

func TestDirectPathWithServerAtOnePlayersHome(t *testing.T) {
	kinds := natsim.Kinds()
	runSeeded(t, 4*len(kinds), func(w world, index int, random *rand.Rand) {
		outsideKind, homeKind := kinds[index%len(kinds)], pickRandom(random, kinds[natsim.FullCone:]...)
		if outsideKind >= natsim.Sequential {
			homeKind = pickRandom(random, natsim.PortRestricted, natsim.Leaky)
		}
		home := w.startHomeServer(homeKind, natsim.PortForward{ScramblePorts: index%4 >= 2})
		w.T.Logf("%v at home, %v outside", homeKind, outsideKind)
		g := w.connectInRole(pickRandom(random, w.Machine, home.Host()), w.Home(outsideKind), index%2 == 0)
		limit := 12 * time.Second
		if homeKind < natsim.Sequential && outsideKind < natsim.Sequential && index%4 < 2 {
			limit = 400 * time.Millisecond
		}
		g.expectPath(punch.Direct, limit)
		g.expectDelivery()
	})
}

func TestDirectPathWhenPlayerMovesIntoAndOutOfServersHome(t *testing.T) {
	runSeeded(t, 4, func(w world, index int, random *rand.Rand) {
		home := w.startHomeServer(natsim.PortRestricted, natsim.PortForward{ScramblePorts: index >= 2})
		mover := w.Home(natsim.PortRestricted)
		g := w.connectInRole(mover, w.Home(natsim.PortRestricted), index%2 == 0)
		for _, site := range []*natsim.Site{home, w.Site(natsim.NAT{Kind: natsim.Leaky})} {
			time.Sleep(time.Second + time.Duration(random.Int64N(int64(10*time.Second))))
			mover.MoveTo(site)
			time.Sleep(5 * time.Second)
			g.expectPath(punch.Direct, 0)
			g.expectDelivery()
		}
	})
}

func TestTwoPlayersAtServersHomeUseTheLAN(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		home := w.startHomeServer(natsim.PortRestricted, natsim.PortForward{})
		g := w.connectCheckedGame(home.Host(), home.Host())
		g.expectPath(punch.Direct, time.Second)
		g.expectReason("direct: on the same network")
	})
}

func TestConfiguredPortAtServersHomeIsReachedAtPublicAddress(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		home := w.startHomeServer(natsim.Random, natsim.PortForward{ScramblePorts: true})
		host := home.Host()
		home.ForwardPort(natsim.PortForward{Port: 4000, Host: host})
		g := w.startCheckedGame(w.connectPair(w.startListener(host, punch.Config{Port: 4000}), w.openEndpoint(w.Home(natsim.Random), punch.Config{})))
		g.expectPath(punch.Direct, 400*time.Millisecond)
	})
}

func TestProxyThatHidesEveryAddressCausesNoProbes(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		home := w.startHomeServer(natsim.PortRestricted, natsim.PortForward{MasqueradeAll: true, ScramblePorts: true})
		var checkCount atomic.Int32
		w.Tap(func(d natsim.Datagram) {
			if d.To.Addr() == home.PublicAddr() && d.To.Port() != 3478 {
				checkCount.Add(1)
			}
		})
		g := w.connectCheckedGame(w.Home(natsim.PortRestricted), w.Home(natsim.PortRestricted))
		time.Sleep(20 * time.Second)
		g.expectPath(punch.Relay, 0)
		g.expectDelivery()
		// Each side checks the one candidate on the server's address that the other offers.
		if count := checkCount.Load(); count > 30 {
			t.Errorf("%d packets to other ports of the server's address, expected at most 30", count)
		}
		if reason := g.joiner.Stats().Reason; !strings.Contains(reason, "public addresses") {
			t.Errorf("the reason is %q, expected that the server sees no public addresses", reason)
		}
	})
}
