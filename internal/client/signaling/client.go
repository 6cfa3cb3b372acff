// Package signaling is the signaling client. It maintains one link to the server
// over the best available path, and restores the client's codes and pairs
// on each new link. It does no I/O: one owner passes it packets and the time,
// and calls [Client.Advance] after any other call and at [Client.Deadline].
package signaling

import (
	"crypto/ed25519"
	"crypto/hmac"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The errors of a handshake with a server that responds, other than a [link.VersionError].
var (
	// ErrWrongKey is unauthenticated: anyone on the path could have caused it.
	ErrWrongKey = errors.New("the server's key is not the one in the URL")
	// ErrExpiredKey is for a key whose certificate from the root key has expired. It matches ErrWrongKey.
	ErrExpiredKey = fmt.Errorf("%w any more: its certificate has expired", ErrWrongKey)
	// ErrFull is for a server that refuses new clients.
	ErrFull = errors.New("the server takes no more clients")
	// ErrBusy is for a Retry with a backoff. It is unauthenticated too.
	ErrBusy = errors.New("the server has more clients arriving than it can take at once")
)

// Stream is the address that stands for the TCP or TLS stream to the server.
var Stream netip.AddrPort

// Config configures a [Client].
type Config struct {
	Identity link.Identity
	Root     [ed25519.PublicKeySize]byte
	// Certificates may be nil. Clients that share it must have one owner.
	Certificates *CertificateCache
	// Hidden asks the server not to give this endpoint's address to peers.
	Hidden bool
	// Token, if not empty, is sent first on each link.
	Token string
	// IsStreamFirst makes a handshake use the stream without first waiting for UDP.
	IsStreamFirst bool
	// Send sends packet, which it must not retain, to a UDP address or to Stream.
	Send func(to netip.AddrPort, packet []byte)
}

// A Client is an endpoint's connection to one signaling server.
type Client struct {
	config Config
	paths  []serverPath
	requests

	link               *link.Link // nil while disconnected
	activePath         netip.AddrPort
	serverParameters   wire.ServerParameters
	reflexiveAddr      netip.AddrPort
	lastHandshakeError error
	outcome            *wire.JoinOutcome
	relayReports       relayReportQueue

	// initiator is the handshake in progress, or nil. An old link stays in use until it succeeds.
	initiator          *link.Initiator
	handshakeID        wire.LinkID
	handshakeStartedAt time.Time
	restartAt          time.Time
	lookupCount        int
	// retryAfter is the end of the backoff in the latest Retry received over UDP.
	retryAfter time.Time
	queue      queueStatus
	// peerUnresponsiveAt is when a peer was last reported as unresponsive.
	peerUnresponsiveAt time.Time

	// waitingSince is when the client began to wait for a response, or zero if it expects none.
	waitingSince, lastAckAt time.Time
	// isRoutineCheck is set if the wait is a periodic check, with no sign of failure.
	isRoutineCheck bool
	// hasTimedOut is true from a timeout until the server's next response, even if the wait restarts.
	hasTimedOut       bool
	heartbeatInterval time.Duration
	heartbeatAt       time.Time
	// heartbeatsUntilAck counts the heartbeats before the next that requests an acknowledgement, which
	// shows that the server is alive and refreshes NATs that count only inbound packets.
	heartbeatsUntilAck uint16
	upgradeAt          time.Time
	pathSelectedAt     time.Time
	// streamDrainDeadline is when to close the stream that the link has left, or zero.
	streamDrainDeadline time.Time
	// lastAdvanceAt is the time of the last Advance. Earlier deadlines have been handled.
	lastAdvanceAt time.Time

	scratch [wire.MaxPacket]byte
}

// New returns a client that connects once [Client.SetAddrs] or [Client.SetStream] gives it a path.
func New(now time.Time, config Config) *Client {
	return &Client{config: config, waitingSince: now, requests: newRequests()}
}

// ActivePath returns the link's path, and reports whether there is a link.
func (c *Client) ActivePath() (netip.AddrPort, bool) { return c.activePath, c.link != nil }

// ReflexiveAddr returns the latest server-reflexive address. Its port is zero over a stream.
func (c *Client) ReflexiveAddr() netip.AddrPort { return c.reflexiveAddr }

// SecondPort returns the server's other STUN port, or zero.
func (c *Client) SecondPort() uint16 { return c.serverParameters.SecondPort }

// HasLandmarks returns wire.ServerParameters.HasLandmarks of the latest link.
func (c *Client) HasLandmarks() bool { return c.serverParameters.HasLandmarks }

// RTT returns the round-trip time to the server. There must be a link.
func (c *Client) RTT() time.Duration { return c.link.Stats().RTT }

// IsResponsive reports whether there is a link and no response is overdue at now.
func (c *Client) IsResponsive(now time.Time) bool {
	return c.link != nil && (c.waitingSince.IsZero() || now.Sub(c.waitingSince) < responseTimeout)
}

// responseDeadline returns when the server counts as unresponsive, or the zero time if no response is
// expected.
func (c *Client) responseDeadline() time.Time {
	if c.waitingSince.IsZero() {
		return time.Time{}
	}
	return timer.Latest(c.waitingSince, c.retryAfter).Add(responseTimeout)
}

func (c *Client) ownsLinkID(id wire.LinkID) bool {
	return id == c.handshakeID || c.link != nil && id == c.link.ID()
}

// LastHandshakeError returns the error of the last handshake, or nil if it did not fail.
func (c *Client) LastHandshakeError() error { return c.lastHandshakeError }

// Receive handles packet, with header, from the server address from. An error says why it was dropped.
func (c *Client) Receive(now time.Time, from netip.AddrPort, header wire.Header, packet []byte) error {
	switch {
	case header.Type == wire.TypeReply && c.initiator != nil && header.Link == c.handshakeID:
		return c.finishHandshake(now, from, packet)
	case header.Type == wire.TypeRetry && c.initiator != nil && header.Link == c.handshakeID:
		return c.handleRetry(now, from, packet)
	case c.link == nil || header.Link != c.link.ID() || header.Type == wire.TypeReply || header.Type == wire.TypeRetry:
		return link.ErrReplayed
	case header.Type == wire.TypeReset:
		if !hmac.Equal(packet[wire.HeaderSize:], c.serverParameters.ResetToken[:]) {
			c.requestAck(now) // the server may have assigned this ID to another link
			return link.ErrForged
		}
		c.link = nil
		c.startWaiting(now, now)
		return nil
	}
	encoded, err := c.link.Unpack(now, packet)
	if encoded == nil {
		return err
	}
	message, err := wire.Decode[wire.ServerControlDatagram](encoded)
	switch {
	case err != nil:
	case message.Challenge != nil:
		c.handleChallenge(now, from, *message.Challenge)
	case message.HeartbeatAck != nil && from == c.activePath:
		c.reflexiveAddr, c.lastAckAt, c.waitingSince = message.HeartbeatAck.ReflexiveAddr.AddrPort, now, time.Time{}
		c.hasTimedOut = false
		interval := min(max(time.Duration(message.HeartbeatAck.HeartbeatMillis)*time.Millisecond, minHeartbeatInterval), maxHeartbeatInterval)
		c.heartbeatInterval, c.heartbeatAt, c.heartbeatsUntilAck = interval, c.heartbeatAt.Add(interval-c.heartbeatInterval), message.HeartbeatAck.HeartbeatsUntilAck
		// The link works, so any new handshake is abandoned.
		c.initiator, c.restartAt, c.lastHandshakeError = nil, time.Time{}, nil
		c.queue.leaveQueue(now)
	}
	return err
}

// finishHandshake handles reply, which arrived on the path from, and restores the client's requests on
// the new link.
func (c *Client) finishHandshake(now time.Time, from netip.AddrPort, reply []byte) error {
	rejection, err := c.establishLink(now, from, reply, link.ServerLimits(nil), func(key wire.Key, parameters wire.ServerParameters) error {
		switch {
		case !c.config.Certificates.verifySignature(parameters.Certificate, c.config.Root, key):
			return ErrWrongKey
		case parameters.Certificate.Expired(now):
			return ErrExpiredKey
		}
		return nil
	})
	if err != nil {
		return err
	}
	if rejection != nil {
		// Another address may belong to another node, which may have capacity.
		if !errors.Is(rejection, ErrFull) || !c.hasUnrefusedAlternative(c.findPath(from)) {
			c.lastHandshakeError = rejection
		}
		return nil
	}
	c.heartbeatInterval, c.heartbeatAt = minHeartbeatInterval, now.Add(minHeartbeatInterval)
	c.restoreRequests(now)
	return nil
}

// CheckLiveness requests an acknowledgement from the server, unless one is recent. Call it when a peer becomes
// unresponsive.
func (c *Client) CheckLiveness(now time.Time) {
	c.peerUnresponsiveAt = now
	c.requestAck(now)
}

func (c *Client) requestAck(now time.Time) {
	if (c.waitingSince.IsZero() || c.isRoutineCheck) && now.Sub(c.lastAckAt) >= checkInterval {
		c.startWaiting(now, now)
	}
}

// RetryNow resolves the server's name again and retries every path at once. Call it when the network changes.
func (c *Client) RetryNow(now time.Time) {
	c.lookupCount++
	c.startWaiting(now, now)
}

// RequestSecondPortAck asks the server to send an acknowledgement from its second port.
func (c *Client) RequestSecondPortAck() {
	if c.link != nil {
		c.sendHeartbeat(c.activePath, wire.Heartbeat{ChangePort: true})
	}
}

// Advance sends the packets that are due at now.
func (c *Client) Advance(now time.Time) {
	c.lastAdvanceAt = now
	c.hasTimedOut = c.hasTimedOut || !c.IsResponsive(now)
	if c.link != nil {
		c.sendRequests(now)
		c.flushLink(now)
		if timer.IsDue(now, c.stallDeadline()) {
			c.startWaiting(now, now)
		}
		if timer.IsDue(now, c.heartbeatAt) {
			c.heartbeatAt = now.Add(c.heartbeatInterval)
			if c.waitingSince.IsZero() && c.heartbeatsUntilAck == 0 {
				c.startWaiting(now, now)
				c.isRoutineCheck = true
			} else {
				c.heartbeatsUntilAck = max(c.heartbeatsUntilAck, 1) - 1
				c.sendHeartbeat(c.activePath, wire.Heartbeat{})
			}
		}
	}
	if c.waitingSince.IsZero() {
		c.probeBetterPaths(now)
	} else {
		c.probePaths(now)
	}
}

// Deadline returns when to call [Client.Advance] next.
func (c *Client) Deadline() time.Time {
	deadline := c.pathsDeadline()
	if c.streamDrainDeadline.After(c.lastAdvanceAt) {
		deadline = timer.Earliest(deadline, c.streamDrainDeadline)
	}
	if c.link == nil {
		return deadline
	}
	return timer.Earliest(deadline, c.link.Deadline(), c.stallDeadline(), c.heartbeatAt, c.resendDeadline())
}

// stallDeadline returns when unacknowledged requests cause a check of the link, or the zero time.
func (c *Client) stallDeadline() time.Time {
	since := c.link.UnackedSince()
	if since.IsZero() || !c.waitingSince.IsZero() {
		return time.Time{}
	}
	return timer.Latest(since, c.lastAckAt).Add(checkInterval + 2*c.RTT())
}

// Close sends one close packet. If that is lost, the server removes the client when its lease expires.
func (c *Client) Close(now time.Time) {
	if c.link != nil {
		c.flushLink(now)
		c.link.Abort(now)
		c.flushLink(now)
	}
}

func (c *Client) flushLink(now time.Time) {
	for packet := c.link.Pack(now, c.scratch[:0]); packet != nil; packet = c.link.Pack(now, c.scratch[:0]) {
		c.config.Send(c.activePath, packet)
	}
}

// ReportOutcome attaches outcome to the next heartbeat, replacing any that is unsent.
func (c *Client) ReportOutcome(outcome wire.JoinOutcome) { c.outcome = &outcome }

func (c *Client) sendHeartbeat(to netip.AddrPort, heartbeat wire.Heartbeat) {
	if to == c.activePath {
		heartbeat.JoinOutcome, c.outcome = c.outcome, nil
		heartbeat.RelayReport = c.relayReports.popReport()
	}
	c.config.Send(to, c.link.SealControlDatagram(c.scratch[:0], wire.Encode(wire.ServerControlDatagram{Heartbeat: &heartbeat})))
}
