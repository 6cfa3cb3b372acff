package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
)

// ErrNoSuchPlayer means that no connected player has the given number.
var ErrNoSuchPlayer = errors.New("no such player")

// A Host shares a game's ports with any number of connections. It is safe for concurrent use.
type Host struct {
	// shared, ports and targets have the same order, that of normalizePorts.
	shared  []SharedPort
	ports   []Port
	targets []target
	roster  *roster
	// sharedAddressWarning limits SharedAddress to one event.
	sharedAddressWarning sync.Once
}

// NewHost returns a host that shares ports and refuses the players that match bans.
func NewHost(ports []SharedPort, bans []Identity) (*Host, error) {
	shared, err := normalizePorts(ports)
	if err != nil {
		return nil, err
	}
	h := &Host{shared: shared, roster: newRoster(bans)}
	for _, port := range shared {
		h.ports, h.targets = append(h.ports, port.toPort()), append(h.targets, newTarget(port.Address))
	}
	return h, nil
}

// Ports returns the shared ports, the primary port first.
func (h *Host) Ports() []SharedPort { return slices.Clone(h.shared) }

// ServeConn forwards between conn, whose other side is identity, and the game until ctx or conn
// ends. It then closes conn. A banned player causes no events.
func (h *Host) ServeConn(ctx context.Context, conn Conn, identity Identity, report Reporter) {
	h.serveGuest(newGuest(ctx, h, conn, report), identity, report)
}

// serveGuest is ServeConn for the connection of g.
func (h *Host) serveGuest(g *guest, identity Identity, report Reporter) {
	if !h.roster.addPlayer(identity, g) {
		g.removeFromGame(ErrBanned, "")
		return
	}
	err := g.runUntilLeft()
	g.reportJoined()
	report(Event{Kind: Left, Err: err, Player: h.describePlayer(h.roster.removePlayer(g.number))})
}

// describePlayer returns player as callers see it: without an address if the game cannot see it.
func (h *Host) describePlayer(player Player) Player {
	if !slices.ContainsFunc(h.targets, func(t target) bool { return t[0].acceptsPlayerAddress }) {
		player.Address = netip.Addr{}
	}
	return player
}

// Players returns the connected players in the order in which they joined.
func (h *Host) Players() (players []Player) {
	for _, entry := range h.roster.listEntries() {
		if entry.guest.ctx.Err() == nil {
			players = append(players, h.describePlayer(entry.player))
		}
	}
	return players
}

func (h *Host) findEntry(number int) (rosterEntry, error) {
	entry, ok := h.roster.findEntry(number)
	if !ok {
		return entry, fmt.Errorf("%w: no connected player has the number %d", ErrNoSuchPlayer, number)
	}
	return entry, nil
}

// KickPlayer disconnects the player with number, and tells it reason.
func (h *Host) KickPlayer(number int, reason string) error {
	entry, err := h.findEntry(number)
	if err != nil {
		return err
	}
	entry.guest.removeFromGame(ErrKicked, reason)
	return nil
}

// BanPlayer calls AddBan with the identity of the player with number.
func (h *Host) BanPlayer(number int, reason string) error {
	entry, err := h.findEntry(number)
	if err != nil {
		return err
	}
	h.AddBan(entry.player.Identity, reason)
	return nil
}

// AddBan bans the key and the subject of ban, disconnects every connection that has either, and tells them reason.
func (h *Host) AddBan(ban Identity, reason string) {
	h.roster.addBan(ban)
	for _, entry := range h.roster.listEntries() {
		if entry.player.MatchesBan(ban) {
			entry.guest.removeFromGame(ErrBanned, reason)
		}
	}
}

// RemoveBan removes the bans that have the key or the subject of identity, and reports whether there were any.
func (h *Host) RemoveBan(identity Identity) bool { return h.roster.removeBans(identity) }

// Bans returns the bans, oldest first.
func (h *Host) Bans() []Identity { return h.roster.listBans() }
