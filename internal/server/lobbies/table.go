// Package lobbies holds the lobbies that live on one server: it binds their
// members to clients, applies commands and health reports, replaces lost hosts,
// publishes revisions, and restores a lobby from a member's copy. Package lobby
// has the rules. It does no I/O and is not safe for concurrent use.
package lobbies

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/election"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A Client is a connection to the server that can be bound to members.
type Client interface {
	// Key returns the client's static public key.
	Key() wire.Key
	// Subject returns the subject of the client's token, or "".
	Subject() string
	// RTT returns the round-trip time between the server and the client.
	RTT() time.Duration
	// Bindings returns the client's set of bindings, which only a [Table] changes.
	Bindings() *Bindings
}

// Env is the server around a [Table]. Its methods must not call the table.
type Env interface {
	// Notify queues message for reliable delivery to c.
	Notify(now time.Time, c Client, message wire.ServerMessage)
	// NotifyBy is Notify for an encoded message, which may wait until deadline to share a packet with a
	// later one. encoded is valid only during the call.
	NotifyBy(now, deadline time.Time, c Client, encoded []byte)
	// OnUnbind is called when one binding of c has been removed.
	OnUnbind(c Client)
	// OnMigration is called when a lobby has a new host.
	OnMigration(reason MigrationReason)
	// PublishEntry sets the directory entry of code.
	PublishEntry(code wire.Code, entry store.Entry)
	// ReleaseCode removes code from the directory, and passes last to the other nodes.
	ReleaseCode(code wire.Code, last store.Entry)
	// CheckBan refuses key or subject if the operator has banned it.
	CheckBan(key wire.Key, subject string) wire.Status
	// RecoveryDeadline returns the time until which clients may still be reconnecting after a restart.
	RecoveryDeadline() time.Time
	// BehindUntil returns the time until which a client's silence may be the server's own delay or loss.
	BehindUntil(now time.Time) time.Time
	// ClockCheckSeconds returns the minimum interval between a member's checks of the session clock.
	ClockCheckSeconds() uint16
	// UnderMemoryPressure reports whether requests that would retain memory must be refused.
	UnderMemoryPressure() bool
}

// A MigrationReason is why a session has a new host.
type MigrationReason string

// The values of [MigrationReason].
const (
	HostLeft   MigrationReason = "host_left"
	HostLost   MigrationReason = "host_lost"
	HandedOver MigrationReason = "handed_over"
)

// A Table holds the lobbies of one server, and the tombstones of closed ones.
type Table struct {
	// LandmarkID is the server's own. It is set before the first lobby is created.
	LandmarkID wire.LandmarkID

	env  Env
	keys *serverkey.Keys
	// startedAt is the zero of the clock of the command rate limits.
	startedAt  time.Time
	instances  map[wire.Code]*Instance
	tombstones tombstoneSet
	// deadlines has the lobbies that need a commit, and reranks those that need one only if their standbys change.
	deadlines, reranks timer.Queue[*Instance]
	packer             idlePacker
	encoder            wire.Encoder
}

// NewTable returns an empty table that uses keys for tickets, passwords and results.
func NewTable(now time.Time, env Env, keys *serverkey.Keys) *Table {
	return &Table{env: env, keys: keys, startedAt: now, instances: map[wire.Code]*Instance{}, packer: idlePacker{now: now}}
}

// SetKeys replaces the table's keys. The passwords of open lobbies stay valid.
func (t *Table) SetKeys(keys *serverkey.Keys) {
	for _, l := range t.instances {
		if l.workingSet != nil || l.hasPassword {
			settings := &l.State().Settings
			settings.Password = keys.ResealPassword(t.keys, settings.Password)
		}
	}
	t.keys = keys
}

// Find returns the lobby with code, or nil.
func (t *Table) Find(code wire.Code) *Instance { return t.instances[code] }

// Codes iterates over the codes of all lobbies, in no order.
func (t *Table) Codes() iter.Seq[wire.Code] { return maps.Keys(t.instances) }

// Create adds a lobby with state, whose password is a plain hash. The caller must then call [Table.Join].
func (t *Table) Create(state *lobby.State) *Instance {
	state.Settings.Password = t.keys.SealPassword(state.Settings.Password)
	return t.addInstance(state)
}

func (t *Table) addInstance(state *lobby.State) *Instance {
	l := &Instance{packer: &t.packer, created: state.Origin.Created}
	t.packer.installWorkingSet(l, &workingSet{state: state, records: wire.Records{}, health: election.HealthReports{}})
	l.timer.Owner = l
	t.instances[state.Origin.Code] = l
	return l
}

func (t *Table) removeInstance(l *Instance) {
	t.deadlines.Remove(&l.timer)
	t.reranks.Remove(&l.rerankTimer)
	t.packer.checks.Remove(&l.idleCheck)
	delete(t.instances, l.state.Origin.Code)
}

// Advance commits every lobby whose deadline is not after now, and packs those that are idle.
func (t *Table) Advance(now time.Time) {
	t.packer.packIdleLobbies(now)
	for l, ok := t.deadlines.PopDue(now); ok; l, ok = t.deadlines.PopDue(now) {
		t.commitChanges(now, l)
	}
	for l, ok := t.reranks.PopDue(now); ok; l, ok = t.reranks.PopDue(now) {
		t.rerankStandbys(now, l)
	}
}

// Deadline returns when to call [Table.Advance] next, or the zero time.
func (t *Table) Deadline() time.Time {
	return timer.Earliest(t.deadlines.Deadline(), t.reranks.Deadline(), t.packer.checks.Deadline())
}

// End ends lobby l and sends reason to its members.
func (t *Table) End(now time.Time, l *Instance, reason wire.Status) {
	l.State().Ended = reason
	t.commitChanges(now, l)
}

// Evict removes l without a tombstone and sends redirect to its members. It is for a lobby that
// another node restored while this one was presumed dead; the members bring that node the revisions that it lacks.
func (t *Table) Evict(now time.Time, l *Instance, redirect wire.Status) {
	l.activate()
	for _, b := range slices.Backward(l.bindings) {
		t.terminateBinding(now, b, redirect)
	}
	t.removeInstance(l)
}

// ExpelClient removes c from all of its lobbies for the operator, with reason.
func (t *Table) ExpelClient(now time.Time, c Client, reason wire.Status) {
	for _, b := range c.Bindings().All() {
		b.Lobby.State().Expel(b.Lobby.nextRevision(now).Time(), b.Member, reason)
		t.commitChanges(now, b.Lobby)
	}
}

// ExpelBanned removes every member that Env.CheckBan refuses. That includes
// members without a link to the server, which could otherwise keep playing over their peer links.
func (t *Table) ExpelBanned(now time.Time) {
	for _, l := range t.instances {
		if (l.workingSet != nil || t.hasBannedBinding(l)) && t.removeBannedMembers(now, l) {
			t.commitChanges(now, l)
		}
	}
}

// hasBannedBinding reports whether a member of l, which is packed and so has a binding for each, is banned.
func (t *Table) hasBannedBinding(l *Instance) bool {
	for _, b := range l.bindings {
		if t.env.CheckBan(b.Client.Key(), b.memberSubject) != lobby.Allowed {
			return true
		}
	}
	return false
}

func (t *Table) removeBannedMembers(now time.Time, l *Instance) (isChanged bool) {
	for _, m := range slices.Backward(l.State().Members) {
		if status := t.env.CheckBan(m.Key, m.Subject); status != lobby.Allowed {
			l.state.Expel(l.nextRevision(now).Time(), m.ID, status)
			isChanged = true
		}
	}
	return isChanged
}
