package election

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A confirmation round lasts confirmationTime plus one RTT, which allows two retransmissions of the request.
	confirmationTime = 250 * time.Millisecond
	// maxRTT bounds the RTT that is added to confirmationTime.
	maxRTT = time.Second
	// standbyTimeout is the extra wait for a standby if no member that has responded holds the game's state.
	standbyTimeout = 2 * time.Second
	// cooldown is the delay before the same suspicion is examined again.
	cooldown = 2 * time.Second
	// A server that is behind polls slowPollCount times, cooldown apart, before it decides. A stall delays one poll at most.
	slowPollCount = 3
)

// A FailureDetector declares the host or other members of one session lost. One member's suspicion
// is never enough: it starts a confirmation round, in which every member is asked for a health report.
type FailureDetector struct {
	// roundStart and roundEnd bound the current confirmation round. roundStart is zero if there is none.
	roundStart, roundEnd time.Time
	// cooldownEnd is the earliest start of the next round.
	cooldownEnd time.Time
	// slowRound is the confirmation round of [FailureDetector.EvaluateWhileBehind].
	slowRound slowRound
	// GracePeriodEnd is the time before which no round starts, because members may still be reconnecting to the server.
	GracePeriodEnd time.Time
}

// A slowRound is a confirmation round of several polls. Its zero value is a round that has not started.
type slowRound struct {
	start, nextPollAt time.Time
	pollCount         int
}

// A Decision is the result of [FailureDetector.Evaluate].
type Decision struct {
	// RequestReports tells the server to ask every connected member for a health report.
	RequestReports bool
	// LostMembers have responded to neither the host nor the server.
	LostMembers []wire.MemberID
	// HostLost declares the host lost. Successor is then the next host, or zero if there is no candidate.
	HostLost  bool
	Successor wire.MemberID
}

// RecordSuspicion shortens the cooldown, because a member has reported a new unresponsive peer at now.
func (d *FailureDetector) RecordSuspicion(now time.Time) {
	if soon := now.Add(confirmationTime); d.cooldownEnd.After(soon) {
		d.cooldownEnd = soon
	}
}

// EvaluateWhileBehind is [FailureDetector.Evaluate] for a server that delays or drops packets, which anyone can cause
// by a flood. Suspicions may then be stale or due to the server's relay, so it declares a member lost only if
// that has responded to none of several polls while the members that suspect it have.
func (d *FailureDetector) EvaluateWhileBehind(now time.Time, s *lobby.State, reports HealthReports) (decision Decision, next time.Time) {
	d.roundStart = time.Time{} // the server may have missed that round's responses
	round := &d.slowRound
	suspectingHost, suspectedByHost := reports.findSuspicions(s)
	if len(suspectingHost)+len(suspectedByHost) == 0 {
		*round = slowRound{}
		return decision, time.Time{}
	}
	if earliest := timer.Latest(d.GracePeriodEnd, round.nextPollAt); now.Before(earliest) {
		return decision, earliest
	}
	if round.pollCount < slowPollCount {
		*round = slowRound{start: timer.Earliest(round.start, now), nextPollAt: now.Add(cooldown), pollCount: round.pollCount + 1}
		return Decision{RequestReports: true}, round.nextPollAt
	}
	responders, hasHostResponded := reports.findResponders(s, round.start)
	lastResponders, isHostResponding := reports.findResponders(s, round.nextPollAt.Add(-cooldown))
	if !hasHostResponded && 2*countCommon(suspectingHost, lastResponders) > len(responders) {
		return d.declareHostLost(reports.ChooseSuccessor(s, responders)), time.Time{}
	}
	if isHostResponding {
		decision.LostMembers = removeCommon(suspectedByHost, responders)
	}
	*round = slowRound{nextPollAt: now.Add(cooldown)}
	return decision, round.nextPollAt
}

