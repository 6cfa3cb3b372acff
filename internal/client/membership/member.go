package membership

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// DefaultSlotHold is the default of a session's SlotHold setting.
	DefaultSlotHold = 30 * time.Second
	// leaveResponseTimeout is how long a leaving member waits for the server's response.
	leaveResponseTimeout = time.Second
)

// A Member is this player's membership of one session.
type Member struct {
	client   *Client
	observer Observer
	handle   wire.SessionHandle
	timer    timer.Entry[*Member]

	// state is nil until the server has admitted this member. It is replaced, never changed.
	state    *lobby.State
	revision wire.Revision
	id       wire.MemberID
	isHost   bool

	binding  handleBinding
	commands commandQueue
	links    linkTable
	health   healthReporter
	outage   outageDetector
	hang     hangDetector
	clock    sessionClock
	// replicator is nil before the first state, and after the end.
	replicator *replication.Replicator

	isLeaving bool
	// leaveDeadline is zero until the server has been sent the leave command.
	leaveDeadline time.Time
	err           error
}

// A JoinConfig says which session a [Member] is to create or join.
type JoinConfig struct {
	// Operation, such as "quick match", prefixes the error of a failed join.
	Operation string
	// Request needs neither the handle, the game nor the handshake, which the Member adds.
	Request wire.JoinSessionRequest
	// ReconnectTimeout and HangTimeout are as session.Options documents.
	ReconnectTimeout, HangTimeout time.Duration
}

// NewMember returns a member for config that reports to observer. Call [Member.Start] or [Member.End] next.
func (c *Client) NewMember(config JoinConfig, observer Observer) *Member {
	c.lastHandle++
	m := &Member{client: c, observer: observer, handle: c.lastHandle}
	request := &config.Request
	request.Handle, request.Game, request.Hidden = m.handle, c.config.Game, c.config.IsHidden
	request.Profile.Acknowledges = true
	m.timer.Owner = m
	m.binding = handleBinding{member: m, operation: config.Operation, joinRequest: request}
	m.commands = commandQueue{member: m}
	m.links = linkTable{member: m, byID: map[wire.MemberID]*memberLink{}}
	m.health = healthReporter{member: m}
	m.outage = outageDetector{member: m, timeout: config.ReconnectTimeout}
	m.hang = hangDetector{member: m, timeout: config.HangTimeout}
	c.members[m.handle] = m
	return m
}

// Start schedules the join request, or ends m if its request is past a limit.
func (m *Member) Start(now time.Time) {
	if err := m.client.StatusError(lobby.CheckJoinRequest(m.binding.joinRequest)); err != nil {
		m.End(now, err)
		return
	}
	m.binding.joinDeadline, m.binding.sendAt = now.Add(m.client.config.JoinTimeout), now
	m.ScheduleAt(now)
}

// ID returns the member's ID, or zero before it has joined.
func (m *Member) ID() wire.MemberID { return m.id }

// State returns the latest lobby state, which must not be changed, or nil before m has joined.
func (m *Member) State() *lobby.State { return m.state }

// IsHost reports whether m hosts the current epoch and has not ended.
func (m *Member) IsHost() bool { return m.isHost }

// IsLeaving reports whether Leave was called after m joined.
func (m *Member) IsLeaving() bool { return m.isLeaving }

// Err returns why m has ended, or nil.
func (m *Member) Err() error { return m.err }

// Replicator returns m's replicator, which is nil before m has joined and after it has ended.
func (m *Member) Replicator() *replication.Replicator { return m.replicator }

// Clock returns the time since the session was created. It never decreases.
func (m *Member) Clock(now time.Time) time.Duration { return m.clock.readTime(now) }

// Conn returns the open connection to member id, or nil.
func (m *Member) Conn(id wire.MemberID) Conn {
	if l := m.links.byID[id]; l != nil && l.isOpen() {
		return l.conn
	}
	return nil
}

// CheckActive returns why m can neither send nor command, or nil if it can.
func (m *Member) CheckActive() error {
	switch {
	case m.err != nil:
		return m.err
	case m.isLeaving:
		return ErrLeft
	case m.state == nil:
		return ErrNotJoined
	}
	return nil
}

// Submit checks the game's command against the lobby as the earlier commands will leave it, and queues it.
// It returns [endpoint.ErrBusy] if the queue is full. m must be active.
func (m *Member) Submit(now time.Time, request wire.Command) error {
	return m.commands.checkAndEnqueue(now, request)
}

