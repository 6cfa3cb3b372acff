package lobbies

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A restored lobby skips the member IDs that revisions after its copy may have assigned,
// and then a random number more, since the same copy may have been restored before.
const minSkippedIDs, maxExtraSkippedIDs = 1000, 100_000

// verifyCopy decodes the member's copy in request. It returns nil unless the
// ticket authenticates the copy and the request's other fields agree with it.
func (t *Table) verifyCopy(now time.Time, request *wire.ResumeSessionRequest) *lobby.State {
	state := &lobby.State{}
	code, isValid := t.keys.VerifyTicket(now, request.Ticket, ticketSubject{request.Revision, request.Records})
	if !isValid || state.ApplyRecords(request.Records) != nil || code != request.Code || state.Origin.ID != request.Session ||
		state.HostState.ModerationRevision != request.ModerationRevision || state.HostState.Epoch != request.Epoch {
		return nil
	}
	state.Settings.Password = t.keys.UpgradePassword(state.Settings.Password)
	return state
}

// applyCopy restores, replaces or merges the lobby of plan from the member's copy, which has revision, and returns it.
func (t *Table) applyCopy(now time.Time, plan ResumePlan, revision wire.Revision) *Instance {
	l, state := plan.instance, plan.memberCopy
	switch {
	case state == nil:
		return l
	case plan.isCopyOlder:
		l.state.MergeModeration(l.nextRevision(now).Time(), state, func(wire.ModerationEntry) bool { return false })
		return l
	case l == nil:
		state.HostState.LastMemberID += minSkippedIDs + rand.N[wire.MemberID](maxExtraSkippedIDs)
		l = t.addInstance(state)
		l.detector.GracePeriodEnd = now.Add(RecoveryPeriod)
		l.restoredAt = max(wire.Revision(l.sessionTime(now)), revision+1)
	}
	previous := l.state
	l.replaceState(now, state, revision)
	t.revalidateBindings(now, l, previous)
	t.removeBannedMembers(now, l)
	return l
}

// isMissedRevision reports whether revision lies between the copy that l was restored from and its restoration.
func (l *Instance) isMissedRevision(revision wire.Revision) bool {
	return l.restoredFrom < revision && revision < l.restoredAt
}

// includesCopy reports whether l has everything in the copy that request describes. A node that
// was presumed dead may have started epochs and expelled members after this one restored the lobby.
func (l *Instance) includesCopy(request *wire.ResumeSessionRequest) bool {
	hostState := &l.state.HostState
	return request.Revision <= l.revision && !l.isMissedRevision(request.Revision) &&
		request.ModerationRevision <= hostState.ModerationRevision && request.Epoch <= hostState.Epoch
}

// replaceState makes state, a copy with revision, the state of l. It merges the
// moderation of the previous state, which may have continued from an older copy.
func (l *Instance) replaceState(now time.Time, state *lobby.State, revision wire.Revision) {
	previous := l.state
	hasMissedChange, hasMissedEpoch := l.isMissedRevision(state.MinRestorableRevision()), l.isMissedRevision(state.HostState.Epoch.Revision())
	hasMissedOwner := l.isMissedRevision(state.HostState.OwnerRevision)
	l.state = state
	l.restoredFrom = max(l.restoredFrom, revision)
	l.revision = max(l.revision, revision, l.restoredAt-1)
	clear(l.records) // so that the next commit makes a revision
	if previous.HostState.ModerationRevision > state.HostState.ModerationRevision && !hasMissedChange {
		state.MergeUnloggedBans(previous)
	}
	// A member must gain no authority by restoring the lobby from an outdated copy.
	state.MergeModeration(l.nextRevision(now).Time(), previous, func(entry wire.ModerationEntry) bool {
		hasLeft := hasMissedChange && state.Member(entry.Author) == nil
		if entry.Epoch == 0 {
			return hasLeft || hasMissedOwner && state.HostState.OwnerRevision.Time() < entry.At && entry.Author != state.Owner()
		}
		wasReplaced := hasMissedEpoch && entry.Epoch < state.HostState.Epoch && state.HostState.Epoch.Time() < entry.At && entry.Author != state.HostState.Host
		return hasLeft || wasReplaced
	})
	// These never decrease: IDs are not reused, members reject an earlier
	// epoch, and a copy of the previous state must not count as newer.
	state.HostState.LastMemberID = max(state.HostState.LastMemberID, previous.HostState.LastMemberID)
	state.HostState.ModerationRevision = max(state.HostState.ModerationRevision, previous.HostState.ModerationRevision)
	if previous.HostState.Epoch > state.HostState.Epoch {
		state.StartEpoch(l.nextRevision(now).Time(), state.HostState.Host)
	}
}

// revalidateBindings terminates each binding of l whose member differs from that
// in the previous state. The other clients get all records with the next commit, and
// may yet repeat commands that the new state includes.
func (t *Table) revalidateBindings(now time.Time, l *Instance, previous *lobby.State) {
	for _, b := range slices.Backward(l.bindings) {
		id := b.Member
		m := l.state.Member(id)
		if m == nil || m.Key != b.Client.Key() || m.Incarnation != previous.Member(id).Incarnation {
			t.terminateBinding(now, b, wire.Status{Code: wire.StatusExpired})
			continue
		}
		b.hasRecords = false
		b.lastRepeatedCommand = max(b.lastRepeatedCommand, l.state.Commands[id].LastNumber)
	}
}
