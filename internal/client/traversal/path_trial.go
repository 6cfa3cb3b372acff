package traversal

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// trialSetupTimeout bounds the allocations and the connectivity check of a trial's path.
	trialSetupTimeout = 4 * time.Second
	trialProbeTime    = 750 * time.Millisecond
	// Data is copied for minCopyTime, which exhausts the burst of a policer that no earlier trial has found,
	// and for up to maxCopyTime while the result is not significant.
	minCopyTime, maxCopyTime = 1500 * time.Millisecond, 6 * time.Second
	// A return from a stream takes streamReturnCopyTime, to exhaust the burst that a policer allows.
	streamReturnCopyTime = 4500 * time.Millisecond
	// copyTimeIncrement is the interval between comparisons while data is copied.
	copyTimeIncrement = 500 * time.Millisecond
)

// A trialPhase is the state of a pathTrial.
type trialPhase uint8

const (
	trialSetup    trialPhase = iota // waiting for the candidate to pass a connectivity check
	trialProbing                    // probing both paths, which rejects most candidates cheaply
	trialCopying                    // also sending the application's data on both paths
	trialAccepted                   // the candidate should be selected
	trialRejected
)

// A pathTrial compares one candidate with the selected path. Probes alone cannot reveal a policer
// or a shared bottleneck, so the candidate must also carry the application's real traffic.
type pathTrial struct {
	timer    *wakeTimer
	selector *pathSelector
	sender   *sendPolicy
	prober   *qualityProber

	phase                         trialPhase
	phaseStart, phaseEnd          time.Time
	selectedMeter, candidateMeter pathMeter
	// selected and candidate are the latest results. Both are zero until the probing phase has succeeded.
	selected, candidate pathQuality
	// baseline and candidateBaseline are the two paths' quality before the copies added load.
	baseline, candidateBaseline pathQuality
	// hasFoundPolicer is true once a candidate of this evaluation has been overloaded. The loss is then not
	// random, so a stream that is sometimes late is not merely hiding it.
	hasFoundPolicer bool
}

// clearResults discards everything that the trials of an evaluation have measured.
func (t *pathTrial) clearResults() {
	*t = pathTrial{timer: t.timer, selector: t.selector, sender: t.sender, prober: t.prober}
}

// startTrial starts the trial of an evaluation's next candidate at now.
func (t *pathTrial) startTrial(now time.Time) {
	hasFoundPolicer := t.hasFoundPolicer
	t.clearResults()
	t.phaseStart, t.phaseEnd, t.hasFoundPolicer = now, now.Add(trialSetupTimeout), hasFoundPolicer
}

// advanceTrial does what is due at now. pair is the candidate, or nil while it does not exist.
func (t *pathTrial) advanceTrial(now time.Time, pair *candidatePair) {
	switch {
	case pair == t.selector.selected || t.phase != trialSetup && pair != t.candidateMeter.pair:
		t.phase = trialRejected
	case t.phase == trialSetup:
		t.awaitValidation(now, pair)
	case t.timer.pollDeadline(now, t.phaseEnd):
		t.finishPhase(now)
	}
	if t.phase != trialProbing && t.phase != trialCopying {
		return
	}
	if t.prober.pollProbeTime(now) {
		t.prober.sendProbe(now, t.selector.selected, wire.QualityProbe{})
		t.prober.sendProbe(now, pair, wire.QualityProbe{RequestsCopies: t.phase == trialCopying})
	}
	if t.phase == trialCopying {
		t.sender.startCopies(now, pair)
	}
}

func (t *pathTrial) awaitValidation(now time.Time, pair *candidatePair) {
	switch {
	case pair != nil && pair.isValid && now.Sub(pair.lastValidated) < 2*keepaliveInterval:
		t.enterPhase(now, trialProbing, pair, trialProbeTime)
	case t.timer.pollDeadline(now, t.phaseEnd):
		t.phase = trialRejected
	case pair != nil && !pair.isChecking():
		pair.startCheck(now)
	}
}

// enterPhase starts new measurements of the selected path and of pair, for duration plus a round trip.
func (t *pathTrial) enterPhase(now time.Time, phase trialPhase, pair *candidatePair, duration time.Duration) {
	selected := t.selector.selected
	t.phase, t.phaseStart, t.phaseEnd = phase, now, now.Add(duration+max(pair.rtt, selected.rtt))
	t.selectedMeter, t.candidateMeter = t.prober.newMeter(now, selected), t.prober.newMeter(now, pair)
}

// finishPhase compares the two measurements, and ends or continues the trial.
func (t *pathTrial) finishPhase(now time.Time) {
	selected, hasSelected := t.selectedMeter.computeQuality()
	candidate, hasCandidate := t.candidateMeter.computeQuality()
	if !hasSelected {
		selected = unresponsiveQuality(t.selector.selected.rtt, now.Sub(t.phaseStart))
	}
	if !hasCandidate {
		t.phase = trialRejected
		return
	}
	if t.candidateMeter.pair.IsStream && !t.hasFoundPolicer {
		candidate.countRetransmissions(selected)
	}
	if t.selectedMeter.pair.IsStream {
		selected.countRetransmissions(candidate)
	}
	t.selected, t.candidate = selected, candidate
	isReturn := t.candidateMeter.pair.preference() > t.selector.selected.preference()
	isPromising := mayLeave(selected, candidate)
	if isReturn {
		isPromising = shouldReturn(selected, candidate)
	}
	switch {
	case t.phase == trialCopying && !isReturn && t.isCandidateOverloaded():
		t.phase, t.hasFoundPolicer = trialRejected, true
	case t.phase == trialCopying && !t.hasFoundPolicer && now.Sub(t.phaseStart) < minCopyTime:
		t.phaseEnd = now.Add(copyTimeIncrement)
	case !isPromising:
		t.phase = trialRejected
	case t.phase == trialProbing:
		t.baseline, t.candidateBaseline = selected, candidate
		t.enterPhase(now, trialCopying, t.candidateMeter.pair, copyTimeIncrement)
	case isReturn && t.selector.selected.IsStream && now.Sub(t.phaseStart) < streamReturnCopyTime:
		t.phaseEnd = now.Add(copyTimeIncrement)
	case isReturn || shouldLeave(selected, candidate, strongEvidence) && shouldLeave(t.baseline, candidate, weakEvidence):
		t.phase = trialAccepted
	case now.Sub(t.phaseStart) < maxCopyTime && !shouldLeave(selected, candidate, strongEvidence):
		t.phaseEnd = now.Add(copyTimeIncrement)
	default:
		t.phase = trialRejected
	}
}

// isCandidateOverloaded reports whether the copies have raised the candidate's loss so far that it is no
// better than the selected path was without them. Both paths then share a policer, which passes small probes.
func (t *pathTrial) isCandidateOverloaded() bool {
	return t.candidate.excessLossCost(t.candidateBaseline, strongEvidence) > 0 && !mayLeave(t.baseline, t.candidate)
}

// hasCopiedData reports whether the candidate passed the probing phase.
func (t *pathTrial) hasCopiedData() bool { return t.baseline != pathQuality{} }

func (t *pathTrial) handleReport(pair *candidatePair, nowMicros uint64, report *wire.QualityReport) {
	t.selectedMeter.addReport(pair, nowMicros, report)
	t.candidateMeter.addReport(pair, nowMicros, report)
}
