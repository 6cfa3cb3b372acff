package traversal

import (
	"math"
	"time"
)

const (
	// lossPenalty is the delay that is as bad for a game as losing every packet in one direction: 30 ms per percent.
	lossPenalty = 3 * time.Second
	// A path is degraded by loss if the rates of both directions add up to maxGoodLossRate.
	maxGoodLossRate = 0.025
	// Loss is no reason to move to a path that has more than maxSharedLossFraction of it.
	maxSharedLossFraction = 2.0 / 3
	// maxGoodDelay is a delay that is never a reason to look for another path.
	maxGoodDelay = 80 * time.Millisecond

	// A difference between two loss rates counts only if its z-score reaches a threshold, so that
	// loss which both paths share does not decide. Leaving a preferred path takes strongEvidence.
	strongEvidence, weakEvidence, noEvidence = 3.5, 2.0, 0.0
)

// The indexes of the two directions of a path, as the host sees them.
const (
	outbound = iota
	inbound
)

// A lossCount is how many packets were sent in one direction, and how many of them were lost.
type lossCount struct{ sent, lost float64 }

func (c lossCount) lossRate() float64 { return c.lost / max(c.sent, 1) }

// excessOver returns by how much the loss rate of c exceeds that of other, or 0 if the z-score of
// the difference is below minZScore (the two-proportion z-test).
func (c lossCount) excessOver(other lossCount, minZScore float64) float64 {
	excess := c.lossRate() - other.lossRate()
	pooled := lossCount{c.sent + other.sent, c.lost + other.lost}.lossRate()
	standardError := math.Sqrt(pooled * (1 - pooled) * (1/max(c.sent, 1) + 1/max(other.sent, 1)))
	if excess < minZScore*standardError {
		return 0
	}
	return excess
}

// A pathQuality is the result of measuring one path. Its arrays are indexed by direction.
type pathQuality struct {
	// rtt is the median round-trip time.
	rtt time.Duration
	// jitter is the mean difference between successive one-way delays (RFC 3550, section 6.4.1).
	jitter [2]time.Duration
	loss   [2]lossCount
	// lateFraction is the fraction of probes or reports that exceeded lateThreshold.
	lateFraction [2]float64
}

// countRetransmissions counts the late packets of q, a stream, as lost. Otherwise its retransmissions
// would seem to cure loss that every path shares. Lateness that the path reference has too is not counted,
// nor is any beyond reference's loss rate in that direction, which is all that the two paths can share.
func (q *pathQuality) countRetransmissions(reference pathQuality) {
	for direction, count := range q.loss {
		lateFraction := min(q.lateFraction[direction]-reference.lateFraction[direction], reference.loss[direction].lossRate())
		q.loss[direction].lost = max(count.lost, count.sent*lateFraction)
	}
}

// expectedDelay returns the round trip including the buffering that a game needs to absorb the jitter.
func (q pathQuality) expectedDelay() time.Duration {
	return q.rtt + 2*(q.jitter[outbound]+q.jitter[inbound])
}

func (q pathQuality) totalLossRate() float64 {
	return q.loss[outbound].lossRate() + q.loss[inbound].lossRate()
}

func (q pathQuality) isLossy() bool { return q.totalLossRate() >= maxGoodLossRate }

// totalCost returns the expected delay plus the penalty for all loss.
func (q pathQuality) totalCost() time.Duration {
	return q.expectedDelay() + time.Duration(q.totalLossRate()*float64(lossPenalty))
}

// excessLossCost returns the penalty for the loss that q has and other lacks, by the evidence minZScore.
func (q pathQuality) excessLossCost(other pathQuality, minZScore float64) time.Duration {
	excess := q.loss[outbound].excessOver(other.loss[outbound], minZScore) + q.loss[inbound].excessOver(other.loss[inbound], minZScore)
	return time.Duration(excess * float64(lossPenalty))
}

// exceedsLeaveMargin reports whether cost is so much higher than alternativeCost that its path should be left.
func exceedsLeaveMargin(cost, alternativeCost time.Duration) bool {
	return cost > alternativeCost*5/4+20*time.Millisecond
}

// exceedsReturnMargin reports whether cost is so much higher than selectedCost that its path, though
// preferred, should not be selected again. The gap to the leave margin is the hysteresis.
func exceedsReturnMargin(cost, selectedCost time.Duration) bool {
	return cost > selectedCost*11/10+10*time.Millisecond
}

// shouldLeave reports whether candidate is clearly better than selected, whose loss counts by the evidence minZScore.
func shouldLeave(selected, candidate pathQuality, minZScore float64) bool {
	return exceedsLeaveMargin(selected.stayingCost(candidate, minZScore), candidate.expectedDelay()+candidate.excessLossCost(selected, weakEvidence))
}

// mayLeave reports whether more samples may satisfy shouldLeave. Any loss counts against selected, and only
// loss with strongEvidence against candidate, so that noise in the loss that both share does not end a trial.
func mayLeave(selected, candidate pathQuality) bool {
	return exceedsLeaveMargin(selected.stayingCost(candidate, noEvidence), candidate.expectedDelay()+candidate.excessLossCost(selected, strongEvidence))
}

// stayingCost returns the expected delay of q, plus the penalty for the loss that a move to candidate would avoid.
func (q pathQuality) stayingCost(candidate pathQuality, minZScore float64) time.Duration {
	if candidate.totalLossRate() > maxSharedLossFraction*q.totalLossRate() {
		return q.expectedDelay()
	}
	return q.expectedDelay() + q.excessLossCost(candidate, minZScore)
}

// shouldReturn reports whether candidate, a preferred path, is about as good as selected. The candidate's
// loss counts double, so that a rate near the threshold does not cause flapping.
func shouldReturn(selected, candidate pathQuality) bool {
	return !exceedsReturnMargin(
		candidate.expectedDelay()+2*candidate.excessLossCost(selected, weakEvidence),
		selected.expectedDelay()+selected.excessLossCost(candidate, strongEvidence))
}
