package membership

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	maxDialInterval = 2 * time.Second
	// A packet within recentPacketAge ends a member's being reported as unresponsive.
	recentPacketAge = 125 * time.Millisecond
)

// acceptRate limits a member's new links, since each may cost the host a snapshot.
var acceptRate = ratelimit.Rate{PerSecond: 1, Burst: 11}

// A linkTable holds a member's links to other members.
type linkTable struct {
	member *Member
	byID   map[wire.MemberID]*memberLink
}

// reconcileWithLobby keeps a link for each member that the lobby links to this one, and no other.
func (t *linkTable) reconcileWithLobby(now time.Time) {
	m := t.member
	for id, l := range t.byID {
		if peer := m.state.Member(id); peer == nil || peer.Incarnation != l.incarnation || !m.state.ShouldLink(m.id, id) {
			t.removeLink(now, l)
		} else {
			l.updateUrgency(now)
		}
	}
	for i := range m.state.Members {
		if peer := &m.state.Members[i]; peer.AwaySince == 0 && m.state.ShouldLink(m.id, peer.ID) && t.byID[peer.ID] == nil {
			l := &memberLink{member: m, peerID: peer.ID, incarnation: peer.Incarnation, createdAt: now, nextDial: now}
			l.introducer.link = l
			t.byID[peer.ID] = l
		}
	}
}

// acceptConn accepts the connection of peerInfo's member, in place of any earlier one.
func (t *linkTable) acceptConn(now time.Time, peerInfo *wire.PeerInfo) {
	m, l := t.member, t.byID[peerInfo.Member]
	if l == nil || m.state.Member(l.peerID).Key != peerInfo.Peer || !l.allowAccept(now) {
		return
	}
	l.detachAndClose(now)
	l.conn = m.client.transport.Accept(now, peerInfo, l.handleConnChange)
	l.updateUrgency(now)
}

// closeAll closes every link's connection. The links dial again.
func (t *linkTable) closeAll(now time.Time) {
	for _, l := range t.byID {
		l.detachAndClose(now)
	}
}

func (t *linkTable) removeLink(now time.Time, l *memberLink) {
	l.detachAndClose(now)
	delete(t.byID, l.peerID)
}

// A memberLink is the link to one incarnation of another member. It dials again
// whenever its connection ends, and gives each open one to the replicator.
type memberLink struct {
	member      *Member
	peerID      wire.MemberID
	incarnation wire.Incarnation
	createdAt   time.Time

	conn Conn // nil between attempts
	// isAttached is true while the replicator has conn.
	isAttached             bool
	dialingSince, nextDial time.Time
	// lastReceivedBefore is when the last packet arrived on an earlier connection.
	lastReceivedBefore time.Time
	// isUnresponsive is set by the healthReporter and isTimedOut by the outageDetector.
	// With either, the next packet wakes the member.
	isUnresponsive, isTimedOut bool
	// acceptBucket runs on the time since createdAt.
	acceptBucket ratelimit.Bucket
	introducer   hostIntroducer
}

// allowAccept charges one connection from the peer to acceptRate, and reports whether it is within that.
func (l *memberLink) allowAccept(now time.Time) bool {
	return l.acceptBucket.Take(now.Sub(l.createdAt), acceptRate, 1)
}

func (l *memberLink) isOpen() bool { return l.conn != nil && l.conn.IsOpen() && !l.conn.HasEnded() }

// isDialer reports whether this member dials the peer. The one that joined later does, since it already has when it joins.
func (l *memberLink) isDialer() bool { return l.member.ownRecord().Incarnation > l.incarnation }

// isUrgent reports whether messages wait for the link. None do on one that
// exists only for a change of host, until such a change begins.
func (l *memberLink) isUrgent() bool {
	m := l.member
	hostState := &m.state.HostState
	return m.isHost || l.peerID == hostState.Host || hostState.Handover != 0 || m.state.Settings.Mesh
}

// updateUrgency passes isUrgent to the connection, if there is one.
func (l *memberLink) updateUrgency(now time.Time) {
	if l.conn != nil {
		l.conn.SetUrgent(now, l.isUrgent())
	}
}

// lastReceived returns when the last packet arrived on any connection, or the zero time.
func (l *memberLink) lastReceived() time.Time {
	if l.conn == nil {
		return l.lastReceivedBefore
	}
	return timer.Latest(l.lastReceivedBefore, l.conn.LastReceived())
}

// handleConnChange is called whenever the connection may have opened, ended or received a packet.
func (l *memberLink) handleConnChange(now time.Time) {
	m := l.member
	if l.conn.IsOpen() && !l.isAttached {
		l.isAttached, l.dialingSince = true, time.Time{}
		m.replicator.LinkOpened(now, l.peerID, l.conn)
	}
	hasRecovered := (l.isUnresponsive || l.isTimedOut) && now.Sub(l.lastReceived()) < recentPacketAge
	if hasRecovered || l.conn.HasEnded() {
		l.isTimedOut = false
		m.ScheduleAt(now)
	}
	m.replicator.LinkReady(now, l.peerID)
}

// ensureConn makes the link's first connection, and replaces one that has ended once its messages have been read.
func (l *memberLink) ensureConn(now time.Time) {
	m := l.member
	if l.conn != nil && l.conn.HasEnded() && (!m.replicator.HasUnreadMessages(l.peerID) || !l.isAttached) {
		l.detachAndClose(now)
	}
	isIntroducing := l.introducer.advanceIntroduction(now)
	switch {
	case l.conn != nil:
	case m.state.Member(l.peerID).AwaySince != 0:
		m.links.removeLink(now, l)
	case !isIntroducing && l.isDialer() && m.binding.isBound && m.checkDeadline(now, l.nextDial):
		request := wire.ConnectRequest{Handle: m.handle, Member: l.peerID}
		l.conn, request.Link, request.Hello = m.client.transport.Dial(now, l.handleConnChange)
		l.dialingSince = timer.Earliest(l.dialingSince, now)
		l.nextDial = timer.NextRetryTime(now, l.dialingSince, 2, maxDialInterval)
		m.client.transport.Request(now, wire.ClientMessage{Connect: &request})
	}
}

// detachAndClose takes the connection, if there is one, from the replicator and closes it.
func (l *memberLink) detachAndClose(now time.Time) {
	if l.isAttached {
		l.member.replicator.LinkClosed(now, l.peerID)
	}
	l.closeConn(now)
}

// closeConn closes a connection that the replicator does not use.
func (l *memberLink) closeConn(now time.Time) {
	if l.conn != nil {
		l.lastReceivedBefore = l.lastReceived()
		l.conn.Close(now)
		l.conn, l.isAttached = nil, false
	}
}
