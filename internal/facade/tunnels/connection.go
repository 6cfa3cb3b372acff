// Package tunnels adds package tunnel to package facade.
package tunnels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A Connection is the source for a connection whose messages package tunnel forwards.
type Connection struct {
	events facade.EventQueue
	root   *facade.Root
	// sdk is nil while a join is in progress, which cancelJoin cancels.
	sdk        atomic.Pointer[punch.Conn]
	cancelJoin func()
	// listener, server and player are set on the host, before the connection has a handle.
	listener facade.Handle
	server   *tunnel.Server
	player   tunnel.Player
	// ports is set on the joiner, once it listens.
	ports atomic.Pointer[[]tunnel.LocalPort]
}

func (c *Connection) String() string { return "a tunnelled connection" }

// Release implements [facade.Source].
func (c *Connection) Release(reason string) {
	if conn := c.sdk.Load(); conn != nil {
		c.root.CloseConn(conn, reason)
	}
	c.cancelJoin()
}

// NextEvent implements [facade.Source].
func (c *Connection) NextEvent(e *facade.Event) bool {
	if !c.events.NextEvent(e) {
		return false
	}
	if e.Type == facade.EventConnected {
		e.Other = c.listener
	}
	return true
}

// PublicKey implements [facade.Peer].
func (c *Connection) PublicKey() (punch.Key, error) {
	if conn := c.sdk.Load(); conn != nil {
		return conn.Peer(), nil
	}
	return punch.Key{}, punch.ErrBusy
}

// Subject implements [facade.Peer].
func (c *Connection) Subject() (string, error) {
	if conn := c.sdk.Load(); conn != nil {
		return conn.Subject(), nil
	}
	return "", punch.ErrBusy
}

// Stats implements [facade.Peer].
func (c *Connection) Stats() punch.Stats {
	if conn := c.sdk.Load(); conn != nil {
		return conn.Stats()
	}
	return punch.Stats{}
}

// Ports returns the ports on which a joiner listens, or nil before it does.
func (c *Connection) Ports() []tunnel.LocalPort {
	if ports := c.ports.Load(); ports != nil {
		return *ports
	}
	return nil
}

// handleReport queues the event that corresponds to a report from package tunnel.
func (c *Connection) handleReport(received tunnel.Event) {
	switch received.Kind {
	case tunnel.Joined:
		c.sdk.Store(received.Conn)
		connected := facade.NewConnectedEvent(received.Conn, 0)
		if len(received.Ports) > 0 {
			c.ports.Store(&received.Ports)
			connected.Value = int64(received.Ports[0].Address.Port())
		} else if c.server == nil {
			return // the connection ended before the joiner listened
		}
		c.events.Enqueue(connected)
	case tunnel.PortsChanged:
		c.ports.Store(&received.Ports)
		c.events.Enqueue(facade.Event{Type: facade.EventPortsChanged})
	case tunnel.Left:
		c.events.Enqueue(facade.NewEndedEvent(cmp.Or(received.Conn.Err(), convertTunnelError(received.Err))))
	case tunnel.PathChanged:
		c.events.Enqueue(facade.NewPathEvent(received.Status))
	case tunnel.GameSilent, tunnel.GameAnswering, tunnel.Oversized, tunnel.Crowded, tunnel.SharedAddress:
		c.events.Enqueue(convertDiagnostic(received.Kind, received.Err))
	}
}

// convertDiagnostic returns the event for a report of kind about the game or its traffic. err is a warning's cause.
func convertDiagnostic(kind tunnel.EventKind, err error) facade.Event {
	switch kind {
	case tunnel.GameSilent:
		return facade.Event{Type: facade.EventGameSilent}
	case tunnel.GameAnswering:
		return facade.Event{Type: facade.EventGameAnswering}
	default:
		return facade.NewTextEvent(facade.EventWarning, fmt.Sprint(err))
	}
}

// convertTunnelError converts a tunnel's cancellation, which means that its listener was closed, and a
// host's removal of a player to [punch.ClosedError].
func convertTunnelError(err error) error {
	if errors.Is(err, tunnel.ErrKicked) || errors.Is(err, tunnel.ErrBanned) || errors.Is(err, tunnel.ErrOutdated) {
		return &punch.ClosedError{Reason: err.Error()}
	}
	if errors.Is(err, context.Canceled) {
		return &punch.ClosedError{}
	}
	return err
}
