package replication

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A SubprotocolHandler runs protocols that share the members' links with the game's messages, on
// the routes for which [wire.Route.IsSubprotocol] is true. It may call [SubprotocolLink.Send].
type SubprotocolHandler interface {
	// OnLinkOpened and OnLinkClosed are the first and the last call for opened and closed.
	OnLinkOpened(now time.Time, opened *SubprotocolLink)
	OnLinkClosed(now time.Time, closed *SubprotocolLink)
	// OnLinkWritable reports that a channel of writable that was full may have room.
	OnLinkWritable(now time.Time, writable *SubprotocolLink)
	OnMessage(now time.Time, from *SubprotocolLink, message SubprotocolMessage)
}

// A SubprotocolMessage is one message on a [SubprotocolLink]. A received Data is valid only during the call.
type SubprotocolMessage struct {
	Route   wire.Route
	Channel wire.Channel
	Operand uint64
	Data    []byte
}

// A SubprotocolLink is one link in one epoch, between the host and a member or between two members
// of a mesh. Its messages are not retained: those in flight when it closes are lost, and never
// arrive on a later one.
type SubprotocolLink struct{ p *peer }

// Peer returns the member at the other end.
func (l *SubprotocolLink) Peer() wire.MemberID { return l.p.id }

// Send queues a copy of message. It returns [link.ErrFull] if the channel is reliable and
// full, and [link.ErrClosed] if l has closed.
func (l *SubprotocolLink) Send(now time.Time, message SubprotocolMessage) error {
	if l.p.subprotocolLink != l {
		return link.ErrClosed
	}
	return l.p.sendOnLink(now, message.Channel, l.p.r.encoder.encode(wire.Envelope{Route: message.Route, Operand: message.Operand}, message.Data))
}

// SetSubprotocolHandler installs handler. Call it before the first [Replicator.Update], or never.
func (r *Replicator) SetSubprotocolHandler(handler SubprotocolHandler) { r.subprotocols = handler }

// openSubprotocolLink opens p's SubprotocolLink if it should have one and has none.
func (p *peer) openSubprotocolLink(now time.Time) {
	r := p.r
	if r.subprotocols != nil && p.subprotocolLink == nil && p.link != nil && (p.isHost() || r.view.isHost() || r.view.state.Settings.Mesh) {
		p.subprotocolLink = &SubprotocolLink{p}
		r.subprotocols.OnLinkOpened(now, p.subprotocolLink)
	}
}

// closeSubprotocolLink closes p's SubprotocolLink if it has one.
func (p *peer) closeSubprotocolLink(now time.Time) {
	if closed := p.subprotocolLink; closed != nil {
		p.subprotocolLink = nil
		p.r.subprotocols.OnLinkClosed(now, closed)
	}
}
