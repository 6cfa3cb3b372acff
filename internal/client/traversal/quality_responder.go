package traversal

import (
	"math"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// lossAlertInterval is the least time between two loss alerts.
const lossAlertInterval = 500 * time.Millisecond

// A qualityResponder is the joiner's part in path selection by quality. It reports its packet
// counts, alerts the host to inbound loss, and follows the host's nominations.
type qualityResponder struct {
	env      Env
	checks   *checklist
	selector *pathSelector
	sender   *sendPolicy

	// nominationMicros is the timestamp of the newest nomination, so that a reordered one is ignored.
	nominationMicros          uint64
	nextAlertAt, nextChecksAt time.Time
}

// sendLossAlert tells the host that its packets are being lost, at most once per lossAlertInterval.
func (r *qualityResponder) sendLossAlert(now time.Time) {
	if !now.Before(r.nextAlertAt) && r.selector.selected.Kind != Rendezvous {
		r.nextAlertAt = now.Add(lossAlertInterval)
		r.env.SendControlMessage(r.selector.selected.Path, wire.PeerControlDatagram{LossAlert: true})
	}
}

// handleProbe follows the requests in probe and responds on pair. Only a validated pair gets application data.
func (r *qualityResponder) handleProbe(now time.Time, pair *candidatePair, probe *wire.QualityProbe) {
	if !pair.isValid {
		pair.triggerCheck(now)
	}
	if probe.RequestsCopies {
		r.sender.startCopies(now, pair)
	}
	if probe.RequestsChecks && !now.Before(r.nextChecksAt) {
		r.nextChecksAt = now.Add(keepaliveInterval)
		r.checks.checkAllCandidates(now)
	}
	if probe.Nomination != nil && probe.Micros >= r.nominationMicros {
		r.nominationMicros = probe.Micros
		r.followNomination(now, pair, *probe.Nomination)
	}
	pair.counts.sent++
	r.env.SendControlMessage(pair.Path, wire.PeerControlDatagram{QualityReport: &wire.QualityReport{
		ProbeMicros: probe.Micros, ProbeSentCount: probe.SentCount,
		Micros: r.checks.timestampAt(now), ReceivedCount: pair.counts.received, SentCount: pair.counts.sent,
		ServerRTTMillis:   uint16(min(r.env.ServerRTT().Milliseconds(), math.MaxUint16)),
		NoQualityRelaying: r.checks.addresses.local.NoQualityRelaying, IsSelected: pair.isSelected,
	}})
}

// followNomination selects pair if the host has pinned it, has ended a pin, or prefers it among direct paths.
func (r *qualityResponder) followNomination(now time.Time, pair *candidatePair, nomination wire.Nomination) {
	selector := r.selector
	isFollowed := nomination.IsPinned || selector.pin.IsPinned || pair.Kind == Direct && selector.selected.Kind == Direct
	switch {
	case isFollowed && pair.isValid && pair.Kind != Rendezvous:
		selector.selectByQuality(now, pair, nomination)
	case !nomination.IsPinned:
		selector.pin = nomination
	}
}
