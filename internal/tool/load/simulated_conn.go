package load

import (
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Without a direct Reply, each side of a real connection sends about this much through the server
// before its direct path takes over. The server cannot read it, so the payload is zeros.
const (
	forwardedPackets  = 4
	forwardedSize     = 53
	forwardedInterval = 20 * time.Millisecond

	peerRTT = 40 * time.Millisecond
)

var handshakeMessage = make([]byte, link.ReplySize(0))

// A simulatedConn replaces a connection to another member. It carries only introductions, and never times out.
type simulatedConn struct {
	owner            *player
	id               wire.LinkID
	key              wire.Key
	onChange         func(time.Time)
	isOpen, hasEnded bool
	// isDirect is set on both ends if the accepting one sends its Reply directly.
	isDirect bool
	// isResponsePending is set on the accepting end until the session has said whether it is urgent.
	isResponsePending bool
	// directReplyAt is when the direct Reply reaches the dialing end, or zero.
	directReplyAt time.Time
	// unsentCount counts the packets that have yet to go through the server.
	unsentCount int
	sendAt      time.Time
	// unpairedHandle is the session's handle if the host has introduced the connection and the server has no pair for it.
	unpairedHandle wire.SessionHandle
	isAcceptor     bool
	// inbox has the unread messages from the other end, which arrive at deliverAt. So does the Finish of an accepted connection.
	inbox     []link.Message
	deliverAt time.Time
}

func (t *sessionTransport) Dial(_ time.Time, onChange func(time.Time)) (membership.Conn, wire.LinkID, []byte) {
	c := &simulatedConn{owner: (*player)(t), id: wire.NewPeerLinkID(), onChange: onChange}
	t.peers = append(t.peers, c)
	return c, c.id, handshakeMessage
}

func (t *sessionTransport) Accept(now time.Time, peerInfo *wire.PeerInfo, onChange func(time.Time)) membership.Conn {
	c := &simulatedConn{owner: (*player)(t), id: peerInfo.Link, key: peerInfo.Peer, onChange: onChange, isAcceptor: true, isResponsePending: true, deliverAt: now}
	t.peers = append(t.peers, c)
	holePunchDelay := time.Duration(peerInfo.DelayMillis) * time.Millisecond
	if dialer := t.group.findOtherEnd(c); dialer != nil && endpoint.IsDirectReplyFaster(holePunchDelay, t.server.ClientForPair(c.id)) {
		c.isDirect, dialer.isDirect, dialer.directReplyAt = true, true, now.Add(holePunchDelay+peerRTT/2)
		t.swarm.timers.ScheduleAt(&dialer.owner.timer, dialer.directReplyAt)
	}
	c.markOpen(now.Add(forwardedInterval))
	return c
}

func (t *sessionTransport) IntroductionAddress() netip.AddrPort {
	return t.server.PrimaryClient().ReflexiveAddr()
}

func (t *sessionTransport) AcceptIntroduction(now time.Time, peerInfo *wire.PeerInfo, onChange func(time.Time)) (membership.Conn, []byte) {
	c := &simulatedConn{owner: (*player)(t), id: peerInfo.Link, onChange: onChange, isAcceptor: true, deliverAt: now}
	t.peers = append(t.peers, c)
	c.openUnpaired(peerInfo)
	return c, handshakeMessage
}

func (t *sessionTransport) FinishIntroduction(_ time.Time, peerInfo *wire.PeerInfo, _ []byte) bool {
	c := (*player)(t).findPeer(peerInfo.Link)
	if c != nil {
		c.openUnpaired(peerInfo)
	}
	return c != nil
}

// openUnpaired opens c as a direct connection to the peer of peerInfo, without the server.
func (c *simulatedConn) openUnpaired(peerInfo *wire.PeerInfo) {
	c.isOpen, c.key, c.unpairedHandle = true, peerInfo.Peer, peerInfo.Handle
}

// Send passes message to the other end if it is an introduction.
func (c *simulatedConn) Send(now time.Time, channel wire.Channel, message []byte) error {
	if envelope, _, _ := wire.ParseEnvelope(message); envelope.Route != wire.RouteIntroduction {
		return nil
	}
	if other := c.owner.group.findOtherEnd(c); other != nil {
		other.inbox = append(other.inbox, link.Message{Channel: channel, Data: slices.Clone(message)})
		other.deliverAt = timer.Earliest(other.deliverAt, now.Add(peerRTT/2))
		c.owner.swarm.timers.ScheduleAt(&other.owner.timer, other.deliverAt)
	}
	return nil
}

func (c *simulatedConn) Next() (link.Message, bool) {
	if len(c.inbox) == 0 || !c.deliverAt.IsZero() {
		return link.Message{}, false
	}
	message := c.inbox[0]
	c.inbox = c.inbox[1:]
	return message, true
}

// deliverMessages has the session read the connections whose messages have arrived at now.
func (p *player) deliverMessages(now time.Time) {
	for _, c := range p.peers {
		if timer.IsDue(now, c.deliverAt) {
			c.deliverAt = time.Time{}
			c.onChange(now)
		}
	}
}

// findOtherEnd returns the other end of c, or nil if that is not a player of g.
func (g *group) findOtherEnd(c *simulatedConn) *simulatedConn {
	for _, p := range g.members {
		if other := p.findPeer(c.id); other != nil && other != c {
			return other
		}
	}
	return nil
}

// SetUrgent sends the JoinResponse of a connection that has just been accepted, unless the direct Reply replaces it.
// It asks the server for the pair of an urgent connection that has none.
func (c *simulatedConn) SetUrgent(now time.Time, isUrgent bool) {
	if isUrgent && c.unpairedHandle != 0 {
		c.owner.server.RestorePair(now, c.unpairedHandle, c.describePair())
		c.unpairedHandle = 0
	}
	if c.isResponsePending && (isUrgent || !c.isDirect) {
		c.owner.server.ClientForPair(c.id).SendJoinResponse(wire.JoinResponse{Link: c.id, Reply: handshakeMessage})
	}
	c.isResponsePending = false
}

func (p *player) findPeer(id wire.LinkID) *simulatedConn {
	if i := slices.IndexFunc(p.peers, func(c *simulatedConn) bool { return c.id == id }); i >= 0 {
		return p.peers[i]
	}
	return nil
}

func (p *player) handlePeerInfo(now time.Time, peerInfo *wire.PeerInfo) {
	if p.findPeer(peerInfo.Link) == nil && peerInfo.Hello != nil {
		p.sessions.HandlePeerInfo(now, peerInfo)
	}
	if c := p.findPeer(peerInfo.Link); c != nil {
		c.key = peerInfo.Peer
	} else {
		p.server.ReleasePair(peerInfo.Link)
	}
}

func (p *player) handleJoinResponse(now time.Time, response *wire.JoinResponse) {
	c := p.findPeer(response.Link)
	if c == nil || c.isOpen {
		return
	}
	if response.StatusCode != 0 {
		c.Close(now)
	} else {
		c.markOpen(now)
	}
	c.onChange(now)
}

// markOpen opens c, pairs it at the server, and schedules its first forwarded packet for sendAt.
func (c *simulatedConn) markOpen(sendAt time.Time) {
	c.isOpen, c.directReplyAt = true, time.Time{}
	if !c.isDirect {
		c.unsentCount, c.sendAt = forwardedPackets, sendAt
	}
	c.owner.server.RecordPair(c.describePair())
}

func (c *simulatedConn) describePair() wire.RestorePairRequest {
	return wire.RestorePairRequest{Link: c.id, Peer: c.key, IsHost: c.isAcceptor}
}

// advancePeers delivers direct Replies, sends what is due through the server, and returns when to call it next.
func (p *player) advancePeers(now time.Time) (next time.Time) {
	for _, c := range p.peers {
		if timer.IsDue(now, c.directReplyAt) && c.key != (wire.Key{}) { // a Reply needs the PeerInfo
			c.markOpen(now)
			c.onChange(now)
			next = now // the session has work
		} else if c.directReplyAt.After(now) {
			next = timer.Earliest(next, c.directReplyAt)
		}
		if c.unsentCount > 0 && !now.Before(c.sendAt) {
			c.unsentCount, c.sendAt = c.unsentCount-1, now.Add(forwardedInterval)
			var packet [forwardedSize]byte
			wire.SealedHeader{Link: c.id}.Append(packet[:0])
			p.server.Forward(packet[:])
		}
		next = timer.Earliest(next, c.deliverAt)
		if c.unsentCount > 0 {
			next = timer.Earliest(next, c.sendAt)
		}
	}
	return next
}

func (c *simulatedConn) IsOpen() bool            { return c.isOpen }
func (c *simulatedConn) HasEnded() bool          { return c.hasEnded }
func (c *simulatedConn) LastReceived() time.Time { return c.owner.swarm.now }
func (*simulatedConn) RTT() time.Duration        { return peerRTT }
func (*simulatedConn) AllowsDirect() bool        { return true }
func (*simulatedConn) Flushed() bool             { return true }
func (*simulatedConn) AcknowledgedBytes() uint32 { return 0 }

func (c *simulatedConn) Close(time.Time) {
	if p := c.owner; !c.hasEnded {
		c.hasEnded = true
		p.server.ReleasePair(c.id)
		p.peers = slices.DeleteFunc(p.peers, func(other *simulatedConn) bool { return other == c })
	}
}
