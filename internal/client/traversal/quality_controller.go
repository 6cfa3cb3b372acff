package traversal

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// confirmationTime is how long the selected path alone is measured before any relay is involved.
	confirmationTime = time.Second
	// delayCheckInterval is how often the link's RTT is compared with the estimate for a relay.
	delayCheckInterval = 250 * time.Millisecond
)

// A qualityController is the host's part in path selection by quality. It sends nothing while
// the application's traffic shows a good path. After a sign of loss or delay it measures the
// selected path, and if that confirms the sign, it runs a trial of each alternative until one is
// accepted. While a less preferred path is pinned, it runs trials of the preferred ones.
type qualityController struct {
	env      Env
	timer    *wakeTimer
	checks   *checklist
	selector *pathSelector
	relays   *relayNegotiator
	prober   qualityProber
	trial    pathTrial
	schedule evaluationSchedule
	estimate relayDelayEstimate

	// evaluated is the pair that was selected when the current evaluation began, or nil between evaluations.
	evaluated *candidatePair
	// confirmation measures evaluated until confirmationEnd, which is zero at other times.
	confirmation    pathMeter
	confirmationEnd time.Time
	// confirmedCost is the total cost that the confirmation measured; 0 in an evaluation for a return.
	confirmedCost time.Duration
	// targets are the remaining alternatives. The first is on trial.
	targets []trialTarget

	nextDelayCheckAt  time.Time
	peerRefusesRelays bool
}

// suspectDegradation starts an evaluation, unless one is running or is not allowed yet.
func (c *qualityController) suspectDegradation(now time.Time) {
	selected := c.selector.selected
	if !c.schedule.recordSuspicion(now) || c.evaluated != nil || selected.Kind == Rendezvous || !selected.isValid {
		return
	}
	c.evaluated, c.confirmation = selected, c.prober.newMeter(now, selected)
	c.confirmationEnd = now.Add(confirmationTime + selected.rtt)
	if c.needsDirectChecks(now) {
		c.checks.checkAllCandidates(now)
	}
	c.timer.wakeNow(now)
}

// needsDirectChecks reports whether a search may follow that needs the other direct pairs, which expire while one is selected.
func (c *qualityController) needsDirectChecks(now time.Time) bool {
	return c.evaluated.Kind == Direct && c.schedule.isSearchDue(now)
}

// checkDelay suspects the selected path if a relay may be faster. It is called for each data packet sent.
func (c *qualityController) checkDelay(now time.Time) {
	if now.Before(c.nextDelayCheckAt) {
		return
	}
	c.nextDelayCheckAt = now.Add(delayCheckInterval)
	delay := c.selector.selected.rtt
	// The link's estimate is current only while it sends packets that are acknowledged.
	if unackedSince, rtt := c.env.AckState(); !unackedSince.IsZero() {
		delay = rtt + 2*c.env.Jitter()
	}
	c.estimate.recordSelectedRTT(delay)
	if c.isTooSlow(now, delay) {
		c.suspectDegradation(now)
	}
}

func (c *qualityController) isTooSlow(now time.Time, delay time.Duration) bool {
	return delay > maxGoodDelay && exceedsLeaveMargin(delay, c.estimate.relayDelay(now, c.selector.selected.Kind, c.env.ServerRTT()))
}

func (c *qualityController) handleReport(now time.Time, pair *candidatePair, report *wire.QualityReport) {
	c.peerRefusesRelays = report.NoQualityRelaying
	c.estimate.peerServerRTT = time.Duration(report.ServerRTTMillis) * time.Millisecond
	c.prober.handleReport(pair, report)
	c.confirmation.addReport(pair, c.checks.timestampAt(now), report)
	c.trial.handleReport(pair, c.checks.timestampAt(now), report)
}

// advanceEvaluation does what is due at now.
func (c *qualityController) advanceEvaluation(now time.Time) {
	if c.evaluated != nil && c.evaluated != c.selector.selected {
		c.endEvaluation() // a failover has made its measurements obsolete
	}
	if c.evaluated == nil && c.selector.isPinnedToRelay() && c.timer.pollDeadline(now, c.schedule.nextReturnAt) {
		c.evaluated = c.selector.selected
		c.startTrials(now, listReturnTargets(now, c.checks))
	}
	if !c.confirmationEnd.IsZero() {
		c.advanceConfirmation(now)
	}
	for len(c.targets) > 0 && c.advanceTrial(now) {
		c.startTrials(now, c.targets[1:])
	}
	if c.evaluated == nil && c.selector.isPinnedToRelay() {
		c.timer.scheduleAt(c.schedule.nextReturnAt)
	}
	c.prober.announceSelection(now)
}

