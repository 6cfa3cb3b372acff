package signaling

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// The heartbeat interval that the server assigns is clamped to this range.
	minHeartbeatInterval, maxHeartbeatInterval = time.Second, wire.MaxHeartbeatInterval
	checkInterval                              = 200 * time.Millisecond

	// These are the connection attempt delays (RFC 8305) of the paths that rank below IPv4.
	ipv6Delay   = 50 * time.Millisecond
	streamDelay = 300 * time.Millisecond
	// addressAttemptDelay separates the addresses of one family, which may be different nodes. Without it
	// every node would compute every handshake.
	addressAttemptDelay = 150 * time.Millisecond
	// routineCheckDelay is added to those delays in a routine check, so that a few lost heartbeats do not
	// move the link, and a relayed game, to a stream.
	routineCheckDelay = 2 * time.Second
	// responseTimeout is how long a link or handshake may be unresponsive before it is replaced.
	responseTimeout    = 3 * time.Second
	maxRetryInterval   = 4 * time.Second
	maxRestartInterval = 30 * time.Second
	rejectionBackoff   = time.Second
	// minCookieRetryInterval prevents a retry on every RTT if the server rejects its own cookies.
	minCookieRetryInterval = 100 * time.Millisecond
	// streamDrainTime, plus an RTT, is how long a stream stays open after the link has left it. The server
	// sends on the stream until it learns of the move, and TCP may have to retransmit those packets.
	streamDrainTime = 500 * time.Millisecond
)

// A serverPath is one transport address of the server.
type serverPath struct {
	to                                   netip.AddrPort
	lastSentAt, nextSendAt, backoffUntil time.Time
	// cookie is zero unless the server has asked for one with the Hello.
	cookie wire.Cookie
	// queuedRTT is the RTT of the latest Retry with a queue position, or zero.
	queuedRTT time.Duration
	// attemptIndex is the number of addresses of the same family that are tried first.
	attemptIndex int
	isRefused    bool
}

// hasUnrefusedAlternative reports whether any address in the family of path has not refused the handshake.
func (c *Client) hasUnrefusedAlternative(path *serverPath) bool {
	return slices.ContainsFunc(c.paths, func(other serverPath) bool {
		return !other.isRefused && connectionAttemptDelay(other.to) == connectionAttemptDelay(path.to)
	})
}

// connectionAttemptDelay returns the delay before the path to is tried, which is also its rank. IPv4 is
// first, because that is the family in which the client needs its reflexive address.
func connectionAttemptDelay(to netip.AddrPort) time.Duration {
	switch {
	case to == Stream:
		return streamDelay
	case to.Addr().Is6():
		return ipv6Delay
	default:
		return 0
	}
}

func (c *Client) findPath(to netip.AddrPort) *serverPath {
	if i := slices.IndexFunc(c.paths, func(path serverPath) bool { return path.to == to }); i >= 0 {
		return &c.paths[i]
	}
	return nil
}

// IsServer reports whether addr is one of the server's UDP addresses.
func (c *Client) IsServer(addr netip.AddrPort) bool { return addr != Stream && c.findPath(addr) != nil }

// SetAddrs sets addrs as the UDP addresses that the server's name resolves to.
func (c *Client) SetAddrs(now time.Time, addrs []netip.AddrPort) {
	first := len(c.paths) == 0 && len(addrs) > 0
	c.paths = slices.DeleteFunc(c.paths, func(path serverPath) bool {
		return path.to != Stream && path.to != c.activePath && !slices.Contains(addrs, path.to)
	})
	for _, addr := range addrs {
		if c.findPath(addr) == nil {
			c.paths = append(c.paths, serverPath{to: addr})
		}
	}
	// A random order spreads clients over the nodes, however the resolver sorts them.
	attemptCounts := map[time.Duration]int{}
	for _, i := range rand.Perm(len(c.paths)) {
		family := connectionAttemptDelay(c.paths[i].to)
		c.paths[i].attemptIndex = attemptCounts[family]
		attemptCounts[family]++
	}
	if first {
		c.startWaiting(now, now) // a slow lookup must not consume the connection attempt delays
		c.handshakeStartedAt = now
	}
}

