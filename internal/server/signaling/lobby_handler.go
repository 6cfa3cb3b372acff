package signaling

import (
	"cmp"
	cryptorand "crypto/rand"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/lobbies"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A lobbyHandler handles the requests that bring a client into a lobby or connect
// two members. It applies the server's limits and routing; [lobbies.Table] owns the lobbies.
type lobbyHandler struct {
	*joinGuard
	clients *clientTable
	pairs   *pairTable
	lobbies *lobbies.Table
}

// handleJoinSession adds c and its party to the lobby that request names, matches or creates.
func (h *lobbyHandler) handleJoinSession(now time.Time, c *client, request *wire.JoinSessionRequest) error {
	if request.Handle == 0 || c.bindings.Get(request.Handle) != nil {
		return nil
	}
	if status := lobby.CheckJoinRequest(request); status != lobby.Allowed {
		return statusError(status)
	}
	if !h.acquireSessionSlot(c) {
		return statusError{Code: wire.StatusServerFull}
	}
	keys := append([]wire.Key{c.Key()}, request.Party...)
	instance, err := h.selectLobby(now, c, request, keys)
	if err != nil {
		h.limits.sessions.Release(c.account)
		return err
	}
	if len(instance.State().Members) > 0 {
		h.countJoin(0)
	}
	id := h.lobbies.Join(now, instance, c, request, keys)
	if host := instance.State().HostState.Host; request.Hello != nil && host != id {
		h.connectMembers(now, c, &wire.ConnectRequest{Handle: request.Handle, Member: host, Link: request.Link, Hello: request.Hello})
	}
	return nil
}

// selectLobby returns a lobby for request that admits keys: the key of c, then those of its party.
func (h *lobbyHandler) selectLobby(now time.Time, c *client, request *wire.JoinSessionRequest, keys []wire.Key) (*lobbies.Instance, error) {
	if request.Create == nil {
		if _, err := h.resolveCode(now, c, request.Code, request.Game, wire.KindSession); err != nil {
			return nil, err
		}
		return h.admitParty(now, c, request.Code, keys, request.Password)
	}
	if status := h.policy.checkNewRequest(now, c, request.Game); status != lobby.Allowed {
		return nil, statusError(status)
	}
	if !c.allowRequest(now, h.limits.joins) || request.Match != nil && !c.allowRequest(now, h.limits.searches) {
		return nil, statusError{Code: wire.StatusRateLimited}
	}
	switch {
	case request.Match != nil:
		instance, err := matchmaker{h.codes, h.lobbies}.findLobby(c, request, keys)
		if instance != nil || err != nil {
			return instance, err
		}
	case request.StableCode:
		return h.selectStableLobby(now, c, request, keys)
	}
	return h.createLobby(now, c, request, keys, wire.Code{})
}

// selectStableLobby returns the lobby with the stable code of request, and
// creates it if needed. If another session has that code, the lobby gets a random one.
func (h *lobbyHandler) selectStableLobby(now time.Time, c *client, request *wire.JoinSessionRequest, keys []wire.Key) (*lobbies.Instance, error) {
	code := h.keys.StableCode(keys[0], request.Game, request.Create.Name)
	if status := h.policy.rules.CheckCode(now, code); status != lobby.Allowed {
		return nil, statusError(status)
	}
	entry, isTaken := h.codes.directory.Find(code)
	switch {
	case entry.Node != 0 && entryKind(entry) == wire.KindSession:
		return nil, statusError(h.codes.redirectTo(entry.Node))
	case h.lobbies.Find(code) != nil && entry.Game == request.Game:
		return h.admitParty(now, c, code, keys, request.Create.Password)
	case h.codes.recovery.isOpen(now): // a session that is about to be restored must not find its code taken
		return nil, statusError{Code: wire.StatusRestoring}
	case isTaken:
		code = wire.Code{}
	}
	return h.createLobby(now, c, request, keys, code)
}

// createLobby creates the lobby of request under code, or under a random code if that is zero.
func (h *lobbyHandler) createLobby(now time.Time, c *client, request *wire.JoinSessionRequest, keys []wire.Key, code wire.Code) (*lobbies.Instance, error) {
	state := lobby.New(wire.SessionOrigin{Code: code, Game: request.Game, Created: now.UnixMilli()}, *request.Create)
	cryptorand.Read(state.Origin.ID[:])
	if request.Profile.Headless {
		keys = keys[1:]
	}
	entry := store.Entry{Game: request.Game, Session: state.Origin.ID}
	err := asError(state.CheckAdmission(keys, request.Create.Password))
	switch {
	case err != nil:
	case h.codes.isFull():
		err = statusError{Code: wire.StatusServerFull}
	case code != wire.Code{}:
		err = h.codes.reserveCode(c.suspended, code, entry)
	case request.Match != nil: // not suspended, since the next quick match must find this lobby
		state.Origin.Code = h.codes.directory.NewUnusedCode()
	default:
		state.Origin.Code, err = h.codes.reserveRandomCode(c.suspended, entry)
	}
	if err != nil {
		return nil, err
	}
	return h.lobbies.Create(state), nil
}

// admitParty returns the local lobby with code, and an error if it does not admit keys with password.
func (h *lobbyHandler) admitParty(now time.Time, c *client, code wire.Code, keys []wire.Key, password wire.Password) (*lobbies.Instance, error) {
	instance := h.lobbies.Find(code)
	return instance, h.chargeIfGuess(now, c, h.lobbies.CheckAdmission(instance, c, keys, password))
}

// handleResume binds c to the member that it was over an earlier link. A member
// that is bound already also resumes periodically, to get a new ticket.
func (h *lobbyHandler) handleResume(now time.Time, c *client, request *wire.ResumeSessionRequest) error {
	if request.Handle == 0 {
		return nil
	}
	if binding := c.bindings.Get(request.Handle); binding != nil {
		h.lobbies.Refresh(now, binding)
		return nil
	}
	if !c.allowRequest(now, h.limits.joins) || !h.acquireSessionSlot(c) {
		return statusError{Code: wire.StatusRestoring}
	}
	err := h.resumeMember(now, c, request)
	if err != nil {
		h.limits.sessions.Release(c.account)
	}
	return err
}

// resumeMember redirects c to its lobby's node, or resumes it here and restores the lobby if needed.
func (h *lobbyHandler) resumeMember(now time.Time, c *client, request *wire.ResumeSessionRequest) error {
	if rejection := cmp.Or(h.policy.checkRestore(now, c), h.policy.rules.CheckCode(now, request.Code)); rejection != lobby.Allowed {
		return statusError(rejection)
	}
	entry, isTaken := h.codes.directory.Find(request.Code)
	isRemote := entry.Node != 0 && entry.Session == request.Session
	if isRemote && h.codes.isOnLiveNode(entry) {
		return statusError(h.codes.redirectTo(entry.Node))
	}
	status := lobbies.CodeStatus{IsTaken: isTaken, IsOrphan: isRemote, MinRevision: entry.MinRestorableRevision, IsDirectoryFull: h.codes.isFull()}
	plan, rejection := h.lobbies.PlanResume(now, request, status)
	if rejection != lobby.Allowed {
		return statusError(rejection)
	}
	if restored, isRestoring := plan.EntryToReserve(); isRestoring {
		if err := h.codes.reserveCode(c.suspended, request.Code, restored); err != nil {
			return err
		}
	}
	return asError(h.lobbies.Resume(now, c, request, plan))
}

// connectMembers introduces c to request.Member, or sends c an error status.
func (h *lobbyHandler) connectMembers(now time.Time, c *client, request *wire.ConnectRequest) {
	status := wire.Status{Code: wire.StatusNotAllowed}
	if from := c.bindings.Get(request.Handle); from != nil {
		to := from.Lobby.Binding(request.Member)
		switch {
		case to == nil || !from.Lobby.State().ShouldLink(from.Member, to.Member):
		case !h.limits.peerRequests.Allow(now, c.account):
			status.Code = wire.StatusRateLimited
		default:
			peerInfo := wire.PeerInfo{Link: request.Link, Hello: request.Hello, Handle: to.Handle, Member: from.Member}
			_, status = h.pairs.pairClients(now, participant{c, from.IsHidden}, participant{to.Client.(*client), to.IsHidden}, peerInfo)
		}
	}
	if status != lobby.Allowed {
		h.clients.sendJoinStatus(now, c, request.Link, status)
	}
}
