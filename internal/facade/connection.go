package facade

import (
	"cmp"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A Peer is a connection to one peer, tunnelled or not.
type Peer interface {
	KeyOwner
	// Subject returns the subject of the peer's token.
	Subject() (string, error)
	Stats() punch.Stats
}

// A Connection is the source for one [punch.Conn] whose messages the game polls.
type Connection struct {
	SDK       *punch.Conn
	root      *Root
	listener  Handle // zero for an outgoing connection
	announced bool   // EventConnected has been returned
	// startErr is set if the join failed before anything was sent.
	startErr error
}

// Join starts to join code with password, and returns the connection's handle.
func (e *Endpoint) Join(code, password string) (Handle, error) {
	return e.StartSource(func() (Source, error) {
		conn := e.SDK.StartDialWithPassword(code, password)
		return &Connection{SDK: conn, root: e.Root, startErr: AsArgumentError(conn.Err())}, nil
	})
}

func (c *Connection) String() string { return "a connection" }

// Release implements [Source].
func (c *Connection) Release(reason string) { c.root.CloseConn(c.SDK, reason) }

// PublicKey implements [Peer].
func (c *Connection) PublicKey() (punch.Key, error) { return c.SDK.Peer(), nil }

// Subject implements [Peer].
func (c *Connection) Subject() (string, error) { return c.SDK.Subject(), nil }

// Stats implements [Peer].
func (c *Connection) Stats() punch.Stats { return c.SDK.Stats() }

// NextEvent implements [Source].
func (c *Connection) NextEvent(e *Event) bool {
	if c.announced && c.nextMessage(e) {
		return true
	}
	// Messages and path changes remain readable after the end, so Done is sampled first and reported last.
	isDone := isClosed(c.SDK.Done())
	changed := len(c.SDK.Changes()) > 0
	switch {
	case !c.announced && (changed || c.listener != 0):
		c.announced = true
		*e = NewConnectedEvent(c.SDK, c.listener)
		return true
	case !c.announced && !isDone:
		return false
	case changed:
		*e = NewPathEvent(<-c.SDK.Changes())
		return true
	}
	if isDone && !c.nextMessage(e) {
		*e = NewEndedEvent(cmp.Or(c.startErr, c.SDK.Err()))
	}
	return isDone
}

func (c *Connection) nextMessage(e *Event) bool {
	message, ok := c.SDK.Poll()
	if ok {
		e.Type, e.Channel, e.Data = EventMessage, uint32(message.Channel), message.Data
	}
	return ok
}
