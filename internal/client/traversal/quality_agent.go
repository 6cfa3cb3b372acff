package traversal

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A qualityAgent dispatches the input of path selection by quality. The host measures and decides,
// as the controlling agent does in ICE, and the joiner responds.
type qualityAgent struct {
	checks   *checklist
	selector *pathSelector
	// Exactly one of controller and responder is set.
	controller *qualityController
	responder  *qualityResponder

	monitor lossMonitor
	// monitored is the pair that was selected when monitor was last reset.
	monitored *candidatePair
}

// newQualityAgent returns the qualityAgent for the components of p.
func newQualityAgent(p *Agent, isHost bool) qualityAgent {
	q := qualityAgent{checks: &p.checks, selector: &p.selector}
	if !isHost {
		q.responder = &qualityResponder{env: p.env, checks: &p.checks, selector: &p.selector, sender: &p.sender}
		return q
	}
	c := &qualityController{env: p.env, timer: &p.timer, checks: &p.checks, selector: &p.selector, relays: &p.relays}
	c.prober = qualityProber{env: p.env, timer: &p.timer, checks: &p.checks, selector: &p.selector}
	c.trial = pathTrial{timer: &p.timer, selector: &p.selector, sender: &p.sender, prober: &c.prober}
	q.controller = c
	return q
}

// findPair returns the pair for path, or nil. It tries the selected pair first, because it runs for each packet.
func (q *qualityAgent) findPair(path Path) *candidatePair {
	if selected := q.selector.selected; selected.Path == path {
		return selected
	}
	return q.checks.findPair(path)
}

// countArrival counts a packet on path, and returns its pair, or nil if path is unknown.
func (q *qualityAgent) countArrival(path Path) *candidatePair {
	pair := q.findPair(path)
	if pair != nil {
		pair.counts.received++
	}
	return pair
}

// recordPacketNumber looks for loss, given the number of a packet with frames that has arrived for the first time.
func (q *qualityAgent) recordPacketNumber(now time.Time, number uint32) {
	if q.monitored != q.selector.selected {
		q.monitor, q.monitored = lossMonitor{}, q.selector.selected
	}
	switch isLossy := q.monitor.recordPacket(now, number); {
	case !isLossy:
	case q.controller != nil:
		q.controller.suspectDegradation(now)
	default:
		q.responder.sendLossAlert(now)
	}
}

// handleMessage handles the quality fields of message, which arrived on path. It ignores those meant for the other role.
func (q *qualityAgent) handleMessage(now time.Time, path Path, message wire.PeerControlDatagram) {
	if message.LossAlert && q.controller != nil {
		q.controller.suspectDegradation(now)
	}
	if message.QualityProbe == nil && message.QualityReport == nil {
		return
	}
	switch pair := q.countArrival(path); {
	case pair == nil:
	case message.QualityProbe != nil && q.responder != nil:
		q.responder.handleProbe(now, pair, message.QualityProbe)
	case message.QualityReport != nil && q.controller != nil:
		q.controller.handleReport(now, pair, message.QualityReport)
	}
}

// CountSent counts a packet with frames that was sent on path. The owner leaves out size probes,
// whose loss is expected, here and in [Agent.CountReceived].
func (p *Agent) CountSent(now time.Time, path Path) {
	if pair := p.quality.findPair(path); pair != nil {
		pair.counts.sent++
	}
	if p.quality.controller != nil {
		p.quality.controller.checkDelay(now)
	}
}

// CountReceived counts a packet with frames that arrived on path, even if a copy arrived earlier on another.
func (p *Agent) CountReceived(path Path) { p.quality.countArrival(path) }

// RecordPacketNumber records the number of an authenticated packet with frames that is not a replay.
func (p *Agent) RecordPacketNumber(now time.Time, number uint32) {
	p.quality.recordPacketNumber(now, number)
}

// ExtraRelayNeeds returns the allocations that the connection requires besides [Agent.RelayNeed], as of the last Advance.
func (p *Agent) ExtraRelayNeeds() [wire.MaxExtraRelays]RelayNeed { return p.relays.extraNeeds() }