// LeadParty tells the other members to follow this one, their host or owner, to the session that has code. m must be active.
func (m *Member) LeadParty(now time.Time, code wire.Code) {
	m.commands.enqueueCommand(now, command{Opcode: wire.OpMoveParty, Text: code.String()})
}

// ScheduleAt has m advanced no later than deadline. A zero deadline is ignored.
func (m *Member) ScheduleAt(deadline time.Time) {
	if m.err == nil {
		m.client.timers.ScheduleAt(&m.timer, deadline)
	}
}

// checkDeadline reports whether deadline is set and is not after now. Otherwise it schedules m for deadline.
func (m *Member) checkDeadline(now, deadline time.Time) bool {
	isDue := timer.IsDue(now, deadline)
	if !isDue {
		m.ScheduleAt(deadline)
	}
	return isDue
}

// runDueWork advances each part of m.
func (m *Member) runDueWork(now time.Time) {
	if m.state == nil {
		m.binding.checkJoinFailure(now)
	} else {
		m.outage.checkConnectivity(now)
	}
	m.binding.sendIfDue(now)
	if m.state == nil || m.err != nil {
		return
	}
	if m.observer.HasOverflowed() {
		m.commands.sendInternal(now, wire.Command{Opcode: wire.OpLeave, Flag: true})
		m.End(now, ErrEventOverflow)
		return
	}
	m.replicator.Advance(now)
	for _, l := range m.links.byID {
		l.ensureConn(now)
	}
	m.hang.checkIfDue(now)
	m.commands.sendDeferred(now)
	if successor := m.replicator.TakeSuccessor(now); successor != 0 {
		m.commands.sendInternal(now, wire.Command{Opcode: wire.OpCompleteTransfer, Member: successor})
	}
	if m.binding.isBound && m.checkDeadline(now, m.clock.nextSampleAt) {
		m.commands.sendInternal(now, wire.Command{Opcode: wire.OpClock})
		m.ScheduleAt(m.clock.scheduleNextSample(now))
	}
	m.health.reportIfDue(now)
	if m.isLeaving && m.err == nil {
		m.advanceLeave(now)
	}
}

// Leave ends m with [ErrLeft]: at once if it has not joined, and otherwise after its messages are delivered.
func (m *Member) Leave(now time.Time) {
	if m.state == nil {
		m.End(now, ErrLeft)
		return
	}
	m.isLeaving = true
	m.ScheduleAt(now)
}

// LeaveNow is [Member.Leave], but sends the leave command at once. It discards the commands that wait
// behind a barrier.
func (m *Member) LeaveNow(now time.Time) {
	m.Leave(now)
	if m.err == nil && m.leaveDeadline.IsZero() {
		m.commands.deferred = nil
		m.sendLeaveCommand(now, m.replicator.DepartNow(now), wire.LeaveWithoutWaiting)
	}
}

// advanceLeave sends the leave command once nothing depends on this member any more.
func (m *Member) advanceLeave(now time.Time) {
	if !m.leaveDeadline.IsZero() {
		if m.checkDeadline(now, m.leaveDeadline) {
			m.End(now, ErrLeft)
		}
		return
	}
	if len(m.commands.deferred) > 0 {
		return
	}
	if request, finished := m.replicator.Depart(now); finished {
		m.sendLeaveCommand(now, request, 0)
	}
}

// sendLeaveCommand sends request to the server. leaveMode is [wire.LeaveWithoutWaiting] or 0.
func (m *Member) sendLeaveCommand(now time.Time, request replication.LeaveRequest, leaveMode int64) {
	m.leaveDeadline = now.Add(leaveResponseTimeout)
	m.commands.sendInternal(now, wire.Command{Opcode: wire.OpLeave, Member: request.Successor, Flag: request.Abandoned, Count: leaveMode})
	m.ScheduleAt(m.leaveDeadline)
}

// End closes m's links, frees its handle and reports cause to the observer. It does nothing if m has ended.
func (m *Member) End(now time.Time, cause error) {
	if m.err != nil {
		return
	}
	m.err = cause
	if m.state == nil {
		m.err = fmt.Errorf("%s: %w", m.binding.operation, cause)
	}
	m.binding.closeEarlyConn(now)
	for _, l := range m.links.byID {
		l.closeConn(now)
	}
	m.links.byID, m.replicator, m.isHost = nil, nil, false
	m.commands = commandQueue{member: m}
	m.client.removeMember(now, m)
	m.observer.OnEnded(m.err)
}

// ownRecord returns this member's record in the lobby.
func (m *Member) ownRecord() *wire.Member { return m.state.Member(m.id) }
