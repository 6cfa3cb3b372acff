package membership

import (
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Transport connects a [Client] to the server and to other members. Its owner calls the
// Client's methods of [endpoint.SessionHandler], and afterwards sends what they have queued.
type Transport interface {
	// Request sends request to the server, or drops it if there is no link.
	Request(now time.Time, request wire.ClientMessage)
	// ReleaseHandle reports that handle will make no more requests.
	ReleaseHandle(handle wire.SessionHandle)
	// Dial starts a connection, whose id and hello the caller sends to the peer through
	// the server. onChange is called when conn may have opened, ended or received a packet.
	Dial(now time.Time, onChange func(now time.Time)) (conn Conn, id wire.LinkID, hello []byte)
	// Accept admits the member of peerInfo, with onChange as for Dial. It returns nil if the Hello is malformed.
	Accept(now time.Time, peerInfo *wire.PeerInfo, onChange func(now time.Time)) Conn
	// IntroductionAddress returns the address with which the host may introduce this player, or the zero value if only the server may.
	IntroductionAddress() netip.AddrPort
	// AcceptIntroduction is Accept for a peerInfo that came through the host, to which the caller returns reply.
	// Both results are nil if the peer must connect through the server.
	AcceptIntroduction(now time.Time, peerInfo *wire.PeerInfo, onChange func(now time.Time)) (conn Conn, reply []byte)
	// FinishIntroduction opens the dialed connection that peerInfo names with reply, and reports whether it could.
	FinishIntroduction(now time.Time, peerInfo *wire.PeerInfo, reply []byte) bool

	// IsServerResponsive reports whether a link to the server is up and acknowledged.
	IsServerResponsive(now time.Time) bool
	// Reach estimates how easily peers can open a direct path to this player.
	Reach() wire.Reachability
	// MeasureRTTs returns this player's RTTs to the server's landmarks, which may be empty.
	// If isReady is false, a call of [Client.HandleRTTs] follows.
	MeasureRTTs(now time.Time) (rtts wire.RTTVector, isReady bool)
	// StatusError returns the error for a status whose code is not specific to lobbies.
	StatusError(status wire.Status) error
	// FatalHandshakeError returns the server's authenticated rejection of this player, or nil.
	FatalHandshakeError() error
	// Diagnose returns the most likely reason why a request has had no response.
	Diagnose() error
	// ExtendDeadline postpones the deadline of a request with timeout while the server's admission queue advances.
	ExtendDeadline(deadline time.Time, timeout time.Duration) time.Time
}

// A Conn is a connection to another member. The methods of [replication.Link] that
// send, receive or count need an open one.
type Conn interface {
	replication.Link
	// IsOpen reports whether the handshake has finished. It stays true after the end.
	IsOpen() bool
	// HasEnded reports whether the connection has failed or been closed.
	HasEnded() bool
	// SetUrgent says whether the session is waiting for the connection. If it is not, that may be slower to open or recover, and cost the server less.
	SetUrgent(now time.Time, isUrgent bool)
	// Close discards unacknowledged messages, and stops the calls of onChange.
	Close(now time.Time)
}

// EngineTransport is the [Transport] of a real endpoint. Each of its Conns is an [endpoint.MemberConn].
type EngineTransport struct{ endpoint.SessionPort }

// Dial implements [Transport].
func (t EngineTransport) Dial(now time.Time, onChange func(time.Time)) (Conn, wire.LinkID, []byte) {
	conn, hello := t.DialMember(now, onChange)
	return conn, conn.Conn().ID(), hello
}

// Accept implements [Transport].
func (t EngineTransport) Accept(now time.Time, peerInfo *wire.PeerInfo, onChange func(time.Time)) Conn {
	conn, ok := t.AcceptMember(now, peerInfo, onChange)
	if !ok {
		return nil
	}
	return conn
}

// AcceptIntroduction implements [Transport].
func (t EngineTransport) AcceptIntroduction(now time.Time, peerInfo *wire.PeerInfo, onChange func(time.Time)) (Conn, []byte) {
	conn, reply := t.SessionPort.AcceptIntroduction(now, peerInfo, onChange)
	if reply == nil {
		return nil, nil
	}
	return conn, reply
}
