package endpoint

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// memberCloseTimeout, plus a few RTTs, is how long a member has to acknowledge a close.
const memberCloseTimeout = 250 * time.Millisecond

// A SessionHandler runs sessions on an endpoint. They share its lock and timer, so
// a session needs no goroutine and all its events have one order.
type SessionHandler interface {
	// HandleRelink reports a new link to the server, or to another of its nodes,
	// which knows neither the searches in progress nor unboundHandles.
	HandleRelink(now time.Time, unboundHandles []wire.SessionHandle)
	// HandleServerRejection reports that [SessionPort.FatalHandshakeError] has become err.
	HandleServerRejection(now time.Time, err error)
	// HandleRTTs reports that [SessionPort.MeasureRTTs] has a new result.
	HandleRTTs(now time.Time)
	// HandleServerMessage handles a message from the server that the endpoint does not use.
	HandleServerMessage(now time.Time, serverMessage wire.ServerMessage)
	// HandlePeerInfo handles a member's join, and may call [SessionPort.AcceptMember].
	HandlePeerInfo(now time.Time, peerInfo *wire.PeerInfo)
	// Advance does what is due, and returns when to call it next.
	Advance(now time.Time) time.Time
}

// A SessionPort is what an endpoint offers its [SessionHandler].
type SessionPort struct{ client *rendezvousClient }

// A Ref refers to an Endpoint. The public endpoint embeds one under an unexported
// name, so that package session can reach the engine and applications cannot.
type Ref struct{ endpoint *Endpoint }

// Ref returns a reference to e. It needs no lock.
func (e *Endpoint) Ref() Ref { return Ref{e} }

func (r Ref) getEndpoint() *Endpoint { return r.endpoint }

// NewSessionPort returns the port of the endpoint whose [Ref] owner embeds. That
// endpoint must have a rendezvous server. It needs no lock.
func NewSessionPort(owner interface{ getEndpoint() *Endpoint }) SessionPort {
	return SessionPort{owner.getEndpoint().rendezvous}
}

// SetHandler installs handler, which may be called as soon as the lock is released.
func (p SessionPort) SetHandler(handler SessionHandler) { p.client.sessions = handler }

// Lock takes the endpoint's lock.
func (p SessionPort) Lock() { p.client.endpoint.Lock() }

// Unlock releases the lock. If hasChanged, the endpoint then advances and sends, at once or at the end of the open batch.
func (p SessionPort) Unlock(hasChanged bool) {
	e := p.client.endpoint
	isBatching := e.batch.openCount > 0
	e.Unlock()
	if hasChanged && !isBatching {
		e.wakeLoop()
	}
}

// Do is [Endpoint.Do]. It takes the lock itself.
func (p SessionPort) Do(change func(now time.Time)) { p.client.endpoint.Do(change) }

// Request sends request to the server, or drops it if there is no link.
func (p SessionPort) Request(now time.Time, request wire.ClientMessage) {
	p.client.signaling.Request(now, request)
}

// ReleaseHandle reports that handle will make no more requests.
func (p SessionPort) ReleaseHandle(handle wire.SessionHandle) {
	p.client.signaling.ReleaseHandle(handle)
}

// IsServerResponsive reports whether a link to the server is up and acknowledged.
func (p SessionPort) IsServerResponsive(now time.Time) bool {
	return p.client.signaling.IsResponsive(now)
}

// Reach estimates how easily peers can open a direct path to the endpoint.
func (p SessionPort) Reach() wire.Reachability {
	return p.client.endpoint.addresses.classifyReachability()
}

// StatusError is [Endpoint.StatusError].
func (p SessionPort) StatusError(status wire.Status) error {
	return p.client.endpoint.StatusError(status.Code, status.Detail)
}

// FatalHandshakeError returns the server's authenticated rejection of the endpoint, or nil.
func (p SessionPort) FatalHandshakeError() error { return p.client.fatalHandshakeError() }

// Diagnose returns the most likely reason why a request has had no response.
func (p SessionPort) Diagnose() error { return p.client.diagnoseServer() }

// DialMember starts a connection, whose ID and hello the caller must send to the
// peer through the server. onChange is called whenever its state may have changed.
func (p SessionPort) DialMember(now time.Time, onChange func(now time.Time)) (conn MemberConn, hello []byte) {
	peer := p.client.initiateJoin(now, "a member")
	peer.conn.onChange = onChange
	return MemberConn{peer.conn}, peer.handshake.initiator.Hello()
}

// AcceptMember admits the joiner of peerInfo, with onChange as for DialMember.
// It returns false if the joiner's Hello is malformed.
func (p SessionPort) AcceptMember(now time.Time, peerInfo *wire.PeerInfo, onChange func(now time.Time)) (MemberConn, bool) {
	peer := p.client.respondToJoin(now, peerInfo)
	if peer == nil {
		return MemberConn{}, false
	}
	peer.conn.onChange, peer.handshake.isAdmitted = onChange, true
	return MemberConn{peer.conn}, true
}

// A MemberConn is a session's connection to one member. Unlike those of [Conn], its
// methods never wake the loop: the endpoint sends after each callback and at [SessionPort.Unlock].
type MemberConn struct{ conn *Conn }

// Conn returns the underlying connection, for reading its state. It needs no lock.
func (m MemberConn) Conn() *Conn { return m.conn }

// IsOpen reports whether the handshake has finished.
func (m MemberConn) IsOpen() bool { return m.conn.link != nil }

// HasEnded reports whether the connection has ended.
func (m MemberConn) HasEnded() bool { return m.conn.err != nil }

// LastReceived is [Conn.LastReceived].
func (m MemberConn) LastReceived() time.Time { return m.conn.LastReceived() }

// Flushed is [link.Link.Flushed]. The connection must have opened.
func (m MemberConn) Flushed() bool { return m.conn.link.Flushed() }

// AcknowledgedBytes is [link.Link.AcknowledgedBytes]. The connection must have opened.
func (m MemberConn) AcknowledgedBytes() uint32 { return m.conn.link.AcknowledgedBytes() }

// QueuedBytes is [link.Link.QueuedBytes]. The connection must have opened.
func (m MemberConn) QueuedBytes(channel wire.Channel) int { return m.conn.link.QueuedBytes(channel) }

// LatestRTT is [link.Link.LatestRTT]. The connection must have opened.
func (m MemberConn) LatestRTT() time.Duration { return m.conn.link.LatestRTT() }

// RTT returns the selected path's RTT.
func (m MemberConn) RTT() time.Duration { return m.conn.transport.IdleRTT() }

// Send is [link.Link.Send]. The connection must have opened.
func (m MemberConn) Send(now time.Time, channel wire.Channel, message []byte) error {
	err := m.conn.link.Send(now, channel, message)
	if err == nil {
		m.conn.lastSent = now
		m.conn.MarkDirty()
	}
	return err
}

// Next is [link.Link.Next]. The connection must have opened.
func (m MemberConn) Next() (link.Message, bool) {
	message, ok := m.conn.link.Next()
	if ok && m.conn.link.Due() {
		m.conn.MarkDirty()
	}
	return message, ok
}

// Close closes the connection, and stops the calls of onChange. It discards unacknowledged
// messages, since the session has either waited for them or will send them again.
func (m MemberConn) Close(now time.Time) {
	c := m.conn
	c.onChange = nil
	c.Close(now, "")
	if c.link != nil && c.err == nil {
		c.link.Abort(now)
		// A member that has gone must not delay this endpoint's shutdown.
		c.closeProgress, c.removeAt = c.link.Stats().Progress, now.Add(memberCloseTimeout+4*m.RTT())
	}
}
