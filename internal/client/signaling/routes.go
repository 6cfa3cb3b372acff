package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// routes maps each handle and pair of a [ClusterClient] to a node. A listener stays with the client that
// registered it.
type routes struct {
	sessions map[wire.SessionHandle]*sessionRoute
	pairs    map[wire.LinkID]*pairRoute

	// needsResend is set if requests may have been lost, and handlesToResume has the affected handles.
	needsResend     bool
	handlesToResume []wire.SessionHandle
}

type sessionRoute struct {
	node      *nodeClient
	redirects uint8
}

// A pairRoute with a non-zero handle is for two lobby members, and follows that handle's route.
type pairRoute struct {
	node   *nodeClient
	handle wire.SessionHandle
}

func newRoutes() routes {
	return routes{sessions: map[wire.SessionHandle]*sessionRoute{}, pairs: map[wire.LinkID]*pairRoute{}}
}

// ensureSessionRoute returns the route of handle, and creates one to node if there is none.
func (r *routes) ensureSessionRoute(handle wire.SessionHandle, node *nodeClient) *sessionRoute {
	if r.sessions[handle] == nil {
		r.sessions[handle] = &sessionRoute{node: node}
		node.routeCount++
	}
	return r.sessions[handle]
}

// ensurePairRoute returns the route of the pair with link id, and creates one to node if there is none.
func (r *routes) ensurePairRoute(id wire.LinkID, handle wire.SessionHandle, node *nodeClient) *pairRoute {
	if r.pairs[id] == nil {
		r.pairs[id] = &pairRoute{node, handle}
		node.routeCount++
	}
	return r.pairs[id]
}

// markForResend records that requests to node may have been lost.
func (r *routes) markForResend(node *nodeClient) {
	r.needsResend = true
	for handle, route := range r.sessions {
		if route.node == node {
			r.handlesToResume = append(r.handlesToResume, handle)
		}
	}
}

func (r *routes) moveSession(now time.Time, handle wire.SessionHandle, to *nodeClient) {
	route := r.sessions[handle]
	route.node.routeCount--
	to.routeCount++
	if isPlaying, isJoined := route.node.playing[handle]; isJoined {
		delete(route.node.playing, handle)
		to.playing[handle] = isPlaying
	}
	route.node = to
	r.needsResend = true
	r.handlesToResume = append(r.handlesToResume, handle)
	for id, pair := range r.pairs {
		if pair.handle == handle {
			r.movePair(now, id, to)
		}
	}
}

func (r *routes) movePair(now time.Time, id wire.LinkID, to *nodeClient) {
	route := r.pairs[id]
	if route.node == to {
		return
	}
	if request, found := route.node.pairs[id]; found {
		route.node.ReleasePair(id)
		to.registerPair(now, id, request)
	}
	route.node.routeCount--
	to.routeCount++
	route.node = to
}

func (r *routes) moveAll(now time.Time, from, to *nodeClient) {
	for id, route := range r.pairs {
		if route.node == from {
			r.movePair(now, id, to)
		}
	}
	for handle, route := range r.sessions {
		if route.node == from {
			r.moveSession(now, handle, to)
		}
	}
	for _, listener := range from.hosts {
		to.Register(now, *listener)
	}
}

// TakePendingResends returns the handles that must join or resume again, and whether searches must be resent, because
// of changes since the last call.
func (s *ClusterClient) TakePendingResends() (handlesToResume []wire.SessionHandle, needsResend bool) {
	handlesToResume, needsResend = s.handlesToResume, s.needsResend
	s.handlesToResume, s.needsResend = nil, false
	return handlesToResume, needsResend
}

// routeServerMessage updates the routes from serverMessage, which came from the node from, and reports whether the owner
// should receive it.
func (s *ClusterClient) routeServerMessage(now time.Time, from *nodeClient, serverMessage *wire.ServerMessage) bool {
	switch {
	case serverMessage.NodeURL != "":
		if nodeURL, err := wire.ParseServerURL(serverMessage.NodeURL); err == nil {
			s.handleNodeIdentity(now, from, nodeURL)
		}
		return false
	case serverMessage.PeerInfo != nil:
		return s.ensurePairRoute(serverMessage.PeerInfo.Link, serverMessage.PeerInfo.Handle, from).node == from
	case serverMessage.SessionUpdate != nil:
		if s.ensureSessionRoute(serverMessage.SessionUpdate.Handle, from).node != from {
			return false
		}
		from.playing[serverMessage.SessionUpdate.Handle] = serverMessage.SessionUpdate.Playing
	case serverMessage.SessionExit != nil:
		handle := serverMessage.SessionExit.Handle
		if s.sessions[handle] == nil || s.sessions[handle].node != from {
			return false
		}
		if to := s.findRedirectTarget(now, serverMessage.SessionExit.Status); to != nil {
			s.sessions[handle].redirects++
			s.moveSession(now, handle, to)
			return false
		}
	case serverMessage.JoinResponse != nil:
		id := serverMessage.JoinResponse.Link
		if s.pairs[id] == nil || s.pairs[id].node != from {
			return false
		}
		if to := s.findRedirectTarget(now, wire.Status{Code: serverMessage.JoinResponse.StatusCode, Detail: serverMessage.JoinResponse.Detail}); to != nil {
			s.movePair(now, id, to)
			return false
		}
	}
	return true
}

