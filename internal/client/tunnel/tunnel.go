// Package tunnel forwards an unmodified game's UDP datagrams and TCP streams over a [Conn].
// docs/protocol.md specifies the messages.
//
//	game client ⇄ LocalPorts ⇄ joiner ⇠ Conn ⇢ guest ⇄ gameSocket, stream ⇄ game server
//
// A [Host] runs one guest for each connection, and [Join] runs a joiner. Both embed a peer, which
// reads the connection and dispatches each message by its type. A [Carrier] runs them over the
// links of a session.
package tunnel

import (
	"context"
	"errors"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Conn carries the messages of one tunnel. Its methods are safe for concurrent use.
type Conn interface {
	// Send queues a copy of data on channel, and waits while channel is full.
	Send(ctx context.Context, data []byte, channel wire.Channel) error
	// TrySend is Send, but fails where that would wait.
	TrySend(data []byte, channel wire.Channel) error
	// MaxDatagramSize returns the size of the largest unreliable message, at most [link.MaxUnreliable].
	MaxDatagramSize() int
	// EnableBurstQueue lets a burst of unreliable messages wait until the path has carried it.
	EnableBurstQueue()
	// Receive waits for the next message, which is valid until the next call.
	Receive(ctx context.Context) (link.Message, error)
	// Batch calls queue, and then sends what queue has queued from the calling goroutine.
	Batch(queue func())
	// QueuedBytes returns the size of the messages that are unsent or, if reliable, unacknowledged.
	QueuedBytes() int
	// CloseWithReason ends the connection after its reliable messages, without waiting. Only the
	// first call has an effect.
	CloseWithReason(reason string)
}

// The errors with which a host ends a player's tunnel.
var (
	ErrKicked   = errors.New("kicked by the host")
	ErrBanned   = errors.New("banned by the host")
	ErrOutdated = errors.New("the game uses TCP or several ports, which the joiner's version does not support; upgrade punch, or the game that includes it, and join again")
)

// An EventKind says what happened. pkg/tunnel documents each kind.
type EventKind uint8

// The kinds of event.
const (
	Joined EventKind = iota
	Left
	PathChanged // reported by the owner of the Conn
	GameSilent
	GameAnswering
	Oversized
	Crowded
	SharedAddress
	PortsChanged
)

// An Event is a change or a fault of one connection.
type Event struct {
	Kind EventKind
	Err  error
	// Player is set on the host.
	Player Player
	// Ports is set on the joiner, for Joined and PortsChanged.
	Ports []LocalPort
}

// A Reporter receives one connection's events, from several goroutines. It must not block.
type Reporter func(Event)
