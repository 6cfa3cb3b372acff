package traversal

import (
	"container/list"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

// Each socket and each probe of port prediction creates a flow that the home
// router must track. A flow costs tokensPerFlow, which flowRate refills in 30 ms.
// Whatever its peers do, an endpoint therefore creates about 5,000 flows at
// once, and 2,000 a minute after that.
const tokensPerFlow = 3

var flowRate = ratelimit.Rate{PerSecond: 100, Burst: 4 * maxProbes * tokensPerFlow}

// A predictionQueue lets one connection of an endpoint predict ports at a time,
// in FIFO order, and limits the flows and the mappings that all of them create.
type predictionQueue struct {
	// waiting holds *portPredictor values. Only the first may run; the others set no timer for it.
	waiting list.List
	// flows may go into debt during a round, and the next round waits until it is repaid.
	flows ratelimit.Bucket
	// epoch is the origin of the clock of flows. The first enqueuePredictor sets it.
	epoch    time.Time
	mappings mappingBudget
}

// enqueuePredictor appends predictor and returns its queue entry.
func (q *predictionQueue) enqueuePredictor(now time.Time, predictor *portPredictor) *list.Element {
	if q.epoch.IsZero() {
		q.epoch = now
	}
	return q.waiting.PushBack(predictor)
}

// dequeueEntry removes entry. If it was the first, the next predictor is woken.
func (q *predictionQueue) dequeueEntry(now time.Time, entry *list.Element) {
	if q.isFirst(entry) && entry.Next() != nil {
		entry.Next().Value.(*portPredictor).wakeAgent(now)
	}
	q.waiting.Remove(entry)
}

func (q *predictionQueue) isFirst(entry *list.Element) bool { return q.waiting.Front() == entry }

// nextRoundAllowedAt returns the time from which both limits allow a round to start behind publicAddr.
func (q *predictionQueue) nextRoundAllowedAt(publicAddr netip.Addr) time.Time {
	return timer.Latest(q.flowDebtRepaidAt(), q.mappings.availableAt(publicAddr, detectionMappings+minRoundMappings))
}

func (q *predictionQueue) flowDebtRepaidAt() time.Time {
	return q.epoch.Add(q.flows.DebtRepaidAt(flowRate))
}

// computeProbeLimit returns how many probes the running round may send from now: the flows that the
// bucket holds, and a debt of maxProbes.
func (q *predictionQueue) computeProbeLimit(now time.Time) int {
	tokens := min(max(now.Sub(q.flowDebtRepaidAt()).Seconds(), 0)*float64(flowRate.PerSecond), float64(flowRate.Burst))
	return int(tokens)/tokensPerFlow + maxProbes
}

// computeMappingLimit returns how many mappings on publicAddr the running round may create from now: an equal
// share for each connection in the queue.
func (q *predictionQueue) computeMappingLimit(now time.Time, publicAddr netip.Addr) int {
	return max(q.mappings.countAvailable(now, publicAddr)/q.waiting.Len(), minRoundMappings)
}

// chargeFlow counts one new flow at now against the limit.
func (q *predictionQueue) chargeFlow(now time.Time) {
	q.flows.Charge(now.Sub(q.epoch), flowRate, tokensPerFlow)
}
