// Package election has the rules of host election: when the host is declared
// lost, and how its standbys and successor are ranked. It does no I/O.
package election

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxStandbys is two, so that a snapshot survives the loss of the host and its successor together.
	maxStandbys = 2
	// A relayed pair costs the operator as well as the players, and a pair that
	// needs port prediction may end up relayed.
	relayPenalty          = 100 * time.Millisecond
	portPredictionPenalty = 20 * time.Millisecond
	// hysteresis is how much lower a member's cost must be to displace another.
	hysteresis = 10 * time.Millisecond
)

// A HealthReport is the latest report of a member that is connected to the server.
type HealthReport struct {
	wire.HealthReport
	// RTT is the member's round-trip time to the server.
	RTT time.Duration
	// ReceivedAt is zero before the first report.
	ReceivedAt time.Time
}

// HealthReports has an entry for each connected member of one session.
type HealthReports map[wire.MemberID]*HealthReport

// ReachabilityPenalty returns the cost, as a delay, of connecting peers with reachability a and b.
func ReachabilityPenalty(a, b wire.Reachability) time.Duration {
	switch {
	case max(a, b) == wire.ReachabilityOpen || min(a, b) == wire.ReachabilityCone:
		return 0
	case max(a, b) == wire.ReachabilityCone:
		return portPredictionPenalty
	default:
		return relayPenalty
	}
}

// hostingCost returns the mean RTT, with penalties, from member id to the others.
func (h HealthReports) hostingCost(id wire.MemberID) time.Duration {
	var sum time.Duration
	self := h[id]
	for otherID, other := range h {
		if otherID == id {
			continue
		}
		// An unmeasured RTT lies between the difference and the sum of the two
		// RTTs to the server. The midpoint of that range is the greater RTT.
		rtt := max(self.RTT, other.RTT)
		if measured := max(self.RTTMillis[otherID], other.RTTMillis[id]); measured != 0 {
			rtt = time.Duration(measured) * time.Millisecond
		}
		sum += rtt + ReachabilityPenalty(self.Reachability, other.Reachability)
	}
	return sum / time.Duration(max(len(h)-1, 1))
}

// rankCandidates returns the members of s that could host, best first.
// The incumbents keep their order unless another member is clearly better.
func (h HealthReports) rankCandidates(s *lobby.State, incumbents ...wire.MemberID) []wire.MemberID {
	var ranked []wire.MemberID
	sortKeys := map[wire.MemberID]int64{}
	for i := range s.Members {
		m := &s.Members[i]
		if h[m.ID] == nil || m.AwaySince != 0 {
			continue
		}
		ranked = append(ranked, m.ID)
		switch s.Settings.HostChoice {
		case wire.ByScore:
			sortKeys[m.ID] = ^m.Profile.Score
		case wire.ByNetwork:
			cost := h.hostingCost(m.ID)
			if slices.Contains(incumbents, m.ID) {
				cost -= hysteresis + cost/8
			}
			sortKeys[m.ID] = int64(cost / hysteresis)
		case wire.BySeniority:
			sortKeys[m.ID] = int64(m.ID)
		}
	}
	incumbentIndex := func(id wire.MemberID) uint { return uint(slices.Index(incumbents, id)) } // -1 sorts last
	slices.SortStableFunc(ranked, func(a, b wire.MemberID) int {
		return cmp.Or(cmp.Compare(sortKeys[a], sortKeys[b]), cmp.Compare(incumbentIndex(a), incumbentIndex(b)))
	})
	return ranked
}

// FindBetterHost returns the member of s that should replace its host, or zero.
func (h HealthReports) FindBetterHost(s *lobby.State) wire.MemberID {
	host, ranked := s.Member(s.HostState.Host), h.rankCandidates(s, s.HostState.Host)
	if host == nil || host.Profile.Headless || len(ranked) == 0 || ranked[0] == host.ID {
		return 0
	}
	return ranked[0]
}

// AreStandbysValid reports whether s has as many standbys as it can, all are
// connected, and the target of a handover is the first.
func (h HealthReports) AreStandbysValid(s *lobby.State) bool {
	status, eligibleCount := &s.HostState, 0
	isEligible := func(id wire.MemberID) bool { return isPresent(s, id) && h[id] != nil && id != status.Host }
	for id := range h {
		if isEligible(id) && s.Settings.OnHostLoss == wire.LossMigrate {
			eligibleCount++
		}
	}
	return len(status.Standbys) == min(eligibleCount, maxStandbys) &&
		!slices.ContainsFunc(status.Standbys, func(id wire.MemberID) bool { return !isEligible(id) }) &&
		(!isEligible(status.Handover) || status.Standbys[0] == status.Handover)
}

// ChooseStandbys returns the standbys for s in order of succession, or nil if it does not migrate.
func (h HealthReports) ChooseStandbys(s *lobby.State) []wire.MemberID {
	if s.Settings.OnHostLoss != wire.LossMigrate {
		return nil
	}
	ranked := slices.DeleteFunc(h.rankCandidates(s, s.HostState.Standbys...), func(id wire.MemberID) bool { return id == s.HostState.Host })
	if i := slices.Index(ranked, s.HostState.Handover); i > 0 {
		ranked = slices.Insert(slices.Delete(ranked, i, i+1), 0, s.HostState.Handover)
	}
	return ranked[:min(len(ranked), maxStandbys)]
}

// minUsableSnapshot returns the oldest snapshot from which every member can retransmit its later messages.
func (h HealthReports) minUsableSnapshot() (snapshot wire.SessionTime) {
	for _, report := range h {
		snapshot = max(snapshot, report.MinUsableSnapshot)
	}
	return snapshot
}

// ChooseSuccessor returns the next host of s among candidates, or among all connected members if that
// is nil: the first in order of succession that holds a usable snapshot. It returns zero if there is no candidate.
func (h HealthReports) ChooseSuccessor(s *lobby.State, candidates []wire.MemberID) wire.MemberID {
	minUsable, newest := h.minUsableSnapshot(), wire.SessionTime(0)
	succession := slices.Concat(s.HostState.Standbys, h.rankCandidates(s), slices.Sorted(maps.Keys(h)))
	succession = slices.DeleteFunc(succession, func(id wire.MemberID) bool {
		return id == s.HostState.Host || h[id] == nil || s.Member(id) == nil || candidates != nil && !slices.Contains(candidates, id)
	})
	for _, id := range succession {
		newest = max(newest, h[id].HeldSnapshot)
	}
	for _, id := range succession {
		if h[id].HeldSnapshot >= min(cmp.Or(minUsable, 1), newest) {
			return id
		}
	}
	return 0
}
