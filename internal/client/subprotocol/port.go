// Package subprotocol lets other protocols share a session's links, lock and event queue. The
// session knows them only as a [Handler], so a program links only those that it uses.
package subprotocol

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The reliable channels of subprotocols are numbered down from those of package replication,
// because games number theirs up from 0. A game that uses one too shares its queue.
var (
	TransferDataChannel    = wire.Reliable.Numbered(253)
	TransferControlChannel = wire.Reliable.Numbered(252)
)

// LastTunnelChannel is the highest number of a reliable channel that a tunnel uses.
const LastTunnelChannel = 251

// A Port is what a joined session offers a subprotocol. Every method but Lock and Batch needs the lock.
type Port interface {
	// Lock takes the endpoint's lock, and returns the time after that.
	Lock() time.Time
	// Unlock releases the lock. hasSent says that messages were queued.
	Unlock(hasSent bool)
	// Batch calls queue, and then sends what queue has queued from the calling goroutine.
	Batch(queue func())
	// Member returns the session's membership.
	Member() *membership.Member
	// Mux returns the session's subprotocols and links.
	Mux() *Mux
	// PushEvent queues event, which must implement session.Event, for the game.
	PushEvent(event any)
	// IsGameHosting reports whether this member hosts and its game has read the event that says so.
	IsGameHosting() bool
	// PendingTakeover reports whether this member hosts and has the state to start from. state is
	// nil if there is none, or if the game has already read it.
	PendingTakeover() (state []byte, isHost bool)
}

// A Ref refers to a session. The public session embeds one under an unexported name, so
// that package tunnel can reach the [Port] and applications cannot.
type Ref struct {
	lockPort func() (Port, time.Time, error)
}

// NewRef returns a reference for which [LockPort] calls lockPort.
func NewRef(lockPort func() (Port, time.Time, error)) Ref { return Ref{lockPort} }

func (r Ref) getRef() Ref { return r }

// LockPort returns the port of the session whose [Ref] owner embeds, with its lock held, and the
// time. If the session has not joined or is leaving, it returns the reason and holds no lock.
func LockPort(owner interface{ getRef() Ref }) (Port, time.Time, error) {
	return owner.getRef().lockPort()
}
