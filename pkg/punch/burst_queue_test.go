package punch_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

func TestUnreliableBurstOutlasts250MillisecondsOnlyWithBurstQueue(t *testing.T) {
	const messageCount = 1024
	for _, hasBurstQueue := range []bool{false, true} {
		punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
			listener := must(w.Endpoint(w.Home(), punch.Config{}).Host(t.Context()))
			sender := w.Endpoint(w.Home(natsim.PortRestricted), punch.Config{}).StartDial(listener.Code())
			if hasBurstQueue {
				sender.EnableBurstQueue()
			}
			receiver := must(listener.Accept(t.Context()))
			time.Sleep(2 * time.Second) // until the path is direct
			for range messageCount {
				if err := sender.TrySend(make([]byte, 1200), punch.Unreliable); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(260 * time.Millisecond)
			if queued := sender.Stats().Queued; (queued > 0) != hasBurstQueue {
				t.Errorf("with hasBurstQueue %v, %d bytes are queued after 260 ms", hasBurstQueue, queued)
			}
			time.Sleep(10 * time.Second)
			receivedCount := 0
			for _, ok := receiver.Poll(); ok; _, ok = receiver.Poll() {
				receivedCount++
			}
			if (receivedCount == messageCount) != hasBurstQueue {
				t.Errorf("with hasBurstQueue %v, %d of %d messages arrived", hasBurstQueue, receivedCount, messageCount)
			}
		})
	}
}
