package traversal

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	maxPairs = 2 * wire.MaxCandidates
	// checkTimeout ends the checks of a pair that was never validated, or that
	// is no better than a healthy selected pair.
	checkTimeout = 4 * time.Second
	// keepaliveInterval is below the shortest NAT mapping timeout seen in the field, 10 s.
	keepaliveInterval = 5 * time.Second
	// minTriggeredCheckInterval keeps a peer from triggering checks in a tight loop.
	minTriggeredCheckInterval = 20 * time.Millisecond
	// maxRetransmitInterval caps the backoff of check requests and offers.
	maxRetransmitInterval = 3 * time.Second
	// idlePairTTL keeps an unselected direct pair for as long as the peer may be using it.
	idlePairTTL = 3 * keepaliveInterval
	// lostPairTTL keeps a direct pair that was once validated while no other direct pair works.
	lostPairTTL = 10 * time.Minute
)

// A candidatePair is one path with the state of its connectivity checks. A
// check is a [wire.Ping] that the peer echoes on the same path.
type candidatePair struct {
	Path
	// token is a random nonzero value that a response must echo.
	token uint64
	// isValid is true from a successful check until the path is considered failed.
	isValid bool
	// isSelected is maintained by the pathSelector. A selected pair is never evicted.
	isSelected bool
	rtt        time.Duration
	// isExtraRelay is true for a relay path other than the negotiated one. Only a trial selects it.
	isExtraRelay bool
	counts       packetCounts
	// checkingSince is when the pending check began; zero if none is pending.
	checkingSince                        time.Time
	lastRequestSent, nextRequestAt       time.Time
	addedAt, lastReceived, lastValidated time.Time
}

func (pair *candidatePair) isChecking() bool { return !pair.checkingSince.IsZero() }

// lastActivity returns the time from which the pair's TTL is counted.
func (pair *candidatePair) lastActivity() time.Time {
	return timer.Latest(pair.addedAt, pair.lastReceived)
}

// startCheck begins a new check at now, which resets the retransmission backoff.
func (pair *candidatePair) startCheck(now time.Time) {
	pair.checkingSince = now
	pair.nextRequestAt = now
}

// invalidateAndCheck treats the pair as failed until the check that it starts at now succeeds.
func (pair *candidatePair) invalidateAndCheck(now time.Time) {
	pair.isValid = false
	pair.startCheck(now)
}

// triggerCheck schedules the next request as early as minTriggeredCheckInterval
// allows, and starts a check if none is pending.
func (pair *candidatePair) triggerCheck(now time.Time) {
	if !pair.isChecking() {
		pair.checkingSince = now
	}
	pair.nextRequestAt = timer.Latest(now, pair.lastRequestSent.Add(minTriggeredCheckInterval))
}

// markValid completes the pending check at now with a round-trip time of rtt.
func (pair *candidatePair) markValid(now time.Time, rtt time.Duration) {
	pair.isValid = true
	pair.lastValidated = now
	pair.rtt = rtt
	pair.checkingSince = time.Time{}
}

// A checklist owns the candidate pairs of one connection. It sends and answers
// connectivity checks and expires unused pairs. It does not select a path.
type checklist struct {
	env       Env
	timer     *wakeTimer
	addresses *addressSet
	sockets   *socketSet
	random    *rand.Rand

	// epoch is the origin of the timestamps in check requests.
	epoch time.Time
	// pairs has at most maxPairs elements. The first is the path through the server.
	pairs []*candidatePair
}

// startAt sets the epoch to now and adds the path through the server, which a
// handshake that took rtt has validated.
func (c *checklist) startAt(now time.Time, rtt time.Duration) {
	c.epoch = now
	c.findOrAddPair(now, Path{Kind: Rendezvous}).markValid(now, rtt)
}

func (c *checklist) rendezvousPair() *candidatePair { return c.pairs[0] }

func (c *checklist) hasValidDirectPair() bool {
	return slices.ContainsFunc(c.pairs, func(pair *candidatePair) bool { return pair.Kind == Direct && pair.isValid })
}

// findPair returns the pair for path, or nil.
func (c *checklist) findPair(path Path) *candidatePair {
	for _, pair := range c.pairs {
		if pair.Path == path {
			return pair
		}
	}
	return nil
}

// findOrAddPair returns the pair for path, and adds it if necessary. A full list
// evicts its least recently active evictable pair; if it has none, the result is nil.
func (c *checklist) findOrAddPair(now time.Time, path Path) *candidatePair {
	if pair := c.findPair(path); pair != nil {
		return pair
	}
	if len(c.pairs) >= maxPairs {
		var oldest *candidatePair
		for _, pair := range c.pairs {
			if c.isEvictable(pair) && (oldest == nil || pair.lastActivity().Before(oldest.lastActivity())) {
				oldest = pair
			}
		}
		if oldest == nil {
			return nil
		}
		defer c.removePair(oldest) // after the new pair has retained its socket, which the two may share
	}
	pair := &candidatePair{Path: path, token: c.random.Uint64() | 1, addedAt: now}
	c.pairs = append(c.pairs, pair)
	c.sockets.retainSocket(path.Socket)
	return pair
}

// isServerReflexive reports whether pair leads from the main socket to the peer's server-reflexive address.
func (c *checklist) isServerReflexive(pair *candidatePair) bool {
	return pair.Path == Path{Kind: Direct, Remote: c.addresses.remoteReflexive}
}

