package lobbies

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// commitChanges applies the consequences of a change to l or of the time now, sends
// the new revision to the members, and schedules the next call. It closes l if no binding remains.
func (t *Table) commitChanges(now time.Time, l *Instance) { t.commitChangesBy(now, now, l) }

// commitChangesBy is commitChanges for a change that members other than the host may learn as late as deadline.
func (t *Table) commitChangesBy(now, deadline time.Time, l *Instance) {
	state, revision := l.State(), l.nextRevision(now)
	previousEpoch := state.HostState.Epoch
	detectorDeadline := t.detectFailures(now, l, revision)
	stateDeadline := state.Advance(revision.Time(), func() wire.MemberID { return l.health.FindBetterHost(state) })
	if state.Member(state.HostState.Host) == nil {
		l.failOver(revision, 0, "the host left")
	}
	state.ReplaceDepartedOwner(revision.Time())
	for _, b := range slices.Backward(l.bindings) {
		reason, hasLeft := state.Left[b.Member]
		if !hasLeft {
			reason = state.Ended
		}
		if reason != lobby.Allowed {
			t.terminateBinding(now, b, reason)
		}
	}
	if len(l.bindings) == 0 {
		t.closeInstance(now, l)
		return
	}
	l.updateStandbys(now)
	result, ballotDeadline := l.ballot.Count(revision.Time(), state)
	if result != nil {
		state.Round.Result, state.Round.ResultRound = t.keys.SignResult(now, *result), result.Round
	}
	if state.HostState.Epoch != previousEpoch || state.Round.Phase != wire.InLobby {
		deadline = now
	}
	t.publishRevision(now, deadline, l, revision)
	t.deadlines.ScheduleAt(&l.timer, timer.Earliest(detectorDeadline, l.wallTime(stateDeadline), l.wallTime(ballotDeadline)))
	t.reranks.Remove(&l.rerankTimer) // ScheduleAt never postpones an entry
	t.reranks.ScheduleAt(&l.rerankTimer, l.rerankAt)
}

// ticketSubject is what a lobby's ticket authenticates. Its CBOR keys are input to the MAC, so they must never change.
type ticketSubject struct {
	Revision wire.Revision `cbor:"Stamp"`
	Records  wire.Records  `cbor:"Records"`
}

// publishRevision moves l to revision if its state has changed, and sends each client the records that it lacks.
// deadline is as for commitChangesBy.
func (t *Table) publishRevision(now, deadline time.Time, l *Instance, revision wire.Revision) {
	state, change := l.state, l.state.UpdateRecords(l.records, &t.encoder)
	if len(change) > 0 {
		l.revision = revision
		t.countMigration(l)
	}
	l.removals.recordRemovals(l.revision, state.Left)
	t.env.PublishEntry(state.Origin.Code, l.directoryEntry(t.LandmarkID))
	// Most clients use the same handle, so they share one encoding of update.
	update := wire.SessionUpdate{Revision: l.revision, Records: change, Removed: state.Left, Playing: state.Round.Phase != wire.InLobby}
	var encoded []byte
	for _, b := range l.bindings {
		if b.hasRecords && len(change) == 0 {
			continue
		}
		if update.Ticket == nil {
			update.Ticket = t.keys.IssueTicket(now, state.Origin.Code, ticketSubject{l.revision, l.records})
			update.ClockCheckSeconds = t.env.ClockCheckSeconds()
		}
		if !b.hasRecords {
			t.sendAllRecords(now, b, update)
			continue
		}
		if encoded == nil || update.Handle != b.Handle {
			update.Handle = b.Handle
			encoded = t.encoder.Encode(&wire.ServerMessage{SessionUpdate: &update})
		}
		sendBy := deadline
		if b.Member == state.HostState.Host {
			sendBy = now
		}
		t.env.NotifyBy(now, sendBy, b.Client, encoded)
	}
	state.Left = nil
}

// sendAllRecords sends the client of b update, with the complete state in place of the changed records.
func (t *Table) sendAllRecords(now time.Time, b *Binding, update wire.SessionUpdate) {
	update.Handle, update.OwnID, update.Records, update.IsReadmitted = b.Handle, b.Member, b.Lobby.records, b.isReadmitted
	if b.resumedRevision != 0 {
		update.Removed = b.Lobby.removals.findReasonsAfter(b.resumedRevision)
	}
	b.hasRecords, b.isReadmitted, b.resumedRevision = true, false, 0
	t.env.Notify(now, b.Client, wire.ServerMessage{SessionUpdate: &update})
}

// countMigration calls Env.OnMigration if the host of l differs from that of the previous revision.
func (t *Table) countMigration(l *Instance) {
	previous := l.publishedHost
	l.publishedHost = l.state.HostState.Host
	switch {
	case previous == 0 || previous == l.publishedHost:
	case l.state.Member(previous) == nil:
		t.env.OnMigration(HostLeft)
	case l.state.Member(previous).AwaySince != 0:
		t.env.OnMigration(HostLost)
	default:
		t.env.OnMigration(HandedOver)
	}
}

// closeInstance replaces l with a tombstone. If l has not ended and has members,
// they may restore it, but not from before its last epoch change or expulsion.
func (t *Table) closeInstance(now time.Time, l *Instance) {
	state, minRevision := l.state, l.minRestorableRevision()
	if state.Ended != lobby.Allowed || len(state.Members) == 0 {
		minRevision = neverRestorable
	}
	slotHold := state.Settings.SlotHold.Duration()
	t.AddTombstone(state.Origin.ID, minRevision, now.Add(RecoveryPeriod+slotHold))
	t.env.ReleaseCode(state.Origin.Code, store.Entry{Session: state.Origin.ID, MinRestorableRevision: minRevision})
	t.removeInstance(l)
}
