package lobbies

import (
	"cmp"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The update that announces a new member waits for that member's RTT plus joinUpdateMargin, at most
// maxJoinUpdateDelay. It then shares a packet with the member's PeerInfo, and with other joins.
const joinUpdateMargin, maxJoinUpdateDelay = 20 * time.Millisecond, 150 * time.Millisecond

// CheckAdmission refuses c and its party if they may not join l with password,
// a plain hash. keys has the key of c, then those of its party.
func (t *Table) CheckAdmission(l *Instance, c Client, keys []wire.Key, password wire.Password) wire.Status {
	if m := l.State().MemberByKey(keys[0]); m != nil && l.Binding(m.ID) != nil && l.Binding(m.ID).Client == c {
		return wire.Status{Code: wire.StatusNotAllowed, Detail: "this client is in the session already"}
	}
	return l.state.CheckSubjectAdmission(c.Subject(), keys, t.keys.SealPasswordLike(l.state.Settings.Password, password))
}

// AcceptsMatch reports whether a quick match may put keys, the first of which has subject, in l.
func (l *Instance) AcceptsMatch(subject string, keys []wire.Key) bool {
	if m := l.State().MemberByKey(keys[0]); m != nil && l.Binding(m.ID) != nil && m.AwaySince == 0 {
		return false // such as the party's own lobby
	}
	return l.state.CheckSubjectAdmission(subject, keys, wire.Password{}) == lobby.Allowed
}

// Join makes c a member of l, reserves slots for its party, and returns its member ID.
// keys is as for [Table.CheckAdmission], which must have allowed them unless l is new.
func (t *Table) Join(now time.Time, l *Instance, c Client, request *wire.JoinSessionRequest, keys []wire.Key) wire.MemberID {
	state, revision := l.State(), l.nextRevision(now)
	existing := cmp.Or(state.MemberBySubject(c.Subject()), state.MemberByKey(keys[0]))
	isNew := existing == nil || existing.Incarnation == 0
	id := state.AddMemberWithSubject(revision.Time(), c.Subject(), keys, request.Profile)
	if isNew {
		l.addPendingJoin(id, request.Party)
	}
	if previous := l.Binding(id); previous != nil {
		t.terminateBinding(now, previous, wire.Status{Code: wire.StatusReplaced})
	}
	l.bindMember(c, request.Handle, id, request.Hidden)
	l.health[id].Reachability = request.Reachability
	if request.Match != nil && state.HostState.Host == id {
		l.health[id].LandmarkRTTs = request.Match.RTTs.Truncate(wire.MaxListedLandmarks)
	}
	if state.HostState.Host == id {
		// A host that has restarted has lost the game's state, which a standby still has.
		if state.Settings.OnHostLoss == wire.LossMigrate {
			l.failOver(revision, 0, "")
		}
		state.StartEpoch(revision.Time(), state.HostState.Host)
	}
	deadline := now
	if isNew {
		deadline = now.Add(min(c.RTT()+joinUpdateMargin, maxJoinUpdateDelay))
	}
	t.commitChangesBy(now, deadline, l)
	return id
}

// A pendingJoin is a new member whose client has sent no request since it was admitted.
// That client may have cancelled the join, so no slot is held for it once it disconnects.
type pendingJoin struct {
	member wire.MemberID
	// party has the keys for which the join reserved slots.
	party []wire.Key
}

// addPendingJoin records the join of member id with party, and drops the records of removed members.
func (l *Instance) addPendingJoin(id wire.MemberID, party []wire.Key) {
	l.pendingJoins = slices.DeleteFunc(l.pendingJoins, func(join pendingJoin) bool {
		return join.member == id || l.state.Member(join.member) == nil
	})
	l.pendingJoins = append(l.pendingJoins, pendingJoin{id, party})
}

// confirmJoin removes the pending join of member id, and returns it if there was one.
func (l *Instance) confirmJoin(id wire.MemberID) (pendingJoin, bool) {
	index := slices.IndexFunc(l.pendingJoins, func(join pendingJoin) bool { return join.member == id })
	if index < 0 {
		return pendingJoin{}, false
	}
	join := l.pendingJoins[index]
	l.pendingJoins = slices.Delete(l.pendingJoins, index, index+1)
	return join, true
}

// cancelJoin removes member id and its party's unused reservations, if its join is pending.
func (l *Instance) cancelJoin(id wire.MemberID) {
	join, isPending := l.confirmJoin(id)
	if !isPending {
		return
	}
	left := wire.Status{Code: wire.StatusLeft}
	if l.state.Member(id) != nil { // removing it twice would delete its right to return to the round
		l.state.Remove(id, left)
	}
	for _, key := range join.party {
		if m := l.state.MemberByKey(key); m != nil && m.Incarnation == 0 {
			l.state.Remove(m.ID, left)
		}
	}
}
