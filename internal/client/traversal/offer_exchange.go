package traversal

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The rate limit on new addresses in a peer's offers. Each one causes checks to
// a host that may be a third party, or uses a channel of the TURN allocation
// that all peers share. The burst covers several address changes.
const (
	newAddressBurst    = 4 * wire.MaxCandidates
	newAddressInterval = 5 * time.Second
)

// An offerExchange replicates each side's offer (candidates, relay state and
// port prediction progress) to the other. An offer holds the whole state with a
// revision, and is retransmitted until that revision is acknowledged.
type offerExchange struct {
	env       Env
	timer     *wakeTimer
	addresses *addressSet
	checks    *checklist
	selector  *pathSelector

	local, remote wire.Offer
	// unackedSince is when the local offer last changed; zero once the peer has acknowledged it.
	unackedSince      time.Time
	nextSendAt        time.Time
	newAddressLimiter *rate.Limiter
}

func (e *offerExchange) initLimiter() {
	e.newAddressLimiter = rate.NewLimiter(rate.Every(newAddressInterval), newAddressBurst)
}

// setLocalOffer stores offer under the next revision and schedules its
// transmission, unless it equals the current local offer. offer.Revision is ignored.
func (e *offerExchange) setLocalOffer(now time.Time, offer wire.Offer) {
	previous := &e.local
	isUnchanged := slices.Equal(offer.Candidates, previous.Candidates) && slices.Equal(offer.RelayRTTs, previous.RelayRTTs) &&
		offer.Relay == previous.Relay && offer.NeedsRelay == previous.NeedsRelay && offer.RelayedAddr == previous.RelayedAddr &&
		offer.Prediction == previous.Prediction && slices.Equal(offer.ExtraRelays, previous.ExtraRelays) && offer.Channel == previous.Channel
	if isUnchanged {
		return
	}
	offer.Revision = previous.Revision + 1
	e.local = offer
	e.unackedSince = now
	e.nextSendAt = now
}

// sendIfDue sends an unacknowledged local offer on the selected path, and also
// through the server if that path is suspect.
func (e *offerExchange) sendIfDue(now time.Time) {
	if e.unackedSince.IsZero() || !e.timer.pollDeadline(now, e.nextSendAt) {
		return
	}
	e.nextSendAt = timer.NextRetryTime(now, e.unackedSince, 8, maxRetransmitInterval)
	e.timer.scheduleAt(e.nextSendAt)
	message, selected := wire.PeerControlDatagram{Offer: new(e.local)}, e.selector.selected
	e.env.SendControlMessage(selected.Path, message)
	if selected.Kind != Rendezvous && e.selector.isSuspect(now) {
		e.env.SendControlMessage(e.checks.rendezvousPair().Path, message)
	}
}

// handleAck stops the retransmissions if revision is that of the local offer.
func (e *offerExchange) handleAck(revision uint32) {
	if revision == e.local.Revision {
		e.unackedSince = time.Time{}
	}
}

// handleOffer accepts offer and acknowledges it on path. An old revision is only
// acknowledged. An offer over the rate limit is not, so the peer retransmits it.
func (e *offerExchange) handleOffer(now time.Time, path Path, offer wire.Offer) {
	if offer.Revision <= e.remote.Revision || e.acceptOffer(now, offer) {
		e.env.SendControlMessage(path, wire.PeerControlDatagram{AckedRevision: offer.Revision})
	}
}

// acceptOffer stores offer and starts checks of its new candidates. It returns
// false and changes nothing if the new addresses exceed the rate limit.
func (e *offerExchange) acceptOffer(now time.Time, offer wire.Offer) bool {
	previous := e.remote
	offer.Candidates = slices.Clone(offer.Candidates[:min(len(offer.Candidates), wire.MaxCandidates)])
	offer.RelayRTTs = slices.Clone(offer.RelayRTTs[:min(len(offer.RelayRTTs), 2*wire.MaxRelays)])
	newCandidates := slices.DeleteFunc(slices.Clone(offer.Candidates), func(candidate wire.Addr) bool {
		return slices.Contains(previous.Candidates, candidate) || !e.addresses.isRoutable(candidate.AddrPort)
	})
	newAddressCount := len(newCandidates)
	if offer.NeedsRelay && !previous.NeedsRelay || offer.RelayedAddr.IsValid() && offer.RelayedAddr != previous.RelayedAddr ||
		offer.Relay != previous.Relay && previous.Relay != 0 {
		newAddressCount++
	}
	offer.ExtraRelays = slices.Clone(offer.ExtraRelays[:min(len(offer.ExtraRelays), wire.MaxExtraRelays)])
	for _, extra := range offer.ExtraRelays {
		if !slices.Contains(previous.ExtraRelays, extra) {
			newAddressCount++
		}
	}
	if !e.newAddressLimiter.AllowN(now, newAddressCount) {
		return false
	}
	e.remote = offer
	e.addresses.remoteCandidates = offer.Candidates
	for _, candidate := range newCandidates {
		e.checks.checkDirectPath(now, MainSocket, candidate.AddrPort)
	}
	return true
}
