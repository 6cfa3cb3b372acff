package subprotocol

import (
	"iter"
	"maps"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

type (
	// Link is [replication.SubprotocolLink].
	Link = replication.SubprotocolLink
	// Message is [replication.SubprotocolMessage].
	Message = replication.SubprotocolMessage
)

// A Handler runs one subprotocol. Its methods are called with the endpoint's lock held.
type Handler interface {
	replication.SubprotocolHandler
	// OnEpochStart reports a new host, before the links of the previous epoch close.
	OnEpochStart()
	// OnMembersChange reports a new lobby state, in which members may have changed.
	OnMembersChange(now time.Time)
	// OnTakeover reports that this member hosts, and starts from state, which may be nil.
	OnTakeover(state []byte)
	// OnEnded is the last call. It stands for the closing of every link.
	OnEnded(err error)
}

// A Mux is a [Handler] that passes each message to the handler of its route, and every other call
// to all handlers. The zero value has none. The endpoint's lock guards it.
type Mux struct {
	// handlers is indexed by the route's distance from wire.RouteTunnel.
	handlers [2]Handler
	links    map[wire.MemberID]*Link
}

// AddHandler installs handler for route, and reports the open links to it. It returns false if route has a handler.
func (m *Mux) AddHandler(now time.Time, route wire.Route, handler Handler) bool {
	if m.handlers[route-wire.RouteTunnel] != nil {
		return false
	}
	m.handlers[route-wire.RouteTunnel] = handler
	for _, opened := range m.links {
		handler.OnLinkOpened(now, opened)
	}
	return true
}

// RemoveHandler removes the handler of route. That route's messages are then dropped.
func (m *Mux) RemoveHandler(route wire.Route) { m.handlers[route-wire.RouteTunnel] = nil }

// FindLink returns the open link to member id, or nil.
func (m *Mux) FindLink(id wire.MemberID) *Link { return m.links[id] }

// Links yields the open links.
func (m *Mux) Links() iter.Seq[*Link] { return maps.Values(m.links) }

func (m *Mux) allHandlers(yield func(Handler) bool) {
	for _, handler := range m.handlers {
		if handler != nil && !yield(handler) {
			return
		}
	}
}

// OnLinkOpened implements [Handler].
func (m *Mux) OnLinkOpened(now time.Time, opened *Link) {
	if m.links == nil {
		m.links = map[wire.MemberID]*Link{}
	}
	m.links[opened.Peer()] = opened
	for handler := range m.allHandlers {
		handler.OnLinkOpened(now, opened)
	}
}

// OnLinkClosed implements [Handler].
func (m *Mux) OnLinkClosed(now time.Time, closed *Link) {
	delete(m.links, closed.Peer())
	for handler := range m.allHandlers {
		handler.OnLinkClosed(now, closed)
	}
}

// OnLinkWritable implements [Handler].
func (m *Mux) OnLinkWritable(now time.Time, writable *Link) {
	for handler := range m.allHandlers {
		handler.OnLinkWritable(now, writable)
	}
}

// OnMessage implements [Handler].
func (m *Mux) OnMessage(now time.Time, from *Link, message Message) {
	if handler := m.handlers[message.Route-wire.RouteTunnel]; handler != nil {
		handler.OnMessage(now, from, message)
	}
}

// OnEpochStart implements [Handler].
func (m *Mux) OnEpochStart() {
	for handler := range m.allHandlers {
		handler.OnEpochStart()
	}
}

// OnMembersChange implements [Handler].
func (m *Mux) OnMembersChange(now time.Time) {
	for handler := range m.allHandlers {
		handler.OnMembersChange(now)
	}
}

// OnTakeover implements [Handler].
func (m *Mux) OnTakeover(state []byte) {
	for handler := range m.allHandlers {
		handler.OnTakeover(state)
	}
}

// OnEnded implements [Handler].
func (m *Mux) OnEnded(err error) {
	m.links = nil
	for handler := range m.allHandlers {
		handler.OnEnded(err)
	}
	clear(m.handlers[:])
}
