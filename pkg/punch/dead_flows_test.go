package punch_test

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

const deadFlowRecoveryLimit = 15 * time.Second

var flowFaults = []natsim.FlowFault{{Inbound: true}, {Outbound: true}, {Inbound: true, Outbound: true}}

// expectRecovery requires that both ends are direct over UDP when deadFlowRecoveryLimit has passed, and
// that until then neither reports that UDP or direct traffic is blocked.
func (g *checkedGame) expectRecovery() {
	g.t.Helper()
	for end := time.Now().Add(deadFlowRecoveryLimit); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		for _, conn := range []*punch.Conn{g.host, g.joiner} {
			if reason := conn.Stats().Reason; strings.Contains(reason, "blocks") {
				g.t.Fatalf("the reason is %q, but new UDP flows work", reason)
			}
		}
	}
	g.expectPath(punch.Direct, 0)
	if reason := g.joiner.Stats().Reason; strings.Contains(reason, "TCP") {
		g.t.Errorf("the reason is %q, expected a UDP path", reason)
	}
	g.expectDelivery()
}

func TestDirectAgainAfterExistingFlowsAreDropped(t *testing.T) {
	runSeeded(t, 24, func(w world, index int, random *rand.Rand) {
		w.StartServer()
		affectedKind, otherKind := pickRandom(random, natsim.Kinds()[natsim.FullCone:]...), pickRandom(random, natsim.Kinds()[:natsim.Sequential]...)
		affected := w.Home(affectedKind)
		g := w.connectInRole(affected, w.Home(otherKind), index%2 == 0)
		g.expectPath(punch.Direct, 8*time.Second)
		if difficultyOf(affectedKind, otherKind) == birthday {
			time.Sleep(65 * time.Second) // until then, the port budget gives a second search only 89% odds
		}
		time.Sleep(time.Duration(random.Int64N(int64(20 * time.Second))))
		restore := affected.Site().DropExistingFlows(flowFaults[index%3])
		if index%4 >= 2 { // the fault ends during the recovery
			time.AfterFunc(time.Duration(random.Int64N(int64(5*time.Second))), restore)
		}
		g.expectRecovery()
		restore()
		g.expectDelivery()
	})
}

func TestDirectAgainAfterRepeatedFlowDropsOnBothSides(t *testing.T) {
	runSeeded(t, 3, func(w world, index int, _ *rand.Rand) {
		w.StartServer()
		host, joiner := w.Home(natsim.PortRestricted), w.Home(natsim.Leaky)
		g := w.connectCheckedGame(host, joiner)
		g.expectPath(punch.Direct, time.Second)
		for range 3 {
			host.Site().DropExistingFlows(flowFaults[index])
			joiner.Site().DropExistingFlows(flowFaults[index])
			g.expectRecovery()
		}
		// The original socket, the main socket and one from port prediction.
		if count := max(host.OpenSockets(), joiner.OpenSockets()); count > 3 {
			w.T.Errorf("%d sockets are open, expected at most 3", count)
		}
	})
}

// The link to the server then moves to IPv6, on a new flow, and never uses a stream.
func TestDirectAgainAfterIPv4FlowsOfDualStackPlayerAreDropped(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		w.Machine.Site().EnableIPv6()
		affected := w.Home(natsim.PortRestricted)
		affected.Site().EnableIPv6()
		g := w.connectCheckedGame(w.Home(natsim.PortRestricted), affected)
		g.expectPath(punch.Direct, time.Second)
		affected.Site().DropExistingFlows(natsim.FlowFault{Inbound: true})
		g.expectRecovery()
	})
}

func TestForwardedPortStillWorksAfterSocketReplacement(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		host := w.Home(natsim.Random)
		listener := w.startListener(host, punch.Config{Port: 4000})
		host.Site().DropExistingFlows(natsim.FlowFault{Inbound: true})
		time.Sleep(time.Minute)
		host.Site().ForwardPort(natsim.PortForward{Port: 4000, Host: host})
		g := w.startCheckedGame(w.connectPair(listener, w.openEndpoint(w.Home(natsim.Random), punch.Config{})))
		g.expectPath(punch.Direct, time.Second)
		g.expectDelivery()
	})
}

func TestDedicatedClientReturnsToUDPAfterExistingFlowsAreDropped(t *testing.T) {
	runSeeded(t, 6, func(w world, index int, random *rand.Rand) {
		server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{})
		if index%2 == 1 {
			server.machine.Site().FirewallInbound(natsim.UDP(dedicatedPort)) // no TCP fallback
		}
		client := w.Home(pickRandom(random, natsim.Kinds()[natsim.FullCone:]...))
		g := w.startCheckedGame(server.connectFrom(client))
		time.Sleep(time.Duration(random.Int64N(int64(10 * time.Second))))
		client.Site().DropExistingFlows(flowFaults[index%3])
		g.expectRecovery()
	})
}

func TestInvalidatedSocketsAreReopened(t *testing.T) {
	runSeeded(t, 8, func(w world, index int, random *rand.Rand) {
		var g *checkedGame
		affected := w.Home(pickRandom(random, natsim.PortRestricted, natsim.Sequential, natsim.Random))
		switch index % 4 {
		case 0:
			g = w.startCheckedGame(w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{}).connectFrom(affected))
		case 1:
			affected = w.Home()
			g = w.startCheckedGame(w.startDedicated(affected, punch.Config{}, punch.ListenOptions{}).connectFrom(w.Home(natsim.Random)))
		default:
			w.StartServer()
			g = w.connectInRole(affected, w.Home(natsim.PortRestricted), index%2 == 0)
		}
		g.expectPath(punch.Direct, 8*time.Second)
		for range 2 {
			affected.InvalidateSockets()
			time.Sleep(time.Second)
			g.expectDelivery()
			if reason := g.joiner.Stats().Reason; g.joiner.Path() != punch.Direct || strings.Contains(reason, "TCP") {
				w.T.Errorf("the reason is %q, expected a direct UDP path", reason)
			}
		}
	})
}

// Under loss too, an endpoint whose UDP works sends the server packets from one socket and on one link.
func TestWorkingSocketIsNotProbedOrReplaced(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		host := w.Home(natsim.PortRestricted)
		g := w.connectCheckedGame(host, w.Home(natsim.PortRestricted))
		g.expectPath(punch.Direct, time.Second)
		type flow struct {
			from netip.AddrPort
			link wire.LinkID
		}
		flows := map[flow]bool{}
		var flowCount atomic.Int32
		w.Tap(func(d natsim.Datagram) {
			header, err := wire.ParseHeader(d.Data)
			if err == nil && d.Host == host && !header.Link.IsPeer() {
				flows[flow{d.From, header.Link}] = true
				flowCount.Store(int32(len(flows)))
			}
		})
		w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, Loss: 0.05})
		time.Sleep(2 * time.Minute)
		if flowCount.Load() != 1 {
			t.Errorf("%d pairs of a socket and a link ID, expected 1", flowCount.Load())
		}
	})
}
