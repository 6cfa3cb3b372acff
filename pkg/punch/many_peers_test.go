package punch_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func TestHostWithManyPeersRequestsFewAcksAndDetectsPathFailure(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		home, away := w.Home(natsim.PortRestricted), w.Home(natsim.PortRestricted)
		listener, g := w.startListener(home, punch.Config{}), &game{t: t}
		for range 7 {
			w.connectPair(listener, w.openEndpoint(w.Home(natsim.FullCone), punch.Config{}))
		}
		g.host, g.joiner = w.connectPair(listener, w.openEndpoint(away, punch.Config{}))
		g.expectPath(punch.Direct, time.Second)
		go g.receiveEchoes(t.Context(), 100)
		go func() {
			for t.Context().Err() == nil && g.host.TrySend(make([]byte, 100), punch.Unreliable) == nil {
				sleepUnlessDone(t.Context(), 25*time.Millisecond)
			}
		}()
		g.expectGap(time.Second, 25*time.Millisecond)
		before := g.joiner.Stats().BytesSent
		g.expectGap(10*time.Second, 25*time.Millisecond)
		// An acknowledgement has over 32 bytes.
		if sent := g.joiner.Stats().BytesSent - before; sent > 400*32/2 {
			t.Errorf("400 updates drew %d bytes", sent)
		}
		w.Partition(home.Site(), away.Site())
		g.expectGap(5*time.Second, 500*time.Millisecond)
		g.expectPath(punch.Relay, time.Second)
	})
}
