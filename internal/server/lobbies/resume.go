package lobbies

import (
	"math"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// RecoveryPeriod is how long clients get to reconnect after a restart. It exceeds their longest retry interval.
const RecoveryPeriod = 6 * time.Second

var endedWhileAway = wire.Status{Code: wire.StatusEnded, Detail: "it ended while this member was away"}

// CodeStatus is what the directory says of the code in a resume request.
type CodeStatus struct {
	// IsTaken is set if the code has an entry, and IsOrphan if that is the
	// requested session's own, on a node that has died.
	IsTaken, IsOrphan bool
	// MinRevision is the oldest restorable revision of an orphan.
	MinRevision wire.Revision
	// IsDirectoryFull is set if this node may take no more codes.
	IsDirectoryFull bool
}

// A ResumePlan is a validated resume request.
type ResumePlan struct {
	// instance is nil if the lobby must be restored.
	instance *Instance
	// memberCopy is nil if the request adds nothing to instance.
	memberCopy *lobby.State
	// isCopyOlder is set if only the moderation log of memberCopy is to be merged.
	isCopyOlder bool
	minRevision wire.Revision
}

// EntryToReserve reports whether the plan restores a lobby. If so, the caller
// must reserve the code with the returned entry before [Table.Resume].
func (p ResumePlan) EntryToReserve() (store.Entry, bool) {
	if p.instance != nil {
		return store.Entry{}, false
	}
	return store.Entry{Game: p.memberCopy.Origin.Game, Session: p.memberCopy.Origin.ID, MinRestorableRevision: p.minRevision}, true
}

// PlanResume validates request, whose code has codeStatus, and changes nothing. It asks for the
// member's copy if that is newer than the server's, as after a restart.
func (t *Table) PlanResume(now time.Time, request *wire.ResumeSessionRequest, codeStatus CodeStatus) (ResumePlan, wire.Status) {
	l, closed := t.instances[request.Code], t.tombstones.findTombstone(request.Session)
	if l != nil && l.State().Origin.ID != request.Session {
		l = nil
	}
	if codeStatus.IsOrphan { // its entry serves as a tombstone
		closed = tombstone{max(closed.minRevision, codeStatus.MinRevision), now.Add(store.OrphanTTL)}
	}
	isStale := l == nil && request.Revision < closed.minRevision
	switch {
	case closed.minRevision == neverRestorable:
		return ResumePlan{}, endedWhileAway
	case isStale && !now.Before(closed.waitUntil):
		return ResumePlan{}, wire.Status{Code: wire.StatusExpired}
	case l != nil && l.includesCopy(request):
		return t.planOlderCopy(now, l, request)
	case isStale, l == nil && codeStatus.IsDirectoryFull:
		return ResumePlan{}, wire.Status{Code: wire.StatusRestoring} // another member may have a newer copy
	case request.Records == nil:
		return ResumePlan{}, wire.Status{Code: wire.StatusRecordsRequired}
	}
	state := t.verifyCopy(now, request)
	if state == nil {
		return ResumePlan{}, wire.Status{Code: wire.StatusEnded, Detail: "the server has lost it, and does not accept this member's copy"}
	}
	// The ticket is checked first, or resuming would test codes without a rate limit.
	if l == nil && (codeStatus.IsTaken && !codeStatus.IsOrphan || state.HostState.LastMemberID > math.MaxInt32) {
		return ResumePlan{}, endedWhileAway
	}
	return ResumePlan{instance: l, memberCopy: state, minRevision: closed.minRevision}, lobby.Allowed
}

// planOlderCopy plans a request whose copy does not supersede l, but may come from
// another branch of the session. It asks for the copy if their moderation logs differ.
func (t *Table) planOlderCopy(now time.Time, l *Instance, request *wire.ResumeSessionRequest) (ResumePlan, wire.Status) {
	isSameLog := request.ModerationDigest == l.state.Moderation.Digest()
	if request.ModerationDigest == [8]byte{} { // the field is optional
		isSameLog = request.ModerationRevision == l.state.HostState.ModerationRevision
	}
	switch {
	case request.ModerationRevision == 0 || isSameLog:
		return ResumePlan{instance: l}, lobby.Allowed
	case request.Records == nil:
		return ResumePlan{}, wire.Status{Code: wire.StatusRecordsRequired}
	}
	return ResumePlan{instance: l, memberCopy: t.verifyCopy(now, request), isCopyOlder: true}, lobby.Allowed
}

// Resume executes plan, which [Table.PlanResume] returned for request with no
// change to the table since, and binds c to its member or refuses it.
func (t *Table) Resume(now time.Time, c Client, request *wire.ResumeSessionRequest, plan ResumePlan) wire.Status {
	l := t.applyCopy(now, plan, request.Revision)
	defer t.commitChanges(now, l)
	m := l.state.MemberByKey(c.Key())
	isReadmitted := m == nil && request.Profile != nil
	if isReadmitted {
		m = l.state.Readmit(c.Key(), c.Subject(), request.Incarnation, *request.Profile)
	}
	switch {
	case m == nil:
		return wire.Status{Code: wire.StatusExpired}
	case m.Incarnation != request.Incarnation:
		return wire.Status{Code: wire.StatusReplaced}
	}
	if previous := l.Binding(m.ID); previous != nil {
		t.unbindMember(previous)
	}
	m.AwaySince = 0
	l.confirmJoin(m.ID)
	b := l.bindMember(c, request.Handle, m.ID, request.Hidden)
	b.isReadmitted, b.lastRepeatedCommand = isReadmitted, l.state.Commands[m.ID].LastNumber
	b.resumedRevision = request.Revision
	return lobby.Allowed
}

// Refresh sends the client of b all records again with a new ticket, subject to its rate limit.
func (t *Table) Refresh(now time.Time, b *Binding) {
	b.hasRecords = false
	if t.allowRequest(now, b) {
		t.commitChanges(now, b.Lobby)
	}
}
