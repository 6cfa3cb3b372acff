package signaling

import (
	"cmp"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A listenerTable handles listeners, which are codes without a lobby, and their guests. It owns
// client.codes and client.guestCounts. A guest's slot lasts from its PeerInfo until the host
// releases their pair. Only the host can free it, since a guest could claim to have left and keep playing.
type listenerTable struct {
	*joinGuard
	clients    *clientTable
	pairs      *pairTable
	affinities *affinityTable
}

// handleHost registers or updates a listener of c, under its previous code if request has a ticket for one.
func (t *listenerTable) handleHost(now time.Time, c *client, request *wire.RegisterRequest) error {
	_, isRenewal := c.codes[request.ID]
	switch {
	case lobby.CheckHost(request) != lobby.Allowed:
		return statusError{Code: wire.StatusRefused}
	case !isRenewal && (t.codes.isFull() || !t.acquireSessionSlot(c)):
		return statusError{Code: wire.StatusServerFull}
	}
	created := creationTime(now, request)
	entry := newListenerEntry(c, request, created)
	if entry.Listing != nil {
		entry.Listing.RTTs = lobby.SelectListedRTTs(request.RTTs, t.landmarks.ownID, c.RTT())
	}
	code, err := t.assignCode(now, c, request, entry)
	if err != nil {
		if !isRenewal {
			t.limits.sessions.Release(c.account)
		}
		return err
	}
	t.registerListener(c, code, entry)
	response := wire.RegisterResponse{ID: request.ID, Created: created, Code: code, Ticket: t.keys.IssueTicket(now, code, entry.Owner)}
	t.clients.sendMessage(now, c, wire.ServerMessage{RegisterResponse: &response})
	return nil
}

// creationTime returns request.Created in Unix milliseconds, or now if that is zero or in the future.
func creationTime(now time.Time, request *wire.RegisterRequest) int64 {
	return min(cmp.Or(request.Created, now.UnixMilli()), now.UnixMilli())
}

// newListenerEntry returns the directory entry for request. It has a listing if request has a name.
func newListenerEntry(c *client, request *wire.RegisterRequest, created int64) store.Entry {
	entry := store.Entry{
		Owner: c.Key(), Link: c.link.ID(), ID: request.ID, Game: request.Game,
		Hidden: request.Hidden, Password: request.Password, MaxPlayers: request.MaxPlayers, SelfCounted: request.SlotCount != 0,
	}
	if request.Name != "" {
		settings := wire.Settings{
			Name: request.Name, Properties: request.Properties, Password: request.Password,
			MaxPlayers: cmp.Or(request.SlotCount, request.MaxPlayers), LateJoins: true,
		}
		entry.Listing = new(lobby.NewListing(wire.KindListener, wire.SessionOrigin{Created: created}, settings, wire.Playing, request.OccupiedSlotCount))
	}
	return entry
}

// assignCode reserves a code for entry: that of the ticket in request, else the stable code if requested, else a random one.
func (t *listenerTable) assignCode(now time.Time, c *client, request *wire.RegisterRequest, entry store.Entry) (wire.Code, error) {
	code, isValid := t.keys.VerifyTicket(now, request.Ticket, entry.Owner)
	isOwned := isValid && t.canTransferCode(code, entry)
	status := t.policy.checkRestore(now, c)
	if !isOwned {
		status = t.policy.checkNewRequest(now, c, request.Game)
	}
	if !isOwned && request.StableCode {
		code = t.keys.StableCode(entry.Owner, request.Game, request.Name)
		isOwned = t.canTransferCode(code, entry)
	}
	err := asError(cmp.Or(status, t.policy.rules.CheckCode(now, code)))
	switch {
	case err != nil:
	case isOwned:
		err = t.codes.reserveCode(c.suspended, code, entry)
	default:
		code, err = t.codes.reserveRandomCode(c.suspended, entry)
	}
	if err == nil {
		t.counters.Registered(entry.Game, isOwned)
	}
	return code, err
}

// canTransferCode reports whether entry may take code. A code passes from its
// owner's earlier link, but not between two listeners on one link.
func (t *listenerTable) canTransferCode(code wire.Code, entry store.Entry) bool {
	current, isTaken := t.codes.directory.Find(code)
	return !isTaken || current.Owner == entry.Owner && (current.Link != entry.Link || current.ID == entry.ID)
}

// registerListener publishes entry under code, replacing any listener of c with the same ID.
func (t *listenerTable) registerListener(c *client, code wire.Code, entry store.Entry) {
	if _, found := t.findListener(c, entry.ID); found && c.codes[entry.ID] != code {
		t.codes.releaseCode(c.codes[entry.ID], store.Entry{})
	}
	if c.codes == nil {
		c.codes = map[wire.ListenerID]wire.Code{}
	}
	c.codes[entry.ID] = code
	t.publishListener(c, code, entry)
}

// publishListener publishes entry, a listener of c, with its current player count.
func (t *listenerTable) publishListener(c *client, code wire.Code, entry store.Entry) {
	if entry.Listing != nil {
		listing := *entry.Listing // a search may be reading the original
		listing.Code = code
		if !entry.SelfCounted {
			listing.Players, listing.Joinable = c.guestCounts[entry.ID], checkGuestCapacity(c, entry) == lobby.Allowed
		}
		entry.Listing = &listing
	}
	t.codes.publishEntry(code, entry)
}

// findListener returns the entry of listener id of c. It returns false if a later link has taken the code.
func (t *listenerTable) findListener(c *client, id wire.ListenerID) (store.Entry, bool) {
	entry, found := t.codes.directory.Find(c.codes[id])
	return entry, found && entry.Link == c.link.ID() && entry.ID == id
}

// unregisterListener removes listener id of c, if there is one.
func (t *listenerTable) unregisterListener(c *client, id wire.ListenerID) {
	code, isRegistered := c.codes[id]
	if !isRegistered {
		return
	}
	if _, found := t.findListener(c, id); found {
		t.codes.releaseCode(code, store.Entry{})
	}
	delete(c.codes, id)
	t.limits.sessions.Release(c.account)
}

// revokeListener removes listener id of c, and sends reason to c.
func (t *listenerTable) revokeListener(now time.Time, c *client, id wire.ListenerID, reason wire.Status) {
	t.unregisterListener(c, id)
	t.clients.sendMessage(now, c, wire.ServerMessage{RegisterResponse: &wire.RegisterResponse{ID: id, StatusCode: reason.Code, Detail: reason.Detail}})
}

// handleJoin introduces c to the host of the listener with request.Code.
func (t *listenerTable) handleJoin(now time.Time, c *client, request *wire.JoinRequest) error {
	entry, err := t.resolveCode(now, c, request.Code, request.Game, wire.KindListener)
	if err != nil {
		return err
	}
	host := t.clients.byID[entry.Link]
	if status := checkGuestAdmission(c, host, entry, request); status != lobby.Allowed {
		return t.chargeIfGuess(now, c, status)
	}
	peerInfo := wire.PeerInfo{Link: request.Link, ListenerID: entry.ID, Hello: request.Hello}
	hostEnd, status := t.pairs.pairClients(now, participant{c, request.Hidden}, participant{host, entry.Hidden}, peerInfo)
	if hostEnd != nil && entry.ID != 0 {
		t.addGuest(hostEnd, entry.ID)
		t.affinities.trackPair(hostEnd.pair)
	}
	return asError(status)
}

// checkGuestAdmission refuses guest if request has the wrong password, or entry, a listener of host, is full.
func checkGuestAdmission(guest, host *client, entry store.Entry, request *wire.JoinRequest) wire.Status {
	if status := lobby.CheckPassword(entry.Password, request.Password); status != lobby.Allowed {
		return status
	}
	if end := host.pairEnds.Get(request.Link); end != nil && end.listenerID == entry.ID && end.pair.joiner.peerKey() == guest.Key() {
		return lobby.Allowed // the join is repeated on a new link, and has its slot
	}
	return checkGuestCapacity(host, entry)
}

// checkGuestCapacity refuses one more guest if entry, a listener of host, is full.
func checkGuestCapacity(host *client, entry store.Entry) wire.Status {
	return lobby.CheckCapacity(host.guestCounts[entry.ID], 1, cmp.Or(entry.MaxPlayers, maxPairsPerClient))
}

// addGuest gives the joiner of hostEnd a slot of listener id, unless it has one or id is zero.
func (t *listenerTable) addGuest(hostEnd *pairEnd, id wire.ListenerID) {
	if id != 0 && hostEnd.listenerID == 0 {
		hostEnd.listenerID = id
		t.updateGuestCount(hostEnd.client, id, +1)
	}
}

// removeGuest frees the slot of the joiner of hostEnd, if it has one. hostEnd may be nil.
func (t *listenerTable) removeGuest(hostEnd *pairEnd) {
	if hostEnd != nil && hostEnd.listenerID != 0 {
		t.updateGuestCount(hostEnd.client, hostEnd.listenerID, -1)
		hostEnd.listenerID = 0
	}
}

// handleDetach releases the guest slot and the affinity of end, which is being detached.
func (t *listenerTable) handleDetach(end *pairEnd) {
	t.removeGuest(end)
	t.affinities.releaseEnd(end)
}

// updateGuestCount adds delta to the guest count of listener id of host, and updates its listing.
func (t *listenerTable) updateGuestCount(host *client, id wire.ListenerID, delta int) {
	if host.guestCounts == nil {
		host.guestCounts = map[wire.ListenerID]int{}
	}
	host.guestCounts[id] += delta
	if host.guestCounts[id] == 0 {
		delete(host.guestCounts, id)
	}
	if entry, found := t.findListener(host, id); found {
		t.publishListener(host, host.codes[id], entry)
	}
}