func (c *qualityController) advanceConfirmation(now time.Time) {
	if !c.timer.pollDeadline(now, c.confirmationEnd) {
		if c.prober.pollProbeTime(now) {
			c.prober.sendProbe(now, c.evaluated, wire.QualityProbe{RequestsChecks: c.needsDirectChecks(now)})
		}
		return
	}
	quality, isMeasured := c.confirmation.computeQuality()
	c.confirmation, c.confirmationEnd = pathMeter{}, time.Time{}
	isDegraded := isMeasured && (quality.isLossy() || c.isTooSlow(now, quality.expectedDelay()))
	c.schedule.recordConfirmation(now, isMeasured)
	if isMeasured && c.evaluated.Kind == Relay {
		c.estimate.recordMeasurement(now, quality.expectedDelay(), quality.rtt)
	}
	if !isDegraded || !c.schedule.allowsSearch(now, quality.totalCost()) {
		c.endEvaluation()
		return
	}
	c.confirmedCost = quality.totalCost()
	allowsRelays := c.evaluated.Kind == Relay || !c.peerRefusesRelays && !c.checks.addresses.local.NoQualityRelaying
	c.startTrials(now, listSearchTargets(now, c.checks, allowsRelays, quality.isLossy()))
}

// startTrials starts the trial of the first of targets, or ends the evaluation if there is none.
func (c *qualityController) startTrials(now time.Time, targets []trialTarget) {
	c.targets = targets
	if len(targets) > 0 {
		c.trial.startTrial(now)
		return
	}
	c.schedule.recordFailure(now, c.confirmedCost)
	c.endEvaluation()
}

// advanceTrial advances the trial of the first target, and reports whether the next one should start.
func (c *qualityController) advanceTrial(now time.Time) (isRejected bool) {
	pair, exists := c.targets[0].resolvePair(c.checks, c.relays)
	if !exists {
		return true
	}
	c.trial.advanceTrial(now, pair)
	switch c.trial.phase {
	case trialAccepted:
		c.selectCandidate(now, pair)
	case trialRejected:
		c.recordRejection(now, pair)
		if c.shouldTryUDPRelay() {
			c.targets = append(c.targets, negotiatedRelayTarget)
		}
		return true
	default:
	}
	return false
}

// shouldTryUDPRelay reports whether the trial just rejected was the last direct one of a return from a
// stream, and failed on probes alone. That is no sign of a policer, so UDP to the relay may be good again.
func (c *qualityController) shouldTryUDPRelay() bool {
	isReturnFromStream := c.confirmedCost == 0 && c.evaluated.IsStream
	return isReturnFromStream && len(c.targets) == 1 && c.targets[0].direct != nil && !c.trial.hasCopiedData()
}

// selectCandidate selects pair, whose trial has been accepted.
func (c *qualityController) selectCandidate(now time.Time, pair *candidatePair) {
	// The negotiated relay of a connection without a direct path is the ordinary choice, and needs no pin.
	pin := wire.Nomination{IsPinned: pair.isExtraRelay || c.checks.hasValidDirectPair()}
	switch {
	case pair.Kind == Direct:
	case c.evaluated.Kind == Direct:
		pin.Impairment = findImpairment(c.trial.selected, c.trial.candidate)
	case pin.IsPinned:
		pin.Impairment = c.selector.pin.Impairment
	}
	c.schedule.recordSwitch(now, pair.preference() > c.evaluated.preference())
	c.selector.selectByQuality(now, pair, pin)
	c.endEvaluation()
}

// recordRejection keeps what the rejected trial of pair has measured, if anything.
func (c *qualityController) recordRejection(now time.Time, pair *candidatePair) {
	switch {
	case pair == nil || c.trial.candidate == pathQuality{}:
	case pair.Kind == Relay && !pair.IsStream:
		c.estimate.recordMeasurement(now, c.trial.candidate.expectedDelay(), c.trial.selected.rtt)
	case pair.Kind == Direct && c.selector.isPinnedToRelay():
		c.selector.pin.Impairment = findImpairment(c.trial.candidate, c.trial.selected)
	}
}

func (c *qualityController) endEvaluation() {
	c.evaluated, c.targets, c.confirmedCost = nil, nil, 0
	c.confirmation, c.confirmationEnd = pathMeter{}, time.Time{}
	c.trial.clearResults()
	c.relays.trial = relayTrial{}
}

// findImpairment returns why direct is worse than relay.
func findImpairment(direct, relay pathQuality) wire.Impairment {
	if exceedsReturnMargin(direct.expectedDelay(), relay.expectedDelay()) {
		return wire.ImpairmentDelay
	}
	return wire.ImpairmentLoss
}
