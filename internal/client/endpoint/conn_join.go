package endpoint

import (
	"fmt"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// ReasonNotAccepting is what a joiner is told when the listener has ended or its backlog is full.
const ReasonNotAccepting = "the host is not accepting players"

// joinState is the state of a connection that has no link yet.
type joinState struct {
	// target is the code or address that is dialled, for errors.
	target   string
	deadline time.Time
	// listener, if not nil, has a backlog entry reserved for the connection.
	listener *Listener
}

// IsJoining reports whether the connection has neither opened nor ended.
func (c *Conn) IsJoining() bool { return c.join != nil }

// JoinDeadline returns when a joining connection times out. Its transport enforces that.
func (c *Conn) JoinDeadline() time.Time { return c.join.deadline }

// ReserveBacklog makes listener receive the joining connection when it opens. listener.HasBacklogRoom must be true.
func (c *Conn) ReserveBacklog(listener *Listener) {
	c.join.listener = listener
	listener.joiningCount++
}

// HoldSlot arranges for release to be called once, when the connection ends or at ReleaseSlot.
func (c *Conn) HoldSlot(release func()) { c.releaseSlot = release }

// ReleaseSlot frees the slot, if any, that HoldSlot recorded.
func (c *Conn) ReleaseSlot() {
	if c.releaseSlot != nil {
		c.releaseSlot()
		c.releaseSlot = nil
	}
}

// RunAdmit calls Config.Admit, which must not be nil, for peer on a new goroutine.
// It passes the decision to onDecision, unless the join has ended by then.
func (c *Conn) RunAdmit(peer wire.Key, onDecision func(now time.Time, status wire.Status)) {
	// Shutdown must not wait for this goroutine, because Admit may itself close the endpoint.
	go func() {
		status := lobby.Allowed
		if err := c.endpoint.config.Admit(peer); err != nil {
			status = wire.Status{Code: wire.StatusRefused, Detail: TruncateReason(err.Error())}
		}
		c.endpoint.Do(func(now time.Time) {
			if c.IsJoining() {
				onDecision(now, status)
			}
		})
	}()
}

// TruncateReason returns the valid UTF-8 in the first wire.MaxReason bytes of reason.
func TruncateReason(reason string) string {
	return strings.ToValidUTF8(reason[:min(len(reason), wire.MaxReason)], "")
}

// Open completes the join with established, and queues the connection on the listener that it reserved, if any.
func (c *Conn) Open(now time.Time, established *link.Link) {
	listener := c.join.listener
	c.clearJoinState()
	c.link, c.lastReceived = established, now
	if c.hasBurstQueue {
		established.EnableBurstQueue()
	}
	close(c.opened)
	c.wakeSenders()
	c.MarkDirty()
	if listener != nil {
		listener.enqueueConn(now, c)
	}
}

// FailJoin removes a joining connection with an error that wraps cause.
func (c *Conn) FailJoin(now time.Time, cause error) {
	c.Remove(now, fmt.Errorf("join %s: %w", c.join.target, cause))
}

// CancelJoin fails the join, if it is unfinished, with contextErr and, after a deadline, the likely reason.
func (c *Conn) CancelJoin(now time.Time, contextErr error) {
	if c.IsJoining() {
		c.FailJoin(now, ExplainTimeout(contextErr, c.transport.DiagnoseJoin(now)))
	}
}

func (c *Conn) clearJoinState() {
	if c.join != nil && c.join.listener != nil {
		c.join.listener.joiningCount--
	}
	c.join = nil
}

// StartConn returns the connection that start adds, or one that has failed because
// start did or the endpoint is closed. target is as for AddConn. It takes the lock itself.
func (e *Endpoint) StartConn(target string, start func(now time.Time) (*Conn, error)) *Conn {
	var c *Conn
	err := ErrEndpointClosed
	e.Do(func(now time.Time) {
		if !e.isClosing {
			c, err = start(now)
		}
	})
	if err != nil {
		return e.NewFailedConn(fmt.Errorf("join %s: %w", target, err))
	}
	return c
}
