package traversal

import (
	"slices"
	"time"
)

// maxOtherRelayTrials is how many relays besides the negotiated one a search tries.
const maxOtherRelayTrials = 3

// A trialTarget names the path of a trial. A relay is named by rank, since the relays and their
// RTTs are known only after one has been requested.
type trialTarget struct {
	// direct is the pair of a direct path, or nil for a relay path.
	direct *candidatePair
	relay  relayTrial
}

// negotiatedRelayTarget is the negotiated relay, over its ordinary transport.
var negotiatedRelayTarget = trialTarget{relay: relayTrial{isRequested: true}}

// resolvePair returns the target's pair, which is nil while a relay path is being set up, and
// requests that setup from relays. It returns false if the target does not exist.
func (t trialTarget) resolvePair(checks *checklist, relays *relayNegotiator) (pair *candidatePair, exists bool) {
	if t.direct != nil {
		return t.direct, slices.Contains(checks.pairs, t.direct)
	}
	return relays.requestTrialPair(t.relay)
}

// listDirectTargets returns the fastest recently validated direct pair of each IP version, other than the selected pair.
func listDirectTargets(now time.Time, checks *checklist) (targets []trialTarget) {
	for _, isIPv6 := range [...]bool{true, false} {
		var fastest *candidatePair
		for _, pair := range checks.pairs {
			isUsable := pair.Kind == Direct && pair.isValid && !pair.isSelected && now.Sub(pair.lastValidated) < 2*keepaliveInterval
			if isUsable && pair.Remote.Addr().Is6() == isIPv6 && (fastest == nil || pair.rtt < fastest.rtt) {
				fastest = pair
			}
		}
		if fastest != nil {
			targets = append(targets, trialTarget{direct: fastest})
		}
	}
	return targets
}

// listReturnTargets returns the direct paths, or the negotiated relay if there is none.
func listReturnTargets(now time.Time, checks *checklist) []trialTarget {
	if targets := listDirectTargets(now, checks); len(targets) > 0 {
		return targets
	}
	return []trialTarget{negotiatedRelayTarget}
}

// listSearchTargets returns the alternatives to a degraded path: the direct paths and then, if allowsRelays,
// the negotiated relay, the same over TCP if isLossy, and the other relays.
func listSearchTargets(now time.Time, checks *checklist, allowsRelays, isLossy bool) []trialTarget {
	targets := listDirectTargets(now, checks)
	if !allowsRelays {
		return targets
	}
	for rank := range 1 + maxOtherRelayTrials {
		targets = append(targets, trialTarget{relay: relayTrial{isRequested: true, rank: rank}})
		if rank == 0 && isLossy {
			targets = append(targets, trialTarget{relay: relayTrial{isRequested: true, isStream: true}})
		}
	}
	return targets
}
