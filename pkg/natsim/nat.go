package natsim

import (
	"cmp"
	"container/list"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"
)

// A Kind is how a NAT maps and filters UDP, in the terms of RFC 4787.
type Kind uint8

// The kinds, in order of increasing traversal difficulty. FullCone to Leaky have endpoint-independent
// mapping: a socket has one external port for all destinations, equal to its local port if that is
// free.
const (
	// Public means that there is no NAT.
	Public Kind = iota
	// FullCone has endpoint-independent filtering: any sender can reach a mapped port.
	FullCone
	// Restricted has address-dependent filtering: it passes packets from addresses that the socket has
	// sent to.
	Restricted
	// PortRestricted has address-and-port-dependent filtering: it passes packets from addresses and ports
	// that the socket has sent to.
	PortRestricted
	// Leaky is a Linux router with no input filter. It filters as PortRestricted does, but tracks a
	// rejected packet as a flow to the router itself. Each further packet refreshes that flow. Until it
	// expires, packets to that sender are mapped to another external port, which the socket's later flows
	// then use too.
	Leaky
	// Sequential allocates the next higher port for each new destination.
	Sequential
	// Random allocates a random port from 1024 to 65535 for each new destination.
	Random
)

var kindNames = [...]string{"public", "full-cone", "restricted", "port-restricted", "leaky", "sequential", "random"}

// Kinds returns every kind, in order of increasing traversal difficulty.
func Kinds() []Kind {
	return []Kind{Public, FullCone, Restricted, PortRestricted, Leaky, Sequential, Random}
}

// String returns a name such as "port-restricted".
func (k Kind) String() string {
	if k > Random {
		return fmt.Sprintf("Kind(%d)", uint8(k))
	}
	return kindNames[k]
}

// A NAT describes one router.
type NAT struct {
	Kind Kind
	// Hairpin lets internal hosts reach each other at their external addresses, subject to the same
	// filtering as external senders.
	Hairpin bool
	// Timeout is how long a flow lasts with no packet in either direction. The
	// default is 30 s.
	Timeout time.Duration
	// ScramblePorts makes an endpoint-independent NAT choose a random external port, as a carrier-grade
	// NAT does.
	ScramblePorts bool
	// Isolate blocks traffic between the hosts on the router's LAN, as guest Wi-Fi does.
	Isolate bool
	// MaxMappings is the number of external UDP ports that the NAT grants at once, as a carrier's quota
	// for one subscriber. A packet that needs another is dropped. The default is no limit.
	MaxMappings int
}

const (
	defaultTimeout = 30 * time.Second
	firstNATPort   = 1024
	natPorts       = 1<<16 - firstNATPort
)

// A router holds the mapping and filtering state of one NAT.
type router struct {
	NAT
	addr netip.Addr // the external address
	rand *rand.Rand

	outbound map[addressPair]*flow // by internal and remote address
	inbound  map[addressPair]*flow // by external and remote address
	byAge    list.List             // of *flow, least recently used first
	byPort   map[uint16]*binding
	newest   map[netip.AddrPort]*binding // by internal address
	forwards []*forwardRule

	nextPort int // of a Sequential NAT, counted from firstNATPort
	streams  int // the number of TCP connections translated
}

// An addressPair is the local and remote address of a flow, on one side of a router.
type addressPair struct{ local, remote netip.AddrPort }

// A binding maps an internal socket to an external port for as long as it has flows.
type binding struct {
	inside netip.AddrPort
	port   uint16
	flows  map[netip.Addr]int // the number of flows by remote address
}

// A flow is one connection-tracking entry.
type flow struct {
	outside  addressPair
	binding  *binding // nil for a flow to a Leaky router itself
	lastUsed instant
	age      *list.Element
}

func newRouter(nat NAT, addr netip.Addr, random *rand.Rand) *router {
	nat.Timeout = cmp.Or(nat.Timeout, defaultTimeout)
	return &router{
		NAT: nat, addr: addr, rand: random,
		outbound: make(map[addressPair]*flow),
		inbound:  make(map[addressPair]*flow),
		byPort:   make(map[uint16]*binding),
		newest:   make(map[netip.AddrPort]*binding),
		nextPort: random.IntN(natPorts / 2), // in the lower half, so that few tests see it wrap around
	}
}

// translateOut rewrites the source of the outbound packet p. It returns false if p is dropped.
func (r *router) translateOut(p *packet) (ok bool) {
	if !p.decrementTTL(1) {
		return false
	}
	if p.from.Addr() == r.addr { // a port forward has translated it
		return true
	}
	r.expireFlows(p.at)
	f := r.outbound[addressPair{p.from, p.to}]
	if f == nil {
		b := r.selectBinding(p.from, p.to)
		if b == nil {
			return false
		}
		f = r.addFlow(r.externalPair(b.port, p.to), b)
	}
	r.refreshFlow(f, p.at)
	p.from = f.outside.local
	return true
}

// translateIn filters the inbound packet p and rewrites its destination. It returns false if p is
// dropped.
func (r *router) translateIn(p *packet) (ok bool) {
	if r.forwardRequest(p, false) {
		return p.decrementTTL(1)
	}
	r.expireFlows(p.at)
	f := r.inbound[addressPair{p.to, p.from}]
	if f == nil {
		f = r.trackUnsolicited(addressPair{p.to, p.from})
		if f == nil {
			return false
		}
	}
	r.refreshFlow(f, p.at)
	if f.binding == nil {
		return false
	}
	p.to = f.binding.inside
	return p.decrementTTL(1)
}

