package traversal

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A relayTrial is the host's request for a relay path to measure. Its zero value requests none.
type relayTrial struct {
	isRequested bool
	// rank is 0 for the negotiated relay, and counts the others by the sum of both sides' RTTs.
	rank     int
	isStream bool
}

// requestTrialPair makes trial the current request, and returns its pair, which is nil while it is being
// set up. It returns false if there is no such relay.
func (n *relayNegotiator) requestTrialPair(trial relayTrial) (pair *candidatePair, exists bool) {
	if trial != n.trial {
		n.trial, n.trialRoute = trial, wire.RelayRoute{}
		if trial.rank > 0 || trial.isStream {
			n.trialRoute = wire.RelayRoute{Relay: n.findRelayByRank(trial.rank), IsStream: trial.isStream}
		}
	}
	route := n.trialRoute
	if trial.rank == 0 && !trial.isStream {
		route.Relay = n.offers.local.Relay
	} else if route.Relay == 0 {
		return nil, false
	}
	for _, pair := range n.checks.pairs {
		if pair.Kind == Relay && pair.relayRoute() == route {
			return pair, true
		}
	}
	return nil, true
}

// findRelayByRank returns the usable relay with rank, as relayTrial defines it, or 0.
func (n *relayNegotiator) findRelayByRank(rank int) wire.RelayID {
	totalMillis := func(relay LocalRelay) int {
		total, _ := n.totalRTTMillis(relay)
		return total
	}
	others := slices.DeleteFunc(slices.Clone(n.addresses.local.Relays), func(relay LocalRelay) bool {
		return relay.ID == n.offers.local.Relay || totalMillis(relay) == wire.UnusableRTT
	})
	switch {
	case rank == 0:
		return n.offers.local.Relay
	case rank > len(others):
		return 0
	}
	var nearest LocalRelay
	for range rank {
		nearest = slices.MinFunc(others, func(a, b LocalRelay) int { return cmp.Compare(totalMillis(a), totalMillis(b)) })
		others = slices.DeleteFunc(others, func(relay LocalRelay) bool { return relay.ID == nearest.ID })
	}
	return nearest.ID
}

// listExtraRelays returns the extra allocations to offer. The host's are for the pinned path and
// the trial, and the joiner's repeat the host's.
func (n *relayNegotiator) listExtraRelays() (extras []wire.ExtraRelay) {
	addRoute := func(route wire.RelayRoute) {
		extras = append(extras, wire.ExtraRelay{Route: route, RelayedAddr: wire.Addr{AddrPort: n.addresses.local.findRelayedAddr(route)}})
	}
	if !n.isHost {
		for _, extra := range n.offers.remote.ExtraRelays {
			addRoute(extra.Route)
		}
		return extras
	}
	if selected := n.selector.selected; selected.isExtraRelay && n.selector.pin.IsPinned && n.isRouteUsable(selected.relayRoute()) {
		addRoute(selected.relayRoute())
	}
	if n.trial.isRequested && n.trialRoute.Relay != 0 {
		addRoute(n.trialRoute)
	}
	return extras
}

// isRouteUsable reports whether the relay of route is still offered and is not draining. The RTTs
// are measured over UDP, so they say nothing about a stream.
func (n *relayNegotiator) isRouteUsable(route wire.RelayRoute) bool {
	return slices.ContainsFunc(n.addresses.local.Relays, func(relay LocalRelay) bool {
		totalMillis, _ := n.totalRTTMillis(relay)
		return relay.ID == route.Relay && (route.IsStream || totalMillis < wire.UnusableRTT)
	})
}

// extraNeeds returns the need for each extra allocation in the local offer. The other elements are zero.
func (n *relayNegotiator) extraNeeds() (needs [wire.MaxExtraRelays]RelayNeed) {
	for i, local := range n.offers.local.ExtraRelays {
		needs[i] = RelayNeed{Requested: true, Relay: local.Route.Relay, IsStream: local.Route.IsStream}
		for _, remote := range n.offers.remote.ExtraRelays {
			if remote.Route == local.Route {
				needs[i].Peer = remote.RelayedAddr.AddrPort
			}
		}
	}
	return needs
}

// listExtraPaths returns the paths of the extra allocations that both sides have made.
func (n *relayNegotiator) listExtraPaths() (paths []Path) {
	for i, need := range n.extraNeeds() {
		if need.Peer.IsValid() && n.offers.local.ExtraRelays[i].RelayedAddr.IsValid() {
			paths = append(paths, Path{Kind: Relay, Relay: need.Relay, Remote: need.Peer, IsStream: need.IsStream})
		}
	}
	return paths
}

// findRelayedAddr returns the endpoint's relayed address for route, or zero if it has no such allocation.
func (l *Local) findRelayedAddr(route wire.RelayRoute) netip.AddrPort {
	relays := l.Relays
	if route.IsStream {
		relays = l.StreamRelays
	}
	for _, relay := range relays {
		if relay.ID == route.Relay {
			return relay.Relayed
		}
	}
	return netip.AddrPort{}
}
