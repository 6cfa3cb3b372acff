package signaling

import (
	"cmp"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/election"
	"github.com/punchthrough-net/punchthrough/internal/server/lobbies"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

const (
	// A quick match compares at most maxMatchesCompared equally good lobbies, and examines at most maxMatchesScanned.
	maxMatchesCompared, maxMatchesScanned = 16, 1024
	// maxRedirects ends a redirect loop between nodes whose directories disagree.
	maxRedirects = 3
	// A lobby counts as near if its ping exceeds the lowest by at most pingMargin and a quarter.
	pingMargin = 30 * time.Millisecond
	// maxPingsCompared is how many lobbies within the player's limit are examined for the lowest ping.
	maxPingsCompared = 128
)

// A matchmaker chooses the lobby for a quick match.
type matchmaker struct {
	codes   *codeRegistry
	lobbies *lobbies.Table
}

// findLobby returns the local lobby for the quick match in request, or a redirect
// or storeQueryError as its error. If both results are nil, this node must create the lobby.
func (m matchmaker) findLobby(c *client, request *wire.JoinSessionRequest, keys []wire.Key) (*lobbies.Instance, error) {
	// A player who was redirected here prefers a local lobby.
	best, found := m.findBestEntry(request, c.Subject(), keys, request.RedirectCount == 0)
	if !found && request.RedirectCount > 0 && request.RedirectCount < maxRedirects {
		best, found = m.findBestEntry(request, c.Subject(), keys, true)
	}
	switch {
	case found && best.Node != 0:
		return nil, statusError(m.codes.redirectTo(best.Node))
	case found:
		return m.lobbies.Find(best.Listing.Code), nil
	case request.RedirectCount >= maxRedirects:
		return nil, nil
	}
	return nil, m.codes.acquireMatchLeadership(c.suspended, request.Game)
}

// findBestEntry returns the fullest near lobby that admits keys, or else the fullest within the
// request's limit on the ping. Other nodes' lobbies count only if includeRemote.
func (m matchmaker) findBestEntry(request *wire.JoinSessionRequest, subject string, keys []wire.Key, includeRemote bool) (store.Entry, bool) {
	if nearLimit := m.findNearLimit(request, len(keys), includeRemote); nearLimit != 0 {
		if best, found := m.findFullestEntry(request, subject, keys, includeRemote, nearLimit); found {
			return best, true
		}
	}
	return m.findFullestEntry(request, subject, keys, includeRemote, request.Match.MaxPing.Duration())
}

// findNearLimit returns the highest ping that counts as near among the lobbies with slotCount free slots, or zero if no ping is known.
func (m matchmaker) findNearLimit(request *wire.JoinSessionRequest, slotCount int, includeRemote bool) time.Duration {
	if request.Match.RTTs.Len() == 0 {
		return 0
	}
	var lowest time.Duration
	scannedCount, comparedCount, maxPing := 0, 0, request.Match.MaxPing.Duration()
	for entry := range m.codes.directory.Matches(request.Game, *request.Match) {
		scannedCount++
		if scannedCount > maxMatchesScanned || comparedCount == maxPingsCompared {
			break
		}
		ping := lobby.EstimatePing(entry.Listing.RTTs, request.Match.RTTs)
		isCandidate := (entry.Node == 0 || includeRemote) && entry.Listing.Players+slotCount <= entry.Listing.MaxPlayers
		if isCandidate && ping != 0 && lobby.IsPingWithin(ping, maxPing) {
			comparedCount++
			lowest = min(cmp.Or(lowest, ping), ping)
		}
	}
	if lowest == 0 {
		return 0
	}
	nearLimit := lowest + lowest/4 + pingMargin
	return min(nearLimit, cmp.Or(maxPing, nearLimit))
}

// findFullestEntry returns the fullest lobby that admits keys and has a ping within
// maxPing, unless that is zero. Ties go to the most reachable host, then to the oldest.
func (m matchmaker) findFullestEntry(request *wire.JoinSessionRequest, subject string, keys []wire.Key, includeRemote bool, maxPing time.Duration) (best store.Entry, found bool) {
	scannedCount, comparedCount := 0, 0
	for entry := range m.codes.directory.Matches(request.Game, *request.Match) {
		scannedCount++
		if scannedCount > maxMatchesScanned || comparedCount == maxMatchesCompared || found && !haveEqualRank(entry.Listing, best.Listing) {
			break
		}
		ping := lobby.EstimatePing(entry.Listing.RTTs, request.Match.RTTs)
		if entry.Node != 0 && !includeRemote || !lobby.IsPingWithin(ping, maxPing) || !m.acceptsParty(entry, subject, keys) {
			continue
		}
		comparedCount++
		if !found || election.ReachabilityPenalty(entry.Reach, request.Reachability) < election.ReachabilityPenalty(best.Reach, request.Reachability) {
			best, found = entry, true
		}
	}
	return best, found
}

func haveEqualRank(a, b *wire.Listing) bool {
	return a.Players == b.Players && min(a.Phase, wire.Loading) == min(b.Phase, wire.Loading)
}

// acceptsParty reports whether the lobby of entry admits keys. For another node's lobby, only its listing is known.
func (m matchmaker) acceptsParty(entry store.Entry, subject string, keys []wire.Key) bool {
	if entry.Node != 0 {
		return m.codes.isOnLiveNode(entry) && entry.Listing.Players+len(keys) <= entry.Listing.MaxPlayers
	}
	return m.lobbies.Find(entry.Listing.Code).AcceptsMatch(subject, keys)
}
