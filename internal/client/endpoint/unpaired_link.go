package endpoint

import (
	"errors"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxDirectPathDelay bounds the wait for an unpaired link's direct path. Port prediction starts later than that.
const maxDirectPathDelay = time.Second

var errNoDirectPath = errors.New("the member that the host introduced did not respond at its address")

// An unpairedLink is the state of a connection between two members that their host has introduced. The server has no
// pair for it, and so forwards nothing, until both sides have asked for one. It lasts until that pair's PeerInfo arrives.
type unpairedLink struct {
	peer   *peerTransport
	handle wire.SessionHandle
	// isAcceptor is true on the side that sent the Reply.
	isAcceptor bool
	// directPathDeadline is when the direct path must work. It is set when the link opens.
	directPathDeadline time.Time
	// hasReceived is true once a packet of the link has arrived.
	hasReceived bool
	// isPairRequested is true once the server has been asked for the pair.
	isPairRequested bool
	// isAddressWithdrawn is true once traversal no longer has the address that the peer claimed.
	isAddressWithdrawn bool
}

// IntroductionAddress returns the server-reflexive address with which the host may introduce the
// endpoint. It returns the zero value if a first hole punch to that address is unlikely to succeed.
func (p SessionPort) IntroductionAddress() netip.AddrPort {
	if p.Reach() == wire.ReachabilityHard {
		return netip.AddrPort{}
	}
	return p.client.endpoint.addresses.local.ServerReflexive
}

// AllowsDirect is [traversal.Agent.AllowsDirect].
func (m MemberConn) AllowsDirect() bool {
	return m.conn.transport.(*peerTransport).paths.AllowsDirect()
}

// allowsClaimedAddress reports whether packets may be sent to claimed on a peer's word. So that no peer can direct packets
// into the LAN, it must be public and not that of the endpoint's own NAT, or on this machine if the server is too.
func (p SessionPort) allowsClaimedAddress(claimed netip.AddrPort) bool {
	own := p.IntroductionAddress()
	isRemote := socket.IsPublic(claimed.Addr()) && claimed.Addr() != own.Addr()
	return own.IsValid() && claimed.Port() != 0 && (isRemote || claimed.Addr().IsLoopback() && own.Addr().IsLoopback())
}

// AcceptIntroduction is [SessionPort.AcceptMember] for a peerInfo that came through the host. The caller
// returns reply the same way. reply is nil if the peer must connect through the server instead.
func (p SessionPort) AcceptIntroduction(now time.Time, peerInfo *wire.PeerInfo, onChange func(now time.Time)) (conn MemberConn, reply []byte) {
	r := p.client
	if !p.allowsClaimedAddress(peerInfo.ReflexiveAddr.AddrPort) || !peerInfo.Link.IsPeer() || r.endpoint.FindConn(peerInfo.Link) != nil {
		return MemberConn{}, nil
	}
	responder, err := link.Respond(r.endpoint.config.Identity, peerInfo.Hello, nil)
	if err != nil {
		return MemberConn{}, nil
	}
	peer := r.addPeer(now, peerInfo.Link, "", &peerHandshake{responder: responder, isAdmitted: true, rttStart: now})
	peer.conn.onChange = onChange
	startUnpairedLink(now, peer, peerInfo)
	return MemberConn{peer.conn}, responder.Reply()
}

// FinishIntroduction opens the connection from [SessionPort.DialMember] that peerInfo names, with the reply
// that came through the host. It returns false if the caller must close it and connect through the server.
func (p SessionPort) FinishIntroduction(now time.Time, peerInfo *wire.PeerInfo, reply []byte) bool {
	peer := p.client.peers[peerInfo.Link]
	if peer == nil || peer.handshake == nil || !p.allowsClaimedAddress(peerInfo.ReflexiveAddr.AddrPort) {
		return false
	}
	startUnpairedLink(now, peer, peerInfo)
	return peer.handshake.handleReply(now, traversal.Path{Kind: traversal.Rendezvous}, reply) == nil
}

// startUnpairedLink gives peer, whose handshake is in progress, the key and the claimed address in peerInfo.
func startUnpairedLink(now time.Time, peer *peerTransport, peerInfo *wire.PeerInfo) {
	peer.unpaired = &unpairedLink{peer: peer, handle: peerInfo.Handle, isAcceptor: peer.handshake.responder != nil}
	peer.handshake.hasPeerInfo = true
	peer.conn.SetPeer(peerInfo.Peer, peerInfo.Subject)
	peer.paths.SetPeerAddress(now, peerInfo.ReflexiveAddr.AddrPort, 0)
	peer.conn.MarkDirty()
}

// requestPair asks the server for the pair, once.
func (u *unpairedLink) requestPair(now time.Time) {
	conn := u.peer.conn
	if !u.isPairRequested && !conn.IsRemoved() {
		u.isPairRequested = true
		u.peer.client.signaling.RestorePair(now, u.handle, wire.RestorePairRequest{Link: conn.id, Peer: conn.peer, IsHost: u.isAcceptor})
	}
}

// checkDirectPath turns to the server if the open link has no working direct path at now. It
// returns when to call it next, or the error with which a link that has never worked must end.
func (u *unpairedLink) checkDirectPath(now time.Time) (time.Time, error) {
	paths := u.peer.paths
	switch {
	case now.Before(u.directPathDeadline):
		return u.directPathDeadline, nil
	case !u.hasReceived:
		return time.Time{}, errNoDirectPath
	case !u.isAddressWithdrawn && (paths.Status().Kind != traversal.Direct || paths.IsDisconnected(now)):
		u.requestPair(now)
		// Port prediction sends hundreds of packets, so it needs an address that the server has observed.
		u.isAddressWithdrawn = true
		paths.SetPeerAddress(now, netip.AddrPort{}, 0)
	}
	return time.Time{}, nil
}
