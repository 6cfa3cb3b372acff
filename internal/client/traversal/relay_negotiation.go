package traversal

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A LocalRelay is a relay that the endpoint may use, with the RTT to it.
type LocalRelay struct {
	wire.RelayRTT
	// Relayed is the relayed address of the endpoint's allocation, or zero if it has none.
	Relayed netip.AddrPort
}

// A RelayNeed is what one connection requires of the endpoint's relays.
type RelayNeed struct {
	// Requested is true if either side requests a relay path.
	Requested bool
	// Relay is the relay on which to allocate, or 0 until one is chosen.
	Relay wire.RelayID
	// Peer is the peer's relayed address on Relay, to bind a channel to; zero until it is known.
	Peer netip.AddrPort
	// IsStream asks for a separate allocation over TCP or TLS.
	IsStream bool
}

// A relayNegotiator decides whether a connection needs a relay, agrees with the
// peer on which one, and maintains the candidate pair for it.
type relayNegotiator struct {
	isHost    bool
	timer     *wakeTimer
	addresses *addressSet
	checks    *checklist
	selector  *pathSelector
	offers    *offerExchange

	// firstPunchDeadline is when a relay is first requested if no direct path works.
	firstPunchDeadline time.Time
	// trial is the host's current request, and trialRoute its route unless that is the negotiated relay's.
	trial      relayTrial
	trialRoute wire.RelayRoute
}

// currentNeed derives the RelayNeed from both sides' latest offers.
func (n *relayNegotiator) currentNeed() RelayNeed {
	local, remote := &n.offers.local, &n.offers.remote
	need := RelayNeed{Requested: local.NeedsRelay || remote.NeedsRelay, Relay: local.Relay}
	if local.Relay != 0 && local.Relay == remote.Relay {
		need.Peer = remote.RelayedAddr.AddrPort
	}
	return need
}

// needsRelay reports whether this side requests a relay: from firstPunchDeadline,
// or at once if direct paths are not allowed, until a direct path has worked for directStableTime.
// It also requests one during the trial of a relay, and while one is pinned.
func (n *relayNegotiator) needsRelay(now time.Time) bool {
	if n.trial.isRequested || n.selector.isPinnedToRelay() {
		return true
	}
	if !n.selector.hasWorkingDirectPath(now) {
		return !n.addresses.allowsDirect() || n.timer.pollDeadline(now, n.firstPunchDeadline)
	}
	return n.offers.local.NeedsRelay && !n.selector.pollDirectStable(now)
}

// fillOffer sets the relay fields of offer. They stay empty while neither side needs a relay.
func (n *relayNegotiator) fillOffer(now time.Time, offer *wire.Offer) {
	offer.NeedsRelay = n.needsRelay(now)
	if !offer.NeedsRelay && !n.offers.remote.NeedsRelay {
		return
	}
	offer.ExtraRelays = n.listExtraRelays()
	chosenID := n.chooseRelay()
	for _, relay := range n.addresses.local.Relays {
		offer.RelayRTTs = append(offer.RelayRTTs, relay.RelayRTT)
		if relay.ID == chosenID {
			offer.Relay = chosenID
			offer.RelayedAddr.AddrPort = relay.Relayed
		}
	}
}

// chooseRelay returns the current relay while both sides can use it, and
// otherwise the one with the lowest sum of both sides' RTTs. Only the host
// chooses and the joiner follows, so that the choice cannot oscillate.
func (n *relayNegotiator) chooseRelay() wire.RelayID {
	relays, remote, currentID := n.addresses.local.Relays, &n.offers.remote, n.offers.local.Relay
	switch {
	case len(relays) == 1:
		return relays[0].ID // the only choice does not depend on the peer's offer
	case !n.isHost:
		return remote.Relay
	}
	bestID, lowestMillis := currentID, math.MaxInt
	for _, relay := range relays {
		totalMillis, isShared := n.totalRTTMillis(relay)
		if !isShared {
			continue
		}
		if relay.ID == currentID && totalMillis < wire.UnusableRTT {
			return currentID
		}
		if totalMillis < lowestMillis || totalMillis == lowestMillis && relay.ID == currentID {
			bestID, lowestMillis = relay.ID, totalMillis
		}
	}
	return bestID
}

// totalRTTMillis returns the sum of both sides' RTTs to relay, capped at wire.UnusableRTT, and whether the peer lists relay.
func (n *relayNegotiator) totalRTTMillis(relay LocalRelay) (total int, isShared bool) {
	for _, remote := range n.offers.remote.RelayRTTs {
		if remote.ID == relay.ID {
			return min(int(relay.Millis)+int(remote.Millis), wire.UnusableRTT), true
		}
	}
	return wire.UnusableRTT, false
}

// updateRelayPair keeps the checklist's relay pairs equal to the paths between both sides' latest
// allocations: the negotiated one and the extra ones. reallocated says that the local relayed
// address on the negotiated relay has changed, so that an existing pair must be checked again.
func (n *relayNegotiator) updateRelayPair(now time.Time, reallocated bool) {
	need := n.currentNeed()
	path, extraPaths := Path{Kind: Relay, Relay: need.Relay, Remote: need.Peer}, n.listExtraPaths()
	isStale := func(pair *candidatePair) bool {
		return pair.Kind == Relay && pair.Path != path && !slices.Contains(extraPaths, pair.Path)
	}
	if isStale(n.selector.selected) {
		n.selector.failOver(now)
	}
	n.checks.removePairs(isStale)
	if reallocated && n.selector.selected.Path == path {
		n.selector.markSuspect(now)
	}
	if path.Remote.IsValid() && n.offers.local.RelayedAddr.IsValid() && (reallocated || n.checks.findPair(path) == nil) {
		n.checkRelayPath(now, path)
	}
	for _, extraPath := range extraPaths {
		if n.checks.findPair(extraPath) == nil {
			n.checkRelayPath(now, extraPath)
		}
	}
	for _, pair := range n.checks.pairs {
		pair.isExtraRelay = pair.Kind == Relay && pair.Path != path
	}
}

// checkRelayPath adds the pair for path if necessary, and checks it unless it is selected.
func (n *relayNegotiator) checkRelayPath(now time.Time, path Path) {
	if pair := n.checks.findOrAddPair(now, path); pair != nil && !pair.isSelected {
		pair.invalidateAndCheck(now)
	}
}