// trackUnsolicited returns the flow that an unsolicited inbound packet creates, or nil.
func (r *router) trackUnsolicited(ends addressPair) *flow {
	b := r.byPort[ends.local.Port()]
	switch {
	case r.Kind == Leaky:
		return r.addFlow(ends, nil)
	case b != nil && (r.Kind == FullCone || r.Kind == Restricted && b.flows[ends.remote.Addr()] > 0):
		return r.addFlow(ends, b)
	default:
		return nil
	}
}

// selectBinding chooses the external port of a new flow from inside to remote. It returns nil if no
// port is free.
func (r *router) selectBinding(inside, remote netip.AddrPort) *binding {
	usable := func(port uint16) bool {
		b := r.byPort[port]
		return r.inbound[r.externalPair(port, remote)] == nil && (b == nil || r.isCone() && b.inside == inside)
	}
	if r.isCone() {
		if b := r.newest[inside]; b != nil && usable(b.port) {
			return b
		}
		if !r.ScramblePorts && usable(inside.Port()) {
			return r.ensureBinding(inside.Port(), inside)
		}
	}
	start := r.nextPort
	if r.Kind != Sequential {
		start = r.rand.IntN(natPorts)
	}
	for i := start; i < start+natPorts; i++ {
		if port := natPort(i); usable(port) {
			r.nextPort = (i + 1) % natPorts
			return r.ensureBinding(port, inside)
		}
	}
	return nil
}

// ensureBinding returns the binding of port to inside, or nil if a new one would exceed MaxMappings.
func (r *router) ensureBinding(port uint16, inside netip.AddrPort) *binding {
	if r.byPort[port] == nil {
		if r.MaxMappings > 0 && len(r.byPort) >= r.MaxMappings {
			return nil
		}
		r.byPort[port] = &binding{inside, port, make(map[netip.Addr]int)}
	}
	r.newest[inside] = r.byPort[port]
	return r.byPort[port]
}

func (r *router) addFlow(outside addressPair, b *binding) *flow {
	f := &flow{outside: outside, binding: b}
	f.age = r.byAge.PushBack(f)
	r.inbound[outside] = f
	if b != nil {
		r.outbound[addressPair{b.inside, outside.remote}] = f
		b.flows[outside.remote.Addr()]++
	}
	return f
}

func (r *router) refreshFlow(f *flow, now instant) {
	f.lastUsed = now
	r.byAge.MoveToBack(f.age)
}

func (r *router) expireFlows(now instant) {
	for f := r.oldestFlow(); f != nil && now-f.lastUsed >= r.Timeout; f = r.oldestFlow() {
		r.removeFlow(f)
	}
}

func (r *router) removeAllFlows() {
	for f := r.oldestFlow(); f != nil; f = r.oldestFlow() {
		r.removeFlow(f)
	}
}

func (r *router) removeFlow(f *flow) {
	r.byAge.Remove(f.age)
	delete(r.inbound, f.outside)
	b, remote := f.binding, f.outside.remote
	if b == nil {
		return
	}
	delete(r.outbound, addressPair{b.inside, remote})
	b.flows[remote.Addr()]--
	if b.flows[remote.Addr()] == 0 {
		delete(b.flows, remote.Addr())
	}
	if len(b.flows) == 0 {
		delete(r.byPort, b.port)
		if r.newest[b.inside] == b {
			delete(r.newest, b.inside)
		}
	}
}

func (r *router) oldestFlow() *flow {
	if e := r.byAge.Front(); e != nil {
		return e.Value.(*flow)
	}
	return nil
}

// allocateStreamSource returns the external address of a new TCP connection.
func (r *router) allocateStreamSource() netip.AddrPort {
	r.streams++
	return netip.AddrPortFrom(r.addr, natPort(r.streams))
}

func (r *router) externalPair(port uint16, remote netip.AddrPort) addressPair {
	return addressPair{netip.AddrPortFrom(r.addr, port), remote}
}

func (r *router) isCone() bool { return r.Kind < Sequential }

func natPort(index int) uint16 { return uint16(firstNATPort + index%natPorts) }

// ForgetMappings removes every UDP flow from the site's NATs and firewall, as a router restart does.
// TCP streams are not affected.
func (s *Site) ForgetMappings() {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	for _, r := range s.routers {
		r.removeAllFlows()
	}
	clear(s.firewall.flows)
}

// Mappings returns the largest number of UDP flows that one of the site's NATs tracks. There is one
// flow for each pair of a socket and a remote address and port.
func (s *Site) Mappings() int {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	most := 0
	for _, r := range s.routers {
		r.expireFlows(s.net.now())
		most = max(most, len(r.inbound))
	}
	return most
}

// TakePorts makes the site's Sequential NATs skip n ports, as if they had been allocated to other
// traffic.
func (s *Site) TakePorts(n int) {
	if n < 0 {
		panic(fmt.Sprintf("natsim: TakePorts(%d); expected n >= 0", n))
	}
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	for _, r := range s.routers {
		r.nextPort = (r.nextPort + n) % natPorts
	}
}