// SetStream records that a stream to the server has opened or closed.
func (c *Client) SetStream(now time.Time, open bool) {
	c.paths = slices.DeleteFunc(c.paths, func(path serverPath) bool { return path.to == Stream })
	c.streamDrainDeadline = time.Time{}
	if open {
		c.paths = append(c.paths, serverPath{to: Stream})
	} else if c.link != nil && c.activePath == Stream && c.waitingSince.IsZero() {
		c.startWaiting(now, now)
	}
}

// ShouldKeepStream reports whether the owner should have a stream open: while [Client.NeedsStream] is
// true, and then while packets may be in flight on it.
func (c *Client) ShouldKeepStream(now time.Time) bool {
	return c.NeedsStream(now) || now.Before(c.streamDrainDeadline)
}

// NeedsStream reports whether the client uses the stream or tries to, because UDP does not work.
func (c *Client) NeedsStream(now time.Time) bool {
	return c.link != nil && c.activePath == Stream || !c.waitingSince.IsZero() && !now.Before(c.firstAttemptTime(Stream))
}

// LookupCount returns a counter that increases whenever the server's name should be resolved again.
func (c *Client) LookupCount() int { return c.lookupCount }

// startWaiting starts waiting for a response at now, and schedules requests for one on all paths from
// first.
func (c *Client) startWaiting(now, first time.Time) {
	c.waitingSince, c.isRoutineCheck = now, false
	for i := range c.paths {
		c.paths[i].nextSendAt = first
	}
}

// firstAttemptTime returns when the path to is first tried in the current wait.
func (c *Client) firstAttemptTime(to netip.AddrPort) time.Time {
	switch {
	case c.link == nil && to == Stream && c.retryAfter.After(c.waitingSince):
		return c.retryAfter.Add(routineCheckDelay) // UDP works, and a stream would add load to a busy server
	case c.link == nil && c.config.IsStreamFirst:
		return c.waitingSince
	case c.link == nil:
		return c.waitingSince.Add(connectionAttemptDelay(to))
	case to == c.activePath:
		return c.waitingSince
	case c.isRoutineCheck:
		return c.waitingSince.Add(connectionAttemptDelay(to) + routineCheckDelay)
	default:
		return c.waitingSince.Add(connectionAttemptDelay(to) + c.RTT())
	}
}

func (c *Client) nextAttemptTime(path *serverPath) time.Time {
	due := timer.Latest(timer.Latest(path.nextSendAt, path.backoffUntil), c.firstAttemptTime(path.to))
	if c.initiator != nil {
		due = timer.Latest(due, c.handshakeStartedAt.Add(time.Duration(path.attemptIndex)*addressAttemptDelay))
	}
	return due
}

// probePaths requests an acknowledgement on each path that is due, and starts a new handshake if the link
// is unresponsive.
func (c *Client) probePaths(now time.Time) {
	if !c.IsResponsive(now) && !now.Before(c.restartAt) {
		if c.initiator != nil || c.link != nil {
			c.lookupCount++
		}
		c.handshakeID, c.handshakeStartedAt = wire.NewServerLinkID(), now
		c.initiator = link.Initiate(c.config.Identity, c.handshakeID, wire.ServerHelloSize)
		c.restartAt = now.Add(min(max(now.Sub(c.waitingSince)/4, responseTimeout), maxRestartInterval))
		for i := range c.paths {
			c.paths[i].nextSendAt = now // so that a reply can arrive before the next restart
		}
	}
	for i := range c.paths {
		path := &c.paths[i]
		if now.Before(c.nextAttemptTime(path)) {
			continue
		}
		path.lastSentAt, path.nextSendAt = now, c.nextRetryTime(now)
		if c.isRoutineCheck && c.link != nil {
			path.nextSendAt = timer.Latest(path.nextSendAt, now.Add(c.ackTimeout()))
		}
		if c.link != nil {
			c.sendHeartbeat(path.to, wire.Heartbeat{RequestAck: true})
		}
		if c.initiator != nil {
			c.config.Send(path.to, c.buildHello(path))
		}
	}
}

