package membership

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// introductionTimeout is how long a new link may wait for the link to the host and then for the
// peer's Reply. It leaves the server most of [replication.LinkTimeout].
const introductionTimeout = time.Second

// A hostIntroducer makes the first attempt at a link that exists only for a change of host. It waits until
// the game can play, and then passes the handshake over both members' links to the host, which costs the server nothing.
type hostIntroducer struct {
	link *memberLink
	// isFinished is true on the dialing side once the attempt has succeeded or been given up.
	isFinished bool
	// dialedID is the ID of the connection whose Hello has been sent, or zero.
	dialedID wire.LinkID
	// received is the peer's latest introduction, until it has been handled.
	received *wire.Introduction
}

// queueIntroduction passes introduction, which came from the host, to the link to its origin.
func (t *linkTable) queueIntroduction(now time.Time, introduction *wire.Introduction) {
	if l := t.byID[introduction.Member]; l != nil {
		l.introducer.received = introduction
		t.member.ScheduleAt(now)
	}
}

// advanceIntroduction handles the peer's introduction, and starts or gives up this member's.
// It reports whether an attempt is pending, in which case the link must not dial through the server.
func (i *hostIntroducer) advanceIntroduction(now time.Time) (isPending bool) {
	received, isDialer := i.received, i.link.isDialer()
	i.received = nil
	switch {
	case received == nil:
	case !isDialer && received.Hello != nil:
		i.respondToHello(now, received)
	case isDialer && !i.isFinished && i.dialedID != 0 && received.Link == i.dialedID:
		i.handleReply(now, received)
	}
	if isDialer && !i.isFinished {
		i.advanceDial(now)
	}
	return isDialer && !i.isFinished
}

// advanceDial sends the Hello once the link to the host is open, and gives up if the host cannot introduce the peer in time.
func (i *hostIntroducer) advanceDial(now time.Time) {
	l, m := i.link, i.link.member
	hostLink, address := m.links.byID[m.state.HostState.Host], m.client.transport.IntroductionAddress()
	isPossible := !l.isUrgent() && address.IsValid() && hostLink != nil && !hostLink.isUnresponsive &&
		(!hostLink.isOpen() || hostLink.conn.AllowsDirect()) &&
		m.state.Member(hostLink.peerID).Profile.Acknowledges && m.state.Member(l.peerID).Profile.Acknowledges
	switch {
	case !isPossible || m.checkDeadline(now, l.createdAt.Add(introductionTimeout)):
		i.isFinished = true
		if i.dialedID != 0 {
			l.closeConn(now)
		}
	case i.dialedID == 0 && l.conn == nil && hostLink.isOpen():
		var hello []byte
		l.conn, i.dialedID, hello = m.client.transport.Dial(now, l.handleConnChange)
		m.replicator.SendIntroduction(now, wire.Introduction{Member: l.peerID, Link: i.dialedID, ReflexiveAddr: wire.Addr{AddrPort: address}, Hello: hello})
	}
}

// respondToHello accepts or refuses the peer's request. It never replaces a connection, which
// may be the later one that the peer dialed through the server.
func (i *hostIntroducer) respondToHello(now time.Time, request *wire.Introduction) {
	l, transport := i.link, i.link.member.client.transport
	response := request.Refusal()
	if l.conn == nil && !l.isUrgent() && l.allowAccept(now) {
		l.conn, response.Reply = transport.AcceptIntroduction(now, i.describePeer(request), l.handleConnChange)
	}
	if response.Reply != nil {
		response.ReflexiveAddr.AddrPort = transport.IntroductionAddress()
	}
	l.member.replicator.SendIntroduction(now, response)
}

// handleReply opens the dialed connection with the peer's response, or closes it after a refusal.
func (i *hostIntroducer) handleReply(now time.Time, response *wire.Introduction) {
	l := i.link
	i.isFinished = true
	if response.Reply == nil || !l.member.client.transport.FinishIntroduction(now, i.describePeer(response), response.Reply) {
		l.closeConn(now)
		return
	}
	l.updateUrgency(now)
	l.handleConnChange(now)
}

// describePeer returns introduction as a PeerInfo. The key and subject are the lobby's, so the host cannot impersonate the peer.
func (i *hostIntroducer) describePeer(introduction *wire.Introduction) *wire.PeerInfo {
	m := i.link.member
	peer := m.state.Member(i.link.peerID)
	return &wire.PeerInfo{
		Link: introduction.Link, ReflexiveAddr: introduction.ReflexiveAddr, Hello: introduction.Hello,
		Handle: m.handle, Member: peer.ID, Peer: peer.Key, Subject: peer.Subject,
	}
}
