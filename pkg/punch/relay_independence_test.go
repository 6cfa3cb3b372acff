package punch_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func TestSeparateRelayIsUnaffectedByChangesOfServerTransport(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		separate := w.startRelay("relay.test", 0, relay.Config{})
		w.StartServer()
		g := w.startRelayedGame()
		for range 3 {
			// The server receives nothing, then only streams, and then everything.
			lift := w.Machine.Site().FirewallInbound()
			g.expectGap(4*time.Second, noGap)
			lift()
			lift = w.Machine.Site().FirewallInbound(natsim.TCP(3478))
			g.expectGap(6*time.Second, noGap)
			lift()
			g.expectGap(6*time.Second, noGap)
		}
		separate.expectOneGame()
	})
}

func TestAllocationOnStreamMovesToUDPOnlyIfRelayRespondsByUDP(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		separate := w.startRelay("relay.test", 0, relay.Config{})
		w.StartServer()
		time.Sleep(time.Second)
		liftAtRelay := separate.machine.Site().FirewallInbound(natsim.TCP(3479))
		liftAtServer := w.Machine.Site().FirewallInbound(natsim.TCP(3478))
		g := w.startGame(w.Home(natsim.Random), w.Home(natsim.Random))
		g.expectPath(punch.Relay, 10*time.Second)
		g.expectGap(time.Second, time.Minute)
		liftAtServer()
		g.expectGap(20*time.Second, noGap)

		liftAtRelay()
		g.expectGap(20*time.Second, 600*time.Millisecond)
		separate.expectOneGame()
	})
}

func TestAllocationMovesToStreamWhenPlayerLosesUDP(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		w.startRelay("relay.test", 0, relay.Config{})
		w.StartServer()
		joiner := w.Home(natsim.Random)
		g := w.startGameOnPath(w.Home(natsim.Random), joiner, punch.Relay)
		joiner.Site().BlockUDP(true)
		g.expectGap(5*time.Second, 1500*time.Millisecond)
		g.expectPath(punch.Relay, 0)
	})
}
