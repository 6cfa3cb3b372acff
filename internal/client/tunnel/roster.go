package tunnel

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// An Identity is what a player has proved about itself.
type Identity struct {
	Key wire.Key
	// Subject is that of the player's token, or "".
	Subject string
}

// canonicalize returns the part of i that identifies a player: its subject if it has one, since an
// account outlasts a key, and otherwise its key.
func (i Identity) canonicalize() Identity {
	if i.Subject != "" {
		return Identity{Subject: i.Subject}
	}
	return i
}

// A Player is one connection to a host. pkg/tunnel documents the fields.
type Player struct {
	Identity
	Number  int
	Name    string
	Address netip.Addr
}

// deriveAddress returns the address for identity at attempt, which counts collisions from 0. Games
// store these addresses in their ban lists, so the derivation must never change. It avoids
// 127.0.0.0/16, where systems have their own services, and bytes that suggest a broadcast address.
func deriveAddress(identity Identity, attempt int) netip.Addr {
	identity = identity.canonicalize()
	hash := sha256.Sum256(fmt.Appendf(nil, "punchthrough player address %d %x %s", attempt, identity.Key[:], identity.Subject))
	return netip.AddrFrom4([4]byte{127, 1 + hash[0]%254, hash[1], 1 + hash[2]%254})
}

// A roster holds a host's players, their addresses and its bans.
type roster struct {
	mu         sync.Mutex
	lastNumber int
	entries    map[int]*rosterEntry // by Player.Number
	// useCounts has the number of connections for each address. A player that rejoins after a crash
	// has two until the first times out.
	useCounts map[netip.Addr]int
	// addresses has the address of each canonical identity that is connected.
	addresses map[Identity]netip.Addr
	bans      []Identity
}

type rosterEntry struct {
	player Player
	guest  *guest
}

func newRoster(bans []Identity) *roster {
	return &roster{entries: map[int]*rosterEntry{}, useCounts: map[netip.Addr]int{}, addresses: map[Identity]netip.Addr{}, bans: slices.Clone(bans)}
}

// MatchesBan reports whether ban has the key or the subject of i. A zero key or an empty subject matches nothing.
func (i Identity) MatchesBan(ban Identity) bool {
	return ban.Key != wire.Key{} && ban.Key == i.Key || ban.Subject != "" && ban.Subject == i.Subject
}

// addPlayer assigns a number and an address to identity, and stores them in g. It returns false if
// identity is banned.
func (r *roster) addPlayer(identity Identity, g *guest) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.bans, identity.MatchesBan) {
		return false
	}
	address, isConnected := r.addresses[identity.canonicalize()]
	if !isConnected {
		address = deriveAddress(identity, 0)
		for attempt := 1; r.useCounts[address] > 0; attempt++ {
			address = deriveAddress(identity, attempt)
		}
		r.addresses[identity.canonicalize()] = address
	}
	r.useCounts[address]++
	r.lastNumber++
	g.number, g.address = r.lastNumber, address
	r.entries[g.number] = &rosterEntry{Player{identity, g.number, fmt.Sprint("Player ", g.number), address}, g}
	return true
}

// removePlayer removes and returns the player with number, which must be present.
func (r *roster) removePlayer(number int) Player {
	r.mu.Lock()
	defer r.mu.Unlock()
	player := r.entries[number].player
	delete(r.entries, number)
	r.useCounts[player.Address]--
	if r.useCounts[player.Address] == 0 {
		delete(r.useCounts, player.Address)
		delete(r.addresses, player.canonicalize())
	}
	return player
}

// setName names the player with number, which must be present, unless name is empty.
func (r *roster) setName(number int, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	player := &r.entries[number].player
	player.Name = cmp.Or(name, player.Name)
}

func (r *roster) findEntry(number int) (rosterEntry, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry := r.entries[number]; entry != nil {
		return *entry, true
	}
	return rosterEntry{}, false
}

// listEntries returns the players in the order in which they joined.
func (r *roster) listEntries() (entries []rosterEntry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(r.entries)) {
		entries = append(entries, *r.entries[number])
	}
	return entries
}

func (r *roster) addBan(ban Identity) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.bans, ban) {
		r.bans = append(r.bans, ban)
	}
}

// removeBans removes the bans that match identity, and reports whether there were any.
func (r *roster) removeBans(identity Identity) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	previousCount := len(r.bans)
	r.bans = slices.DeleteFunc(r.bans, identity.MatchesBan)
	return len(r.bans) < previousCount
}

func (r *roster) listBans() []Identity {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.bans)
}
