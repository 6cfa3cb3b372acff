package lobbies

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/election"
)

// rerankDelay is how long reports and joins accumulate before the standbys are chosen again. It is
// shortened by up to rerankGranularity, so that lobbies share the timer's wake-ups.
const rerankDelay, rerankGranularity = time.Second, 20 * time.Millisecond

// HandleReport records the health report of c, which also shows that its member is present.
func (t *Table) HandleReport(now time.Time, c Client, report *wire.HealthReport) {
	b := c.Bindings().Get(report.Handle)
	if b == nil || max(len(report.Unresponsive), len(report.RTTMillis)) > lobby.MaxMembers+1 {
		return
	}
	l := b.Lobby
	l.activate()
	previous, isHost := l.health[b.Member].HealthReport, b.Member == l.state.HostState.Host
	l.confirmJoin(b.Member)
	report.LandmarkRTTs = report.LandmarkRTTs.Truncate(wire.MaxListedLandmarks)
	if t.env.UnderMemoryPressure() {
		trimReport(report, isHost)
	}
	*l.health[b.Member] = election.HealthReport{HealthReport: *report, RTT: c.RTT(), ReceivedAt: now}
	if slices.ContainsFunc(report.Unresponsive, func(id wire.MemberID) bool { return !slices.Contains(previous.Unresponsive, id) }) {
		l.detector.RecordSuspicion(now)
	}
	member := l.state.Member(b.Member)
	changesEntry := isHost && (report.Reachability != previous.Reachability || !slices.Equal(report.LandmarkRTTs, previous.LandmarkRTTs))
	isUrgent := changesEntry || member.AwaySince != 0 || len(previous.Unresponsive) > 0 || l.hasSuspicion()
	member.AwaySince = 0
	l.rerankAt = timer.Earliest(l.rerankAt, timer.RoundDown(now.Add(rerankDelay), rerankGranularity))
	t.reranks.ScheduleAt(&l.rerankTimer, l.rerankAt)
	// Reports arrive in bursts, so they share one commit. A routine report affects only the ranking.
	isWithinLimit := t.allowRequest(now, b)
	switch {
	case isUrgent && isWithinLimit:
		t.deadlines.ScheduleAt(&l.timer, now)
	case isUrgent:
		t.deadlines.ScheduleAt(&l.timer, l.rerankAt)
	}
}

// trimReport reduces report to what failure detection needs.
func trimReport(report *wire.HealthReport, isFromHost bool) {
	report.RTTMillis = nil
	if !isFromHost && len(report.Unresponsive) > 1 {
		report.Unresponsive = []wire.MemberID{report.Unresponsive[0]}
	}
}

// hasSuspicion reports whether any member's latest report names an unresponsive peer.
func (l *Instance) hasSuspicion() bool {
	for _, report := range l.health {
		if len(report.Unresponsive) > 0 {
			return true
		}
	}
	return false
}

// detectFailures runs the failure detector of l and applies its decision in revision: it marks lost
// members away and replaces a host that is declared lost. It returns when to run again, or the zero time.
func (t *Table) detectFailures(now time.Time, l *Instance, revision wire.Revision) time.Time {
	if l.restoredAt != 0 {
		l.detector.GracePeriodEnd = timer.Latest(l.detector.GracePeriodEnd, t.env.RecoveryDeadline())
	}
	decision, next := l.evaluateHealth(now, t.env.BehindUntil(now))
	if decision.RequestReports {
		for _, b := range l.bindings {
			t.env.Notify(now, b.Client, wire.ServerMessage{ReportRequest: b.Handle})
		}
	}
	for _, id := range decision.LostMembers {
		l.state.SetAway(revision.Time(), id)
		l.cancelJoin(id)
	}
	if decision.HostLost {
		l.state.SetAway(revision.Time(), l.state.HostState.Host)
		l.cancelJoin(l.state.HostState.Host)
		if l.state.Settings.OnHostLoss != wire.LossWait {
			l.failOver(revision, decision.Successor, "the host was lost")
		}
	}
	return next
}

// evaluateHealth returns the failure detector's decision at now, on a server that is behind until behindUntil, and when to ask again.
func (l *Instance) evaluateHealth(now, behindUntil time.Time) (election.Decision, time.Time) {
	if !now.Before(behindUntil) || !l.hasSuspicion() {
		return l.detector.Evaluate(now, l.state, l.health)
	}
	decision, next := l.detector.EvaluateWhileBehind(now, l.state, l.health)
	return decision, timer.Earliest(next, behindUntil)
}

// failOver replaces the host in revision with successor, or with the best candidate if successor
// is not a connected member. A session that does not migrate ends with endDetail instead.
func (l *Instance) failOver(revision wire.Revision, successor wire.MemberID, endDetail string) {
	state := l.state
	if state.Settings.OnHostLoss != wire.LossMigrate {
		state.Ended = wire.Status{Code: wire.StatusEnded, Detail: endDetail}
		return
	}
	if l.Binding(successor) == nil || state.Member(successor) == nil || successor == state.HostState.Host {
		successor = l.health.ChooseSuccessor(state, nil)
	}
	if successor != 0 {
		state.StartEpoch(revision.Time(), successor)
		state.Member(successor).AwaySince = 0
	}
}

// rerankStandbys chooses the standbys of l, whose rerankAt is due, and commits only if they change.
func (t *Table) rerankStandbys(now time.Time, l *Instance) {
	if !l.isAwaitingReconnects(now) && slices.Equal(l.health.ChooseStandbys(l.state), l.state.HostState.Standbys) {
		l.rerankAt = time.Time{}
		return
	}
	t.commitChanges(now, l)
}

// updateStandbys chooses the standbys again if that is due or one is unavailable.
func (l *Instance) updateStandbys(now time.Time) {
	if l.isAwaitingReconnects(now) {
		l.rerankAt = l.detector.GracePeriodEnd
	} else if timer.IsDue(now, l.rerankAt) || !l.health.AreStandbysValid(l.state) {
		l.state.HostState.Standbys, l.rerankAt = l.health.ChooseStandbys(l.state), time.Time{}
	}
}

// isAwaitingReconnects reports whether l was restored and only waits for members to reconnect
// to the server. It keeps its standbys meanwhile, so its members keep their peer links.
func (l *Instance) isAwaitingReconnects(now time.Time) bool {
	hostState := &l.state.HostState
	return now.Before(l.detector.GracePeriodEnd) && len(l.bindings) < len(l.state.Members) &&
		hostState.Epoch.Revision() < l.restoredAt && hostState.Handover == 0 && len(hostState.Standbys) > 0 &&
		!slices.ContainsFunc(hostState.Standbys, func(id wire.MemberID) bool { return l.state.Member(id) == nil })
}
