package membership

import (
	"maps"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Config describes a [Client].
type Config struct {
	Game wire.Game
	// IsHidden keeps the player's address from its peers.
	IsHidden bool
	// JoinTimeout bounds the time from [Member.Start] to the first state.
	JoinTimeout time.Duration
	// IsServerOnHost is true for a guest on a LAN. Its session ends when the host
	// is unresponsive, since no server is left to report that.
	IsServerOnHost bool
}

// A Client is one player's set of sessions and searches. It implements [endpoint.SessionHandler].
type Client struct {
	config    Config
	transport Transport

	members    map[wire.SessionHandle]*Member
	lastHandle wire.SessionHandle
	timers     timer.Queue[*Member]
	// due is Advance's scratch space.
	due []*Member
	// isServerResponsive is the transport's IsServerResponsive as of the last Advance.
	isServerResponsive bool
	// cancelledJoins has a channel for each handle whose join was cancelled, which is closed on the server's response.
	cancelledJoins map[wire.SessionHandle]chan struct{}

	searches     map[uint32]*Search
	lastSearchID uint32
}

// NewClient returns a client that has no sessions. It does not call transport.
func NewClient(transport Transport, config Config) *Client {
	return &Client{
		config: config, transport: transport, members: map[wire.SessionHandle]*Member{},
		cancelledJoins: map[wire.SessionHandle]chan struct{}{}, searches: map[uint32]*Search{},
	}
}

// HasJoined reports whether the client is in the session that has code.
func (c *Client) HasJoined(code wire.Code) bool {
	for _, m := range c.members {
		if m.state != nil && m.state.Origin.Code == code {
			return true
		}
	}
	return false
}

// CancelledJoins returns a channel for each cancelled join that the server has yet to confirm, which is closed when it does.
func (c *Client) CancelledJoins() []chan struct{} {
	return slices.Collect(maps.Values(c.cancelledJoins))
}

// HandleRelink resumes the members of unboundHandles, and repeats the searches in progress.
func (c *Client) HandleRelink(now time.Time, unboundHandles []wire.SessionHandle) {
	for _, handle := range unboundHandles {
		if m := c.members[handle]; m != nil {
			m.handleRelink(now)
		} else {
			c.removeHandle(handle)
		}
	}
	for _, search := range c.searches {
		c.sendSearch(now, search)
	}
}

// HandleRTTs sends the searches and quick matches that waited for RTTs, and has hosts report theirs.
func (c *Client) HandleRTTs(now time.Time) {
	for _, m := range c.members {
		m.ScheduleAt(now)
	}
	for _, search := range c.searches {
		if search.isAwaitingRTTs {
			c.sendSearch(now, search)
		}
	}
}

// HandleServerRejection ends each member that has not joined with err. The others play on without the server.
func (c *Client) HandleServerRejection(now time.Time, err error) {
	for _, m := range c.members {
		if m.state == nil {
			m.End(now, err)
		}
	}
}

// HandleServerMessage passes message to the member or search that it concerns.
func (c *Client) HandleServerMessage(now time.Time, message wire.ServerMessage) {
	dispatch := func(handle wire.SessionHandle, deliver func(*Member)) {
		switch m := c.members[handle]; {
		case m != nil:
			deliver(m)
			m.ScheduleAt(now)
		case message.SessionUpdate != nil:
			c.sendLeave(now, handle) // the server still has a member for an ended session
		case message.SessionExit != nil:
			c.removeHandle(handle)
		}
	}
	switch {
	case message.SessionUpdate != nil:
		dispatch(message.SessionUpdate.Handle, func(m *Member) { m.handleUpdate(now, message.SessionUpdate) })
	case message.SessionExit != nil:
		dispatch(message.SessionExit.Handle, func(m *Member) { m.handleExit(now, message.SessionExit.Status) })
	case message.CommandResult != nil:
		dispatch(message.CommandResult.Handle, func(m *Member) { m.commands.handleResult(now, message.CommandResult) })
	case message.ReportRequest != 0:
		dispatch(message.ReportRequest, func(m *Member) { m.health.isRequested = true })
	case message.SearchResponse != nil:
		c.handleSearchResponse(message.SearchResponse)
	}
}

// HandlePeerInfo accepts another member's connection, if the lobby links the two.
func (c *Client) HandlePeerInfo(now time.Time, peerInfo *wire.PeerInfo) {
	if m := c.members[peerInfo.Handle]; m != nil {
		m.links.acceptConn(now, peerInfo)
	}
}

// Advance advances the members that are due at now, and returns when to call it next.
func (c *Client) Advance(now time.Time) time.Time {
	if len(c.members) == 0 {
		return time.Time{}
	}
	if isResponsive := c.transport.IsServerResponsive(now); isResponsive != c.isServerResponsive {
		c.isServerResponsive = isResponsive
		for _, m := range c.members {
			m.ScheduleAt(now)
		}
	}
	for m, ok := c.timers.PopDue(now); ok; m, ok = c.timers.PopDue(now) {
		c.due = append(c.due, m)
	}
	for _, m := range c.due {
		m.runDueWork(now)
	}
	clear(c.due)
	c.due = c.due[:0]
	return c.timers.Deadline()
}

// removeMember frees the handle of m, which has ended. If its JoinSessionRequest is pending, the server
// may yet admit it, so a leave command follows and the handle stays routed until the response.
func (c *Client) removeMember(now time.Time, m *Member) {
	c.timers.Remove(&m.timer)
	delete(c.members, m.handle)
	if m.binding.isJoinPending {
		c.sendLeave(now, m.handle)
	}
	if m.binding.isJoinPending && c.isServerResponsive {
		c.cancelledJoins[m.handle] = make(chan struct{})
		return
	}
	c.transport.ReleaseHandle(m.handle)
}

// sendLeave sends a leave command for handle, which has no member.
func (c *Client) sendLeave(now time.Time, handle wire.SessionHandle) {
	c.transport.Request(now, wire.ClientMessage{Command: &wire.Command{Handle: handle, Opcode: wire.OpLeave}})
}

// removeHandle frees handle, which has no member and is no longer bound at the server.
func (c *Client) removeHandle(handle wire.SessionHandle) {
	c.transport.ReleaseHandle(handle)
	if confirmed := c.cancelledJoins[handle]; confirmed != nil {
		close(confirmed)
		delete(c.cancelledJoins, handle)
	}
}
