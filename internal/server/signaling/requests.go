package signaling

import (
	"errors"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
)

// A statusError is the error of a request handler that refuses its request.
type statusError wire.Status

// Error returns the status code and detail.
func (e statusError) Error() string {
	return fmt.Sprintf("refused with status code %d: %s", e.Code, e.Detail)
}

// asError returns status as a statusError, or nil for lobby.Allowed.
func asError(status wire.Status) error {
	if status == lobby.Allowed {
		return nil
	}
	return statusError(status)
}

// handleRequests handles the received requests of c in order, until one is suspended.
func (s *Server) handleRequests(now time.Time, c *client) {
	for c.suspended == nil {
		message, ok := c.link.Next()
		if !ok {
			break
		}
		s.handleRequest(now, c, message.Data)
	}
	s.clients.markDirty(c)
}

// handleRequest decodes and runs the request in message. If its handler returns a
// statusError, that is sent to c. If it returns a storeQueryError, the request is suspended.
func (s *Server) handleRequest(now time.Time, c *client, message []byte) (isSuspended bool) {
	request, err := wire.Decode[wire.ClientMessage](message)
	if err != nil {
		s.counters.Dropped(dropMalformed)
		return false
	}
	err = s.dispatchRequest(now, c, &request)
	if status, isRefused := errors.AsType[statusError](err); isRefused {
		s.sendStatus(now, c, &request, s.codes.cluster.explainWait(wire.Status(status)))
	}
	query, isSuspended := errors.AsType[storeQueryError](err)
	if isSuspended {
		s.suspendRequest(c, message, query)
	}
	return isSuspended
}

// dispatchRequest calls the handler for request. It returns nil, a statusError or a storeQueryError.
func (s *Server) dispatchRequest(now time.Time, c *client, request *wire.ClientMessage) error {
	switch {
	case request.Token != "":
		return s.policy.handleToken(now, c, request.Token)
	case request.Register != nil:
		return s.listeners.handleHost(now, c, request.Register)
	case request.Unregister != nil:
		s.listeners.unregisterListener(c, request.Unregister.ID)
	case request.Join != nil:
		return s.listeners.handleJoin(now, c, request.Join)
	case request.JoinResponse != nil:
		s.pairs.handleJoinResponse(now, c, request.JoinResponse)
	case request.RestorePair != nil:
		s.restorePair(now, c, request.RestorePair)
	case request.ReleasePair != nil && request.ReleasePair.SlotOnly:
		s.listeners.removeGuest(c.pairEnds.Get(request.ReleasePair.Link))
	case request.ReleasePair != nil:
		s.pairs.handleReleasePair(now, c, request.ReleasePair.Link)
	case request.RelayRequest != nil:
		s.grantRelay(now, c, request.RelayRequest.Name)
	case request.LandmarkRequest:
		s.sendLandmarks(now, c)
	case request.JoinSession != nil:
		return s.lobbyRequests.handleJoinSession(now, c, request.JoinSession)
	case request.ResumeSession != nil:
		return s.lobbyRequests.handleResume(now, c, request.ResumeSession)
	case request.Command != nil:
		s.lobbies.HandleCommand(now, c, request.Command)
	case request.Connect != nil:
		s.lobbyRequests.connectMembers(now, c, request.Connect)
	case request.HealthReport != nil:
		s.lobbies.HandleReport(now, c, request.HealthReport)
	case request.Search != nil:
		s.submitSearch(now, c, request.Search)
	}
	return nil
}

// sendStatus sends status to c in the response type of request.
func (s *Server) sendStatus(now time.Time, c *client, request *wire.ClientMessage, status wire.Status) {
	switch {
	case request.Register != nil:
		response := wire.RegisterResponse{ID: request.Register.ID, Created: creationTime(now, request.Register), StatusCode: status.Code, Detail: status.Detail}
		s.clients.sendMessage(now, c, wire.ServerMessage{RegisterResponse: &response})
	case request.Join != nil:
		s.countJoin(status.Code)
		s.clients.sendJoinStatus(now, c, request.Join.Link, status)
	case request.JoinSession != nil:
		s.countJoin(status.Code)
		s.clients.sendMessage(now, c, wire.ServerMessage{SessionExit: &wire.SessionExit{Handle: request.JoinSession.Handle, Status: status}})
	case request.ResumeSession != nil:
		s.clients.sendMessage(now, c, wire.ServerMessage{SessionExit: &wire.SessionExit{Handle: request.ResumeSession.Handle, Status: status}})
	}
}

// restorePair attaches c to a pair that predates its link, on the word of c alone.
func (s *Server) restorePair(now time.Time, c *client, request *wire.RestorePairRequest) {
	key := pairKey{request.Link, request.Peer, c.Key()}
	if request.IsHost {
		key.host, key.joiner = key.joiner, key.host
	}
	// A new pair has new forwarding tokens, so it is charged as a join.
	if !request.Link.IsPeer() || s.policy.checkRestore(now, c) != lobby.Allowed || !s.limits.joins.Allow(now, c.account) {
		return
	}
	end := s.pairs.attachEnd(participant{c, request.Hidden}, key, request.IsHost)
	if end == nil {
		return
	}
	if request.IsHost {
		s.listeners.addGuest(end, request.ListenerID)
	}
	if !request.InLobby {
		s.listeners.affinities.restoreEnd(now, end)
	}
	if end.otherEnd().client != nil {
		s.pairs.queuePeerInfo(end)
		s.pairs.queuePeerInfo(end.otherEnd())
	}
}

// grantRelay sends c relay credentials for game, if c has a peer to relay to.
func (s *Server) grantRelay(now time.Time, c *client, game string) {
	if s.relay != nil && c.pairEnds.Len() > 0 && s.limits.peerRequests.Allow(now, c.account) {
		player := access.Player{Key: c.Key(), Subject: c.Subject(), Addr: c.path.remote.Addr()}
		s.clients.trySendMessage(now, c, wire.ServerMessage{Relays: s.relay(now, game, player)})
	}
}