// nextRetryTime returns when to repeat a Hello or heartbeat that is sent at now.
func (c *Client) nextRetryTime(now time.Time) time.Time {
	return timer.NextRetryTime(now, c.waitingSince, 8, maxRetryInterval)
}

// ackTimeout returns how long an acknowledgement on the link can normally take.
func (c *Client) ackTimeout() time.Duration { return c.RTT()*3/2 + checkInterval/4 }

func (c *Client) buildHello(path *serverPath) []byte {
	if path.cookie == (wire.Cookie{}) {
		return c.initiator.Hello()
	}
	return wire.HelloWithCookie{Cookie: path.cookie, Flags: c.helloFlags(), Hello: c.initiator.Hello()}.Append(c.scratch[:0])
}

// handleRetry handles a Retry packet. That proves only that its sender saw the Hello, so it delays only
// the path from, and for a bounded time.
func (c *Client) handleRetry(now time.Time, from netip.AddrPort, packet []byte) error {
	retry, err := wire.ParseRetry(packet)
	path := c.findPath(from)
	if err != nil || path == nil {
		return wire.ErrMalformed
	}
	if retry.Backoff > 0 && c.lastHandshakeError == nil {
		c.lastHandshakeError = ErrBusy
	}
	c.queue.recordRetry(now, path, retry)
	if path.cookie != (wire.Cookie{}) {
		retry.Backoff = max(retry.Backoff, minCookieRetryInterval)
	}
	retryAt := now.Add(retry.Backoff)
	path.cookie, path.nextSendAt, path.backoffUntil = retry.Cookie, retryAt, retryAt
	c.restartAt = timer.Latest(c.restartAt, retryAt.Add(responseTimeout))
	if from != Stream {
		c.retryAfter = retryAt
	}
	return nil
}

// probeBetterPaths sends a heartbeat on each path that ranks above the active one. If it works, the server
// responds with a challenge.
func (c *Client) probeBetterPaths(now time.Time) {
	if !timer.IsDue(now, c.upgradeAt) {
		return
	}
	c.upgradeAt = time.Time{}
	for _, path := range c.paths {
		if connectionAttemptDelay(path.to) < connectionAttemptDelay(c.activePath) {
			c.sendHeartbeat(path.to, wire.Heartbeat{})
			c.upgradeAt = timer.NextRetryTime(now, c.pathSelectedAt, 2, maxRetryInterval)
		}
	}
}

// handleChallenge echoes cookie and selects the path from, if that is the active path, ranks above it, or
// replaces an unresponsive one. The server sends a challenge when a heartbeat has a new source address.
func (c *Client) handleChallenge(now time.Time, from netip.AddrPort, cookie wire.Cookie) {
	isActivePathUnresponsive := !c.waitingSince.IsZero() && !now.Before(c.firstAttemptTime(from))
	if from == c.activePath || isActivePathUnresponsive || connectionAttemptDelay(from) < connectionAttemptDelay(c.activePath) {
		if c.activePath == Stream && from != Stream && c.findPath(Stream) != nil {
			c.streamDrainDeadline = now.Add(c.RTT() + streamDrainTime)
		}
		c.selectPath(now, from)
		c.sendHeartbeat(from, wire.Heartbeat{Cookie: cookie, RequestAck: true})
		c.link.PathChanged(now, c.RTT())
	}
}

func (c *Client) selectPath(now time.Time, to netip.AddrPort) {
	c.activePath, c.pathSelectedAt, c.upgradeAt = to, now, now
	c.startWaiting(now, now.Add(c.ackTimeout()))
}

func (c *Client) pathsDeadline() time.Time {
	if c.waitingSince.IsZero() {
		return c.upgradeAt
	}
	deadline := timer.Latest(c.restartAt, c.waitingSince.Add(responseTimeout))
	if streamAttemptAt := c.firstAttemptTime(Stream); streamAttemptAt.After(c.lastAdvanceAt) {
		deadline = timer.Earliest(deadline, streamAttemptAt)
	}
	for i := range c.paths {
		deadline = timer.Earliest(deadline, c.nextAttemptTime(&c.paths[i]))
	}
	return deadline
}
