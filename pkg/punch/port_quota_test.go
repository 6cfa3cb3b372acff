package punch_test

import (
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// newQuotaSite returns a site whose NAT of kind grants 240 mappings, each of which lasts for timeout.
func (w world) newQuotaSite(kind natsim.Kind, timeout time.Duration) *natsim.Site {
	return w.Site(natsim.NAT{Kind: kind, Timeout: timeout, MaxMappings: 240})
}

// startOtherProgram opens one flow a second from a new machine at site. The result requires that the
// packet of each flow has arrived.
func (w world) startOtherProgram(site *natsim.Site) (expectNoFailure func()) {
	machine, remote := site.Host(), w.Home()
	destination := netip.AddrPortFrom(remote.Addr(), 9)
	receiver := must(remote.ListenUDP(destination))
	var sentCount, receivedCount atomic.Int32
	go func() {
		_ = socket.ReadEach(receiver, socket.NewBatch(1, 1), func([]socket.Packet) { receivedCount.Add(1) }) // until the world closes
	}()
	go func() {
		for ctx := w.T.Context(); ctx.Err() == nil; sleepUnlessDone(ctx, time.Second) {
			source := netip.AddrPortFrom(machine.Addr(), uint16(2000+sentCount.Add(1)))
			w.Inject(natsim.Datagram{Host: machine, From: source, To: destination, Data: []byte{0}})
		}
	}()
	return func() {
		w.T.Helper()
		time.Sleep(time.Second)
		if sent, received := sentCount.Load(), receivedCount.Load(); received < sent-1 { // one may be in flight
			w.T.Errorf("%d of the other program's %d flows work", received, sent)
		}
	}
}

func TestPortPredictionStaysWithinPortQuota(t *testing.T) {
	pairs := [][2]natsim.Kind{
		{natsim.Random, natsim.PortRestricted}, {natsim.Random, natsim.Leaky}, {natsim.Sequential, natsim.Sequential},
		{natsim.Sequential, natsim.PortRestricted}, {natsim.Random, natsim.Random}, {natsim.Random, natsim.Sequential},
	}
	runSeeded(t, 2*len(pairs), func(w world, index int, random *rand.Rand) {
		w.StartServer()
		w.Machine.Site().FirewallInbound(natsim.UDP(3478))
		kinds, timeout := pairs[index/2], pickRandom(random, 30*time.Second, time.Minute)
		limited, other := w.newQuotaSite(kinds[0], timeout), w.newQuotaSite(kinds[1], timeout)
		expectLimited, expectOther := w.startOtherProgram(limited), w.startOtherProgram(other)
		time.Sleep(time.Duration(random.Int64N(int64(timeout))))
		g := w.connectInRole(limited.Host(), other.Host(), index%2 == 0)
		if difficultyOf(kinds[0], kinds[1]) != hopeless {
			g.expectPath(punch.Direct, 8*time.Second)
		}
		// Rounds start again mid-game, and fail while one direction is cut.
		time.Sleep(time.Duration(random.Int64N(int64(20 * time.Second))))
		heal := w.PartitionOneWay(limited, other)
		time.Sleep(100 * time.Second)
		heal()
		if difficultyOf(kinds[0], kinds[1]) != hopeless {
			g.expectPath(punch.Direct, 30*time.Second)
		}
		g.expectDelivery()
		expectLimited()
		expectOther()
	})
}

func TestPortPredictionForSeveralPeersStaysWithinPortQuota(t *testing.T) {
	runSeeded(t, 4, func(w world, index int, random *rand.Rand) {
		w.StartServer()
		site := w.newQuotaSite(natsim.Random, pickRandom(random, 30*time.Second, time.Minute))
		expectNoFailure := w.startOtherProgram(site)
		started := time.Now()
		endpoint := w.openEndpoint(site.Host(), punch.Config{})
		listener := must(endpoint.Host(w.T.Context()))
		var games []*game
		for range 5 {
			g, peer := &game{t: w.T}, w.Home(natsim.PortRestricted)
			if index%2 == 0 {
				g.host, g.joiner = w.connectPair(listener, w.openEndpoint(peer, punch.Config{}))
			} else {
				g.host, g.joiner = w.connectPair(w.startListener(peer, punch.Config{}), endpoint)
			}
			games = append(games, g)
			time.Sleep(time.Duration(random.Int64N(int64(3 * time.Second))))
		}
		for _, g := range games {
			g.expectPath(punch.Direct, 5*time.Minute)
		}
		w.T.Logf("all direct after %v", time.Since(started))
		expectNoFailure()
	})
}
