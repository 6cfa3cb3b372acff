// Package acceptor is the server side of link establishment, for the rendezvous server and for
// dedicated servers. It answers handshakes, validates client addresses with Retry cookies and
// challenges, and sends stateless resets for links that the server has no state for. It never sends
// an unvalidated address more bytes than it received from it (RFC 9000, section 8).
//
// An [Acceptor] implements the protocol. Its [Server] supplies the keys and the rate limits.
//
// The package does no I/O and is not safe for concurrent use.
package acceptor

import (
	"errors"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The reasons for dropping a packet, besides those of packages link and wire.
var (
	ErrNotAdmitted  = errors.New("the Hello is over a rate limit")
	ErrDeferred     = errors.New("the Hello is left to the server's admission queue")
	ErrFinishDenied = errors.New("the Finish follows a failed one while the server is busy")
	ErrUnknownLink  = errors.New("the packet belongs to no link and completes no handshake")
)

// A Source identifies the socket and the addresses on which a client's packets arrive.
type Source interface {
	comparable
	RemoteAddr() netip.AddrPort
}

// A FiveTuple is the [Source] of an endpoint's packets, to which responses are sent.
type FiveTuple struct {
	Conn   socket.Conn
	Remote netip.AddrPort
	Local  netip.Addr
	// IsStream is true if Conn is a TCP or TLS stream, whose own handshake has validated Remote.
	IsStream bool
}

// RemoteAddr returns o.Remote.
func (o FiveTuple) RemoteAddr() netip.AddrPort { return o.Remote }

// An Action is a server's response to a new Hello.
type Action uint8

// The values of [Action].
const (
	Drop      Action = iota
	SendRetry        // the client repeats the Hello with a cookie
	SendReply        // costs three scalar multiplications
	Defer            // the server responds itself, with [Acceptor.SendRetry] and later [Acceptor.StartHandshake]
)

// A Server is the owner of an [Acceptor], which calls these methods synchronously.
type Server[S Source] interface {
	// Keys returns the server's current identity and secrets.
	Keys() (link.Identity, Secrets)
	// Send sends packet, which it must not retain.
	Send(to S, packet []byte)
	// HasLink reports whether an established link has id.
	HasLink(id wire.LinkID) bool
	// AdmitHello applies the rate limits to a new Hello. hasCookie is true if a valid cookie came with it.
	AdmitHello(now time.Time, from S, hasCookie bool) Action
	// BuildParameters returns the payload of the Reply to from, without its reset token. If the
	// payload has a non-zero StatusCode, the acceptor keeps no state for the handshake.
	BuildParameters(from S) wire.ServerParameters
	// AllowRepeatedFinish reports whether to process a Finish for a handshake whose last one failed.
	AllowRepeatedFinish(now time.Time) bool
	// AllowReset applies the rate limit for stateless resets.
	AllowReset(now time.Time, to S) bool
}

// Config holds the fixed parameters of an [Acceptor].
type Config struct {
	// Limits are those of each accepted link. Nil selects the defaults.
	Limits *link.Limits
	// Node names this node of a cluster, and is otherwise empty. See [Secrets.ResetToken].
	Node string
	// MaxHandshakes bounds the pending handshakes, of about 1.5 KiB each, by evicting the oldest.
	// If it is zero, the rate that [Server.AdmitHello] allows must bound them.
	MaxHandshakes int
	// FixedLinkIDs is true if a client keeps its link ID for a whole join. A different Hello then
	// replaces its pending handshake, and a retransmitted one restarts the timeout. Otherwise the
	// client soon chooses another ID, so the first is dropped and the second extends nothing.
	FixedLinkIDs bool
}

// An Acceptor performs the server side of handshakes, and holds those that are pending.
type Acceptor[S Source] struct {
	server     Server[S]
	config     Config
	handshakes handshakeTable[S]
	cookies    cookieSigner
	scratch    [max(ResetSize, wire.QueuedRetrySize)]byte
}

// NewAcceptor returns an acceptor for server that starts at now.
func NewAcceptor[S Source](now time.Time, server Server[S], config Config) *Acceptor[S] {
	return &Acceptor[S]{server: server, config: config, cookies: newCookieSigner(now)}
}

// HandleHello responds to packet, which has header and is a Hello with or without a cookie. It
// returns nil if it sent a Reply, and [ErrNotAdmitted] or [ErrDeferred] if [Server.AdmitHello] did not allow one.
func (a *Acceptor[S]) HandleHello(now time.Time, from S, header wire.Header, packet []byte) error {
	request, err := parseHello(header, packet)
	if err != nil {
		return err
	}
	id := header.Link
	pending := a.handshakes.findHandshake(from, id)
	switch {
	case pending != nil && pending.responder.MatchesHello(request.Hello):
		a.resendReply(now, pending)
		return nil
	case pending != nil && !a.config.FixedLinkIDs, a.server.HasLink(id):
		return link.ErrReplayed
	case len(request.Hello) < wire.ServerHelloSize:
		return wire.ErrMalformed
	}
	hasCookie := a.cookies.verifyCookie(now, from.RemoteAddr(), request.Cookie)
	switch a.server.AdmitHello(now, from, hasCookie) {
	case SendReply:
		return a.StartHandshake(now, from, id, request.Hello, hasCookie)
	case Defer:
		return ErrDeferred
	case SendRetry:
		a.SendRetry(now, from, wire.Retry{Link: id})
	case Drop:
	}
	return ErrNotAdmitted
}

// SendRetry sends retry with the cookie of the address to.
func (a *Acceptor[S]) SendRetry(now time.Time, to S, retry wire.Retry) {
	retry.Cookie = a.cookies.computeCookie(now, to.RemoteAddr())
	a.server.Send(to, retry.Append(a.scratch[:0]))
}

// parseHello returns the Hello in packet, with a zero cookie if it came without one.
func parseHello(header wire.Header, packet []byte) (wire.HelloWithCookie, error) {
	if header.Type == wire.TypeHello {
		return wire.HelloWithCookie{Hello: packet}, nil
	}
	return wire.ParseHelloWithCookie(packet)
}

func (a *Acceptor[S]) resendReply(now time.Time, pending *handshake[S]) {
	pending.repliedAt = now
	if a.config.FixedLinkIDs {
		a.handshakes.restartTimeout(now, pending)
	}
	a.server.Send(pending.key.from, pending.responder.Reply())
}

// StartHandshake sends the Reply to hello and, unless that refuses the client, stores the handshake.
func (a *Acceptor[S]) StartHandshake(now time.Time, from S, id wire.LinkID, hello []byte, hasCookie bool) error {
	identity, secrets := a.server.Keys()
	parameters := a.server.BuildParameters(from)
	parameters.ResetToken = secrets.ResetToken(a.config.Node, id)
	responder, err := link.Respond(identity, hello, wire.Encode(parameters))
	if err != nil {
		return err
	}
	a.server.Send(from, responder.Reply())
	if parameters.StatusCode != 0 {
		return nil
	}
	a.handshakes.addHandshake(now, &handshake[S]{key: handshakeKey[S]{from, id}, responder: responder, repliedAt: now, hasCookie: hasCookie})
	if a.config.MaxHandshakes != 0 && a.HandshakeCount() > a.config.MaxHandshakes {
		a.handshakes.removeOldest() // under a flood, the oldest is the least likely to complete
	}
	return nil
}

// HandleFinish handles packet, which has header and belongs to no established link. If packet
// completes a handshake, HandleFinish returns the link, to which the caller then passes the same
// packet, and whether the Hello had a valid cookie. A handshake stays pending after an error. If
// none is pending, HandleFinish calls [Acceptor.SendReset] and returns [ErrUnknownLink].
func (a *Acceptor[S]) HandleFinish(now time.Time, from S, header wire.Header, packet []byte) (established *link.Link, hadCookie bool, err error) {
	pending := a.handshakes.findHandshake(from, header.Link)
	switch {
	case pending == nil:
		a.SendReset(now, from, header.Link, len(packet))
		return nil, false, ErrUnknownLink
	case header.Type != wire.TypeFinish:
		return nil, false, ErrUnknownLink
	case pending.hasFailedFinish && !a.server.AllowRepeatedFinish(now):
		return nil, false, ErrFinishDenied
	}
	established, err = pending.responder.Accept(now, packet, now.Sub(pending.repliedAt), a.config.Limits)
	if err != nil {
		pending.hasFailedFinish = true
		return nil, false, err
	}
	a.handshakes.removeHandshake(pending)
	return established, pending.hasCookie, nil
}

// AllowReset reports whether a stateless reset may answer a packet of receivedSize bytes. Resets
// are rate-limited, and never larger than that packet.
func (a *Acceptor[S]) AllowReset(now time.Time, to S, receivedSize int) bool {
	return receivedSize >= ResetSize && a.server.AllowReset(now, to)
}

// SendReset sends a stateless reset for link id, if [Acceptor.AllowReset] allows it.
func (a *Acceptor[S]) SendReset(now time.Time, to S, id wire.LinkID, receivedSize int) {
	if a.AllowReset(now, to, receivedSize) {
		_, secrets := a.server.Keys()
		a.server.Send(to, secrets.AppendReset(a.scratch[:0], a.config.Node, id))
	}
}

// Advance removes the handshakes that have timed out at now, and returns the next timeout or the
// zero time.
func (a *Acceptor[S]) Advance(now time.Time) time.Time { return a.handshakes.removeExpired(now) }

// HandshakeCount returns the number of pending handshakes.
func (a *Acceptor[S]) HandshakeCount() int { return len(a.handshakes.pending) }
