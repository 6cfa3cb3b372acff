package endpoint

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// StatusBacklog is how many status changes are kept for an application that does not read them.
const StatusBacklog = 16

// A Status is the kind of path that a connection uses, and the reason in words and as a code.
type Status struct {
	Path       traversal.Kind
	Reason     string
	ReasonCode traversal.Reason
}

// NewStatus returns the status for path with the standard text of reason.
func NewStatus(path traversal.Kind, reason traversal.Reason) Status {
	return Status{path, reason.String(), reason}
}

// A StatusObserver receives a connection's status changes.
type StatusObserver interface {
	OnStatus(status Status)
	// OnEnd is the last call.
	OnEnd()
}

// A statusLog holds a connection's status, and its latest changes until there is an observer.
type statusLog struct {
	current  Status
	backlog  []Status
	observer StatusObserver
}

func (l *statusLog) appendStatus(status Status) {
	l.current = status
	if l.observer != nil {
		l.observer.OnStatus(status)
		return
	}
	if len(l.backlog) == StatusBacklog {
		l.backlog = slices.Delete(l.backlog, 0, 1)
	}
	l.backlog = append(l.backlog, status)
}

// finishLog sets the final status, which is not reported as a change.
func (l *statusLog) finishLog(final Status) {
	l.current = final
	if l.observer != nil {
		l.observer.OnEnd()
	}
}

// Observe passes observer the latest StatusBacklog changes, and every later one. It may be called once.
func (c *Conn) Observe(observer StatusObserver) {
	for _, status := range c.status.backlog {
		observer.OnStatus(status)
	}
	c.status.backlog, c.status.observer = nil, observer
	if c.err != nil {
		observer.OnEnd()
	}
}

// Status returns the current status.
func (c *Conn) Status() Status { return c.status.current }

// SetStatus records and logs status, unless it is unchanged or the connection has ended.
func (c *Conn) SetStatus(status Status) {
	if status == c.status.current || c.err != nil {
		return
	}
	c.endpoint.config.Log.Info("path", "peer", wire.FormatKey(c.peer), "path", status.Path, "reason", status.Reason)
	c.status.appendStatus(status)
}

// LinkStats returns the link's statistics, which are zero until the connection has opened.
func (c *Conn) LinkStats() link.Stats {
	if c.link == nil {
		return link.Stats{}
	}
	stats := c.link.Stats()
	if time.Since(c.lastSent) > time.Second {
		stats.RTT = c.transport.IdleRTT()
	}
	return stats
}
