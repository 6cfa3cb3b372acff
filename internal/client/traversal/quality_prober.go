package traversal

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A qualityProber sends the host's quality probes, and keeps the joiner on the path that the host has pinned.
type qualityProber struct {
	env      Env
	timer    *wakeTimer
	checks   *checklist
	selector *pathSelector

	nextProbeAt time.Time
	// announcedPair and announcedPin are the selection as of the last announceSelection.
	announcedPair *candidatePair
	announcedPin  wire.Nomination
	// unackedSince is when the selection changed; zero once the joiner has followed, or if it need not.
	unackedSince, nextAnnouncementAt time.Time
}

// newMeter returns a meter for the probes that are sent on pair from now on.
func (p *qualityProber) newMeter(now time.Time, pair *candidatePair) pathMeter {
	return pathMeter{pair: pair, startMicros: p.checks.timestampAt(now)}
}

// pollProbeTime reports whether a measurement's next probes are due at now, and schedules the following ones.
func (p *qualityProber) pollProbeTime(now time.Time) bool {
	isDue := !now.Before(p.nextProbeAt)
	if isDue {
		p.nextProbeAt = now.Add(probeInterval)
	}
	p.timer.scheduleAt(p.nextProbeAt)
	return isDue
}

// sendProbe completes probe and sends it on pair.
func (p *qualityProber) sendProbe(now time.Time, pair *candidatePair, probe wire.QualityProbe) {
	pair.counts.sent++
	probe.Micros, probe.SentCount = p.checks.timestampAt(now), pair.counts.sent
	if pair.isSelected {
		probe.Nomination = new(p.selector.pin)
	}
	p.env.SendControlMessage(pair.Path, wire.PeerControlDatagram{QualityProbe: &probe})
}

// announceSelection sends a nomination until the joiner has followed a change to or from a pinned
// path. It repeats that of a pinned path every keepaliveInterval, because a failover clears the joiner's pin.
func (p *qualityProber) announceSelection(now time.Time) {
	pair, pin := p.selector.selected, p.selector.pin
	hasChanged := pair != p.announcedPair || pin != p.announcedPin
	if hasChanged && (pin.IsPinned || p.announcedPin.IsPinned || !p.unackedSince.IsZero()) {
		p.unackedSince, p.nextAnnouncementAt = now, now
	}
	p.announcedPair, p.announcedPin = pair, pin
	if p.unackedSince.IsZero() && !pin.IsPinned || !p.timer.pollDeadline(now, p.nextAnnouncementAt) {
		return
	}
	p.sendProbe(now, pair, wire.QualityProbe{})
	p.nextAnnouncementAt = now.Add(keepaliveInterval)
	if !p.unackedSince.IsZero() {
		p.nextAnnouncementAt = timer.NextRetryTime(now, p.unackedSince, 8, maxRetransmitInterval)
	}
	p.timer.scheduleAt(p.nextAnnouncementAt)
}

// handleReport ends the announcements if report, which arrived on pair, acknowledges the current selection.
func (p *qualityProber) handleReport(pair *candidatePair, report *wire.QualityReport) {
	isCurrent := !p.unackedSince.IsZero() && pair == p.announcedPair && report.ProbeMicros >= p.checks.timestampAt(p.unackedSince)
	if isCurrent && (report.IsSelected || !p.announcedPin.IsPinned) {
		p.unackedSince = time.Time{}
	}
}