// isEvictable reports whether pair may expire or be replaced in a full list.
func (c *checklist) isEvictable(pair *candidatePair) bool {
	return pair.Kind == Direct && !pair.isSelected && !c.isServerReflexive(pair)
}

// removePair removes pair and releases its socket.
func (c *checklist) removePair(pair *candidatePair) {
	c.removePairs(func(other *candidatePair) bool { return other == pair })
}

// removePairs removes each pair for which matches returns true, and releases its socket.
func (c *checklist) removePairs(matches func(*candidatePair) bool) {
	for _, pair := range c.pairs {
		if matches(pair) {
			c.sockets.releaseSocket(pair.Socket)
			pair.isValid = false
		}
	}
	c.pairs = slices.DeleteFunc(c.pairs, matches)
}

// checkDirectPath starts a check from socket to remote, unless that path is selected.
func (c *checklist) checkDirectPath(now time.Time, socket Socket, remote netip.AddrPort) {
	pair := c.findOrAddPair(now, Path{Kind: Direct, Socket: socket, Remote: remote})
	if pair != nil && !pair.isSelected {
		pair.addedAt = now
		pair.startCheck(now)
	}
}

// checkAllCandidates starts a check to the peer's server-reflexive address and
// to each routable candidate that it has offered.
func (c *checklist) checkAllCandidates(now time.Time) {
	if remote := c.addresses.remoteReflexive; remote.Port() != 0 {
		c.checkDirectPath(now, MainSocket, remote)
	}
	for _, candidate := range c.addresses.remoteCandidates {
		if c.addresses.isRoutable(candidate.AddrPort) {
			c.checkDirectPath(now, MainSocket, candidate.AddrPort)
		}
	}
}

// recordPacket records that an authenticated packet arrived on path. An unknown
// direct path is added and checked: it is a peer-reflexive candidate, a mapping
// in the peer's NAT that neither the server nor the peer could have reported.
func (c *checklist) recordPacket(now time.Time, path Path) {
	pair := c.findPair(path)
	if pair == nil && path.Kind == Direct && c.addresses.allowsDirect() {
		pair = c.findOrAddPair(now, path)
		if pair != nil {
			pair.startCheck(now)
			c.timer.wakeNow(now)
		}
	}
	if pair != nil {
		pair.lastReceived = now
	}
}

// handleCheckRequest echoes request on path. The request has opened the peer's
// NAT, so it also triggers a check of path, unless path is valid or is less
// preferred than selectedKind.
func (c *checklist) handleCheckRequest(now time.Time, path Path, request *wire.Ping, selectedKind Kind) {
	c.env.SendControlMessage(path, wire.PeerControlDatagram{Pong: request})
	if pair := c.findPair(path); pair != nil && !pair.isValid && pair.Kind >= selectedKind {
		pair.triggerCheck(now)
	}
}

// matchResponse returns the pair whose check response answers, and the
// round-trip time. The pair is nil if path is unknown, the token is wrong or
// the echoed timestamp is later than now.
func (c *checklist) matchResponse(now time.Time, path Path, response wire.Ping) (*candidatePair, time.Duration) {
	pair, timestamp := c.findPair(path), c.timestampAt(now)
	if pair == nil || response.Token != pair.token || response.Micros > timestamp {
		return nil, 0
	}
	return pair, time.Duration(timestamp-response.Micros) * time.Microsecond
}

// timestampAt returns the microseconds from the epoch to now.
func (c *checklist) timestampAt(now time.Time) uint64 { return uint64(now.Sub(c.epoch).Microseconds()) }

// sendDueChecks removes expired pairs and sends the check requests that are due
// at now. selectedKind and isConnected describe the selected path; they decide
// how long the other pairs are kept and how often they are checked.
func (c *checklist) sendDueChecks(now time.Time, selectedKind Kind, isConnected bool) {
	for _, pair := range slices.Clone(c.pairs) {
		wasValidated := !pair.lastValidated.IsZero()
		ttl := idlePairTTL
		if wasValidated && (selectedKind != Direct || !isConnected) {
			ttl = lostPairTTL
		}
		if c.isEvictable(pair) && c.timer.pollDeadline(now, pair.lastActivity().Add(ttl)) {
			c.removePair(pair)
			continue
		}
		// An address that was never validated may belong to a third party, so it gets few requests.
		isSpeculative := c.isEvictable(pair) && !wasValidated
		isRedundant := isConnected && !pair.isSelected && pair.Kind <= selectedKind
		c.sendRequestIfDue(now, pair, isSpeculative || isRedundant)
	}
}

// sendRequestIfDue sends the next request of pair's pending check if it is due
// at now. With isLowPriority, the check backs off faster and ends after checkTimeout.
func (c *checklist) sendRequestIfDue(now time.Time, pair *candidatePair, isLowPriority bool) {
	if isLowPriority && pair.isChecking() && now.Sub(pair.checkingSince) > checkTimeout {
		pair.checkingSince = time.Time{}
	}
	if !pair.isChecking() || !c.timer.pollDeadline(now, pair.nextRequestAt) {
		return
	}
	backoffDivisor := 8
	if isLowPriority {
		backoffDivisor = 2
	}
	pair.lastRequestSent = now
	pair.nextRequestAt = timer.NextRetryTime(now, pair.checkingSince, backoffDivisor, maxRetransmitInterval)
	c.timer.scheduleAt(pair.nextRequestAt)
	c.env.SendControlMessage(pair.Path, wire.PeerControlDatagram{Ping: &wire.Ping{Token: pair.token, Micros: c.timestampAt(now)}})
}