// findRedirectTarget returns the client of the node that status redirects to, or nil.
func (s *ClusterClient) findRedirectTarget(now time.Time, status wire.Status) *nodeClient {
	if status.Code != wire.StatusRedirect {
		return nil
	}
	nodeURL, err := wire.ParseServerURL(status.Detail)
	if err != nil {
		return nil
	}
	return s.ensureNode(now, nodeURL)
}

// Request is [Client.Request] for a search or a handle. The handle's route is kept until [ClusterClient.ReleaseHandle].
func (s *ClusterClient) Request(now time.Time, request wire.ClientMessage) {
	node := s.nodes[0]
	if handle := request.Handle(); handle != 0 {
		route := s.ensureSessionRoute(handle, node)
		node = route.node
		switch {
		case request.Connect != nil:
			s.ensurePairRoute(request.Connect.Link, handle, node)
		case request.JoinSession != nil:
			request.JoinSession.RedirectCount = route.redirects
			if request.JoinSession.Hello != nil && node.link != nil { // otherwise the server never learns of the pair
				s.ensurePairRoute(request.JoinSession.Link, handle, node)
			}
		}
	}
	node.Request(now, request)
}

// ReleaseHandle removes the route of handle. The routes of its pairs remain.
func (s *ClusterClient) ReleaseHandle(handle wire.SessionHandle) {
	if route := s.sessions[handle]; route != nil {
		route.node.routeCount--
		delete(route.node.playing, handle)
		delete(s.sessions, handle)
	}
}

// Register is [Client.Register].
func (s *ClusterClient) Register(now time.Time, listener wire.RegisterRequest) {
	s.nodes[0].Register(now, listener)
}

// Unregister is [Client.Unregister].
func (s *ClusterClient) Unregister(id wire.ListenerID) {
	for _, node := range s.nodes {
		if node.hosts[id] != nil {
			node.Unregister(id)
		}
	}
}

// Join is [Client.Join].
func (s *ClusterClient) Join(now time.Time, join wire.JoinRequest) {
	s.ensurePairRoute(join.Link, 0, s.nodes[0]).node.Join(now, join)
}

// ClientForPair returns the client of the node that has the pair with link id, or else [ClusterClient.PrimaryClient].
func (s *ClusterClient) ClientForPair(id wire.LinkID) *Client {
	if route := s.pairs[id]; route != nil {
		return route.node.Client
	}
	return s.PrimaryClient()
}

// RecordPair is [Client.RecordPair].
func (s *ClusterClient) RecordPair(pair wire.RestorePairRequest) {
	route := s.ensurePairRoute(pair.Link, 0, s.nodes[0])
	pair.InLobby = route.handle != 0
	route.node.RecordPair(pair)
}

// RestorePair asks the node that has the session with handle for pair, which the server did not introduce,
// and records it as [ClusterClient.RecordPair] does.
func (s *ClusterClient) RestorePair(now time.Time, handle wire.SessionHandle, pair wire.RestorePairRequest) {
	node := s.nodes[0]
	if route := s.sessions[handle]; route != nil {
		node = route.node
	}
	node = s.ensurePairRoute(pair.Link, handle, node).node
	s.RecordPair(pair)
	node.Request(now, node.pairs[pair.Link])
}

// ReleasePair is [Client.ReleasePair].
func (s *ClusterClient) ReleasePair(id wire.LinkID) {
	if route := s.pairs[id]; route != nil {
		route.node.ReleasePair(id)
		route.node.routeCount--
		delete(s.pairs, id)
	}
}

// Forward sends packet to a peer through the node that has their pair.
func (s *ClusterClient) Forward(packet []byte) {
	header, err := wire.ParseHeader(packet)
	if c := s.ClientForPair(header.Link); err == nil && c.link != nil {
		c.config.Send(c.activePath, packet)
	}
}

// RequestRelay is [Client.RequestRelay] at a responsive node that has one of this endpoint's pairs.
func (s *ClusterClient) RequestRelay(now time.Time, game wire.Game) {
	for _, route := range s.pairs {
		if route.node.IsResponsive(now) {
			route.node.RequestRelay(now, game)
			return
		}
	}
}
