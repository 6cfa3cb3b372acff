package relay

import (
	"sync/atomic"
	"testing"

	"github.com/pion/stun/v4"
)

func TestMemoryPressureRejectsNewAllocations(t *testing.T) {
	var underMemoryPressure atomic.Bool
	runSimulation(t, Config{UnderMemoryPressure: underMemoryPressure.Load}, func(w *testEnv) {
		a, _ := w.newPlayerPair()
		earlier := w.dialTCP().mustAllocate()

		underMemoryPressure.Store(true)
		w.expectStatus(secret, Status{Full, 100})
		w.dialUDP().expectRejection(stun.CodeInsufficientCapacity, rejectFull.reason)
		w.dialTCP().expectRejection(stun.CodeInsufficientCapacity, rejectFull.reason)
		for range reserveStreams - 1 {
			w.dialTCP()
		}
		assertEqual(w, "a stream beyond the reserve is closed", w.dialTCP().isClosed(), true)
		w.expectMetric("streams", w.server.metrics.streams, 1+reserveStreams)
		earlier.expectCode(codeSuccess, stun.MethodRefresh)
		assertEqual(w, "packets of a running game", a.sendKilobytes(10), 10)

		underMemoryPressure.Store(false)
		w.dialTCP().mustAllocate()
	})
}
