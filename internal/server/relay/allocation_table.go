package relay

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A route is a permission or a channel; a peer usually takes one of each.
const (
	maxRoutes = 8192 // of one allocation: enough for all the peers that an endpoint may have
	// guaranteedRoutes are granted to any allocation. More are granted only while the whole table
	// holds fewer than guaranteedRoutes × maxAllocations.
	guaranteedRoutes = 16
)

// A clientTransport is a UDP port or a stream on which clients reach the relay.
type clientTransport struct {
	conn socket.Conn
	port socket.PacketWriter // conn, converted once instead of for each packet

	// Guarded by the table's lock.
	allocations map[clientAddress]*allocation
	closed      bool
}

func newClientTransport(conn socket.Conn) *clientTransport {
	return &clientTransport{conn: conn, port: conn, allocations: make(map[clientAddress]*allocation)}
}

// A clientAddress, together with its clientTransport, is RFC 8656's 5-tuple.
type clientAddress struct {
	remote netip.AddrPort
	local  netip.Addr // the destination address of the client's packets
}

func clientAddressOf(packet *socket.Packet) clientAddress {
	return clientAddress{packet.Remote, packet.Local}
}

func (c clientAddress) newPacket(data []byte) socket.Packet {
	return socket.Packet{Data: data, Remote: c.remote, Local: c.local}
}

// An allocation is a relayed address assigned to a client.
type allocation struct {
	// The fields that forwarding reads come first, to share cache lines. The routes are guarded by
	// the table's lock.
	peers       routeMap[uint16, netip.AddrPort]
	permissions routeMap[netip.Addr, permissionScope]
	socket      *peerPort // nil for a player, whose relayed address is virtual
	meter       usageMeter
	channels    routeMap[netip.AddrPort, uint16]
	transport   *clientTransport
	client      clientAddress
	relayed     netip.AddrPort

	user user
	// secret signed the credentials. It stays valid for this allocation.
	secret string
	// token is the RESERVATION-TOKEN for the port above relayed, or empty.
	token string
	// handle identifies the allocation to pion: see [pionAdapter.LocalAddr].
	handle net.Addr
	ended  chan struct{}
}

func (a *allocation) countRoutes() int { return a.permissions.len() + a.channels.len() }

// permissionFor returns the scope of a's permission for peer.
func (a *allocation) permissionFor(peer netip.Addr) permissionScope {
	granted, _ := a.permissions.get(peer) // The zero value is scopeNone.
	return granted
}

// A reservation holds a port for a later Allocate request (RFC 8656 §7.2).
type reservation struct {
	relayed netip.AddrPort
	socket  *peerPort
}

// An allocationTable holds the state that the data plane needs to forward a packet.
type allocationTable struct {
	accountant          *usageAccountant
	metrics             *metrics
	maxAllocations      int
	maxPerUser          int // zero for no limit
	perIP               *ratelimit.ConcurrencyLimit
	underMemoryPressure func() bool

	mu           sync.RWMutex
	byRelayed    map[netip.AddrPort]*allocation
	byHandle     map[net.Addr]*allocation
	perUser      map[string]int
	perRelayedIP map[netip.Addr]int // of allocations with sockets
	reservations map[string]reservation
	routeCount   int
	// drained is nil until a drain starts, and is closed once no allocation remains.
	drained chan struct{}
}

func newAllocationTable(config Config, metrics *metrics) *allocationTable {
	return &allocationTable{
		accountant:          newUsageAccountant(config),
		metrics:             metrics,
		maxAllocations:      config.MaxAllocations,
		maxPerUser:          cmp.Or(config.MaxPerUser, config.MaxPerIP),
		perIP:               ratelimit.NewConcurrencyLimit(config.MaxPerIP),
		underMemoryPressure: config.UnderMemoryPressure,
		byRelayed:           make(map[netip.AddrPort]*allocation),
		byHandle:            make(map[net.Addr]*allocation),
		perUser:             make(map[string]int),
		perRelayedIP:        make(map[netip.Addr]int),
		reservations:        make(map[string]reservation),
	}
}

func (t *allocationTable) findAllocation(transport *clientTransport, c clientAddress) *allocation {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return transport.allocations[c]
}

func (t *allocationTable) hasAllocations(transport *clientTransport) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(transport.allocations) > 0
}