// Evaluate decides from reports who in session s is lost. next is when to call
// it again if no report changes, or the zero time.
func (d *FailureDetector) Evaluate(now time.Time, s *lobby.State, reports HealthReports) (decision Decision, next time.Time) {
	host := s.HostState.Host
	suspectingHost, suspectedByHost := reports.findSuspicions(s)
	if len(suspectingHost)+len(suspectedByHost) == 0 {
		d.roundStart, d.slowRound = time.Time{}, slowRound{}
		return decision, time.Time{}
	}
	if d.roundStart.IsZero() {
		if earliest := timer.Latest(d.GracePeriodEnd, d.cooldownEnd); now.Before(earliest) {
			return decision, earliest
		}
		decision.RequestReports = true
		d.roundStart, d.roundEnd = now, now.Add(confirmationTime+reports.longestRTT(append(suspectedByHost, host)))
		d.cooldownEnd = now.Add(confirmationTime) // or withdrawing and repeating a suspicion would poll everyone continuously
	}

	voterCount := 0
	for id := range reports {
		if id != host && isPresent(s, id) {
			voterCount++
		}
	}
	hasMajority := len(suspectingHost) >= 2 && 2*len(suspectingHost) > voterCount
	if now.Before(d.roundEnd) {
		// The round can end early if the first standby is known to be alive and up to date.
		if hasMajority && len(s.HostState.Standbys) > 0 && reports.ChooseSuccessor(s, suspectingHost) == s.HostState.Standbys[0] {
			return d.declareHostLost(s.HostState.Standbys[0]), time.Time{}
		}
		return decision, d.roundEnd
	}

	responders, hasHostResponded := reports.findResponders(s, d.roundStart)
	confirmedCount := countCommon(suspectingHost, responders)
	if hasMajority && s.Settings.OnHostLoss == wire.LossMigrate || !hasHostResponded && 2*confirmedCount > len(responders) {
		successor := reports.ChooseSuccessor(s, responders)
		if deadline := d.roundEnd.Add(standbyTimeout); now.Before(deadline) && reports.shouldAwaitStandby(s, successor, responders) {
			return decision, deadline
		}
		return d.declareHostLost(successor), time.Time{}
	}
	if hasHostResponded {
		decision.LostMembers = removeCommon(suspectedByHost, responders)
	}
	d.roundStart, d.cooldownEnd = time.Time{}, now.Add(cooldown)
	return decision, d.cooldownEnd
}

// declareHostLost resets d for the next epoch, and returns the decision that successor replaces the host.
func (d *FailureDetector) declareHostLost(successor wire.MemberID) Decision {
	*d = FailureDetector{}
	return Decision{HostLost: true, Successor: successor}
}

// findSuspicions returns the members that report the host as unresponsive, and those that
// the host reports. It ignores reports from other epochs, and suspects that are already away.
func (h HealthReports) findSuspicions(s *lobby.State) (suspectingHost, suspectedByHost []wire.MemberID) {
	host := s.HostState.Host
	for id, report := range h {
		switch {
		case report.Epoch != s.HostState.Epoch:
		case id == host:
			suspectedByHost = slices.DeleteFunc(slices.Clone(report.Unresponsive), func(id wire.MemberID) bool { return !isPresent(s, id) })
		case slices.Contains(report.Unresponsive, host) && isPresent(s, host):
			suspectingHost = append(suspectingHost, id)
		}
	}
	return suspectingHost, suspectedByHost
}

// findResponders returns the members other than the host whose report arrived at or after since, and whether the host's did.
func (h HealthReports) findResponders(s *lobby.State, since time.Time) (responders []wire.MemberID, hasHostResponded bool) {
	for id, report := range h {
		switch {
		case report.ReceivedAt.Before(since):
		case id == s.HostState.Host:
			hasHostResponded = true
		default:
			responders = append(responders, id)
		}
	}
	return responders, hasHostResponded
}

// removeCommon returns a copy of ids without the elements of others.
func removeCommon(ids, others []wire.MemberID) []wire.MemberID {
	return slices.DeleteFunc(slices.Clone(ids), func(id wire.MemberID) bool { return slices.Contains(others, id) })
}

// countCommon returns how many elements of ids are in others.
func countCommon(ids, others []wire.MemberID) int { return len(ids) - len(removeCommon(ids, others)) }

// isPresent reports whether id is a member of s that is not away.
func isPresent(s *lobby.State, id wire.MemberID) bool {
	m := s.Member(id)
	return m != nil && m.AwaySince == 0
}

// longestRTT returns the longest RTT to the server among ids, at most maxRTT.
func (h HealthReports) longestRTT(ids []wire.MemberID) (longest time.Duration) {
	for _, id := range ids {
		if report := h[id]; report != nil {
			longest = max(longest, min(report.RTT, maxRTT))
		}
	}
	return longest
}

// shouldAwaitStandby reports whether successor lacks messages that a standby outside responders may hold.
func (h HealthReports) shouldAwaitStandby(s *lobby.State, successor wire.MemberID, responders []wire.MemberID) bool {
	return h[successor] != nil && h[successor].HeldSnapshot < h.minUsableSnapshot() &&
		slices.ContainsFunc(s.HostState.Standbys, func(id wire.MemberID) bool { return h[id] != nil && !slices.Contains(responders, id) })
}