// listAllocations returns a snapshot of the live allocations.
func (t *allocationTable) listAllocations() []*allocation {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.byRelayed))
}

// isFull reports whether the allocation limit or memory pressure forbids a new allocation. The
// caller holds the lock.
func (t *allocationTable) isFull() bool {
	return len(t.byRelayed) >= t.maxAllocations || t.underMemoryPressure()
}

// insertAllocation adds a, and the reservation next if a has a token. It returns nil on success.
func (t *allocationTable) insertAllocation(a *allocation, next reservation) *rejection {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.drained != nil:
		return rejectDraining
	case a.transport.closed || t.isFull() || t.byRelayed[a.relayed] != nil:
		return rejectFull
	case t.maxPerUser > 0 && t.perUser[a.user.name] >= t.maxPerUser:
		return rejectUserQuota
	case !t.perIP.Acquire(a.client.remote.Addr()):
		return rejectAddressQuota
	}
	a.ended = make(chan struct{})
	a.transport.allocations[a.client] = a
	t.byRelayed[a.relayed] = a
	t.byHandle[a.handle] = a
	t.perUser[a.user.name]++
	if a.socket != nil {
		a.socket.allocation = a
		t.perRelayedIP[a.relayed.Addr()]++
	}
	if a.token != "" {
		t.reservations[a.token] = next
	}
	t.metrics.allocations.Inc()
	return nil
}

// removeAllocation ends a and frees its resources. It does nothing if a has already ended.
func (t *allocationTable) removeAllocation(a *allocation) {
	t.mu.Lock()
	if t.byHandle[a.handle] != a {
		t.mu.Unlock()
		return
	}
	delete(a.transport.allocations, a.client)
	delete(t.byRelayed, a.relayed)
	delete(t.byHandle, a.handle)
	decrementCount(t.perUser, a.user.name)
	if a.socket != nil {
		a.socket.allocation = nil
		decrementCount(t.perRelayedIP, a.relayed.Addr())
	}
	t.perIP.Release(a.client.remote.Addr())
	t.routeCount -= a.countRoutes()
	t.metrics.allocations.Dec()
	if t.drained != nil && len(t.byRelayed) == 0 {
		close(t.drained)
	}
	t.mu.Unlock()

	next, _ := t.claimReservation(a.token)
	a.socket.close()
	next.socket.close()
	t.accountant.closeAllocation(a)
	close(a.ended)
}

// startDrain rejects all further allocations. The returned channel closes when none remains, and
// idle reports that none remains now.
func (t *allocationTable) startDrain() (drained <-chan struct{}, idle bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drained == nil {
		t.drained = make(chan struct{})
		if len(t.byRelayed) == 0 {
			close(t.drained)
		}
	}
	return t.drained, len(t.byRelayed) == 0
}

// closeTransport ends the allocations of transport and rejects new ones on it.
func (t *allocationTable) closeTransport(transport *clientTransport) {
	t.mu.Lock()
	transport.closed = true
	allocations := slices.Collect(maps.Values(transport.allocations))
	t.mu.Unlock()
	for _, a := range allocations {
		t.removeAllocation(a)
		<-a.ended // Its expiry timer may be removing it concurrently.
	}
}

// claimReservation removes and returns the reservation for token.
func (t *allocationTable) claimReservation(token string) (reservation, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	reserved, ok := t.reservations[token]
	delete(t.reservations, token)
	return reserved, ok
}

// editRoutes applies edit to the allocation of handle, unless that has ended.
func (t *allocationTable) editRoutes(handle net.Addr, edit func(*allocation)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.byHandle[handle]; a != nil {
		t.routeCount -= a.countRoutes()
		edit(a)
		t.routeCount += a.countRoutes()
	}
}

// canAddRoutes reports whether a may have added more routes. The caller holds the lock.
func (t *allocationTable) canAddRoutes(a *allocation, added int) bool {
	total := a.countRoutes() + added
	return added == 0 || total <= guaranteedRoutes ||
		total <= maxRoutes && t.routeCount+added <= guaranteedRoutes*t.maxAllocations && !t.underMemoryPressure()
}

func decrementCount[K comparable](counts map[K]int, key K) {
	counts[key]--
	if counts[key] == 0 {
		delete(counts, key)
	}
}
