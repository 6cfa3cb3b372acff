package natsim

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A Host is one simulated machine. Pass it wherever the SDK or a server takes a network.
type Host struct {
	net    *Internet
	rand   *rand.Rand
	site   *Site
	v4, v6 netip.Prefix // zero if the host lacks that family

	udp       portTable[*udpConn]
	listeners portTable[*listener]
	streams   map[*stream]struct{}
	dials     int // the number of TCP connection attempts
	watchers  map[chan struct{}]struct{}
}

var _ socket.Network = (*Host)(nil)

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Host adds a machine to the site. A home LAN holds at most 253. The first host of every home is
// 192.168.1.2, so private addresses collide as they do on real networks.
func (s *Site) Host() *Host {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	h := &Host{
		net: s.net, rand: s.net.newRand(), site: s,
		udp:       make(portTable[*udpConn]),
		listeners: make(portTable[*listener]),
		streams:   make(map[*stream]struct{}),
		watchers:  make(map[chan struct{}]struct{}),
	}
	h.configureAddresses(netip.Addr{})
	s.net.hosts = append(s.net.hosts, h)
	return h
}

// Site returns the site to which the host is currently attached.
func (h *Host) Site() *Site {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	return h.site
}

// Addr returns the host's IPv4 address, or its IPv6 address if it has no IPv4.
func (h *Host) Addr() netip.Addr {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	if h.v4.IsValid() {
		return h.v4.Addr()
	}
	return h.v6.Addr()
}

// Addr6 returns the host's IPv6 address, or the zero Addr if it has none.
func (h *Host) Addr6() netip.Addr {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	return h.v6.Addr()
}

// Addrs lists the host's addresses with their subnets, IPv4 first. A public
// IPv4 address is alone in its subnet. The error is always nil.
func (h *Host) Addrs() ([]netip.Prefix, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	return h.listPrefixes(), nil
}

func (h *Host) listPrefixes() []netip.Prefix {
	return slices.DeleteFunc([]netip.Prefix{h.v4, h.v6}, func(p netip.Prefix) bool { return !p.IsValid() })
}

// Watch calls changed after each change of the host's addresses. It returns
// when ctx ends or the Internet closes.
func (h *Host) Watch(ctx context.Context, changed func()) {
	signal := make(chan struct{}, 1)
	h.net.mu.Lock()
	h.watchers[signal] = struct{}{}
	h.net.mu.Unlock()
	defer func() {
		h.net.mu.Lock()
		defer h.net.mu.Unlock()
		delete(h.watchers, signal)
	}()
	for {
		select {
		case <-signal:
			changed()
		case <-ctx.Done():
			return
		case <-h.net.closed:
			return
		}
	}
}

// Lookup resolves name, which is an address literal, "localhost" or a name registered with
// [Internet.Name]. It returns immediately, with addresses of both families regardless of which the
// host has.
func (h *Host) Lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if addr, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	if canonicalName(name) == "localhost" {
		return []netip.Addr{loopback4, netip.IPv6Loopback()}, nil
	}
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	var addrs []netip.Addr
	for _, named := range h.net.names[canonicalName(name)] {
		for _, prefix := range named.listPrefixes() {
			addrs = append(addrs, prefix.Addr())
		}
	}
	if len(addrs) == 0 {
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	return addrs, nil
}

// MoveTo attaches the host to s with new addresses, as a switch from Wi-Fi to cellular does. If s is
// the current site, the host gets a new lease. Sockets bound to the unspecified address continue on
// the new addresses. Streams other than loopback ones fail, and their remote ends are not notified.
func (h *Host) MoveTo(s *Site) {
	if s.net != h.net {
		panic("natsim: a host cannot move to a site of another Internet")
	}
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	former := h.v4.Addr()
	h.releaseAddress(&h.v4)
	h.releaseAddress(&h.v6)
	h.site = s
	h.configureAddresses(former)
}

// OpenSockets returns the number of the host's open UDP sockets, listeners and streams.
func (h *Host) OpenSockets() int {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	return len(h.udp.listSockets()) + len(h.listeners.listSockets()) + len(h.streams)
}

// configureAddresses gives the host an address, other than avoid, in each family that its site has,
// and notifies watchers.
func (h *Host) configureAddresses(avoid netip.Addr) {
	switch {
	case h.site.noIPv4:
		h.releaseAddress(&h.v4)
	case !h.v4.IsValid():
		h.v4 = h.site.allocateIPv4(avoid)
	}
	if h.site.hasIPv6 && !h.v6.IsValid() {
		h.v6 = h.site.allocateIPv6()
	}
	for _, prefix := range h.listPrefixes() {
		h.site.hosts[prefix.Addr()] = h
	}
	for signal := range h.watchers {
		select {
		case signal <- struct{}{}:
		default:
		}
	}
}

// releaseAddress clears prefix, which is h.v4 or h.v6, and fails the streams that use it.
func (h *Host) releaseAddress(prefix *netip.Prefix) {
	h.site.removeRoute(prefix.Addr())
	for s := range h.streams {
		if s.local.Addr() == prefix.Addr() {
			s.failWith(syscall.ECONNABORTED)
		}
	}
	*prefix = netip.Prefix{}
}

func (h *Host) closeSockets() {
	for _, c := range h.udp.listSockets() {
		c.closeLocked()
	}
	for _, l := range h.listeners.listSockets() {
		l.closeLocked()
	}
	for s := range h.streams {
		s.closeLocked()
	}
}

func (h *Host) ownsAddress(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsValid() && (addr == h.v4.Addr() || addr == h.v6.Addr())
}

// selectSourceAddress returns the source address for a packet to remote: requested, unless that is a
// wildcard.
func (h *Host) selectSourceAddress(requested, remote netip.Addr) (netip.Addr, error) {
	if isWildcard(requested) {
		switch {
		case remote.IsLoopback() && remote.Is4():
			requested = loopback4
		case remote.IsLoopback():
			requested = remote
		case remote.Is4():
			requested = h.v4.Addr()
		default:
			requested = h.v6.Addr()
		}
	} else if !h.ownsAddress(requested) {
		return requested, syscall.EADDRNOTAVAIL
	}
	if isWildcard(remote) || requested.BitLen() != remote.BitLen() || requested.IsLoopback() && !h.ownsAddress(remote) {
		return requested, syscall.ENETUNREACH
	}
	return requested, nil
}

func isWildcard(addr netip.Addr) bool { return !addr.IsValid() || addr.IsUnspecified() }

// Linux's range of ephemeral ports.
const (
	firstEphemeral = 32768
	ephemeralPorts = 61000 - firstEphemeral
)

func ephemeralPort(index int) uint16 { return uint16(firstEphemeral + index%ephemeralPorts) }

// A portTable holds a host's sockets of one protocol, by port and address. The zero address is the
// wildcard.
type portTable[S any] map[uint16]map[netip.Addr]S

// bindSocket registers s at local and returns the bound address. Port 0 selects a free port.
func (t portTable[S]) bindSocket(h *Host, local netip.AddrPort, s S) (netip.AddrPort, error) {
	addr, port := local.Addr().Unmap(), local.Port()
	if !addr.IsValid() {
		addr = netip.IPv6Unspecified()
	}
	switch {
	case h.net.isClosed():
		return local, net.ErrClosed
	case !isWildcard(addr) && !h.ownsAddress(addr):
		return local, syscall.EADDRNOTAVAIL
	case port == 0:
		port = t.findFreePort(h.rand.IntN(ephemeralPorts))
	}
	local = netip.AddrPortFrom(addr, port)
	if _, taken := t.findSocket(local); port == 0 || taken || isWildcard(addr) && t[port] != nil {
		return local, syscall.EADDRINUSE
	}
	if t[port] == nil {
		t[port] = make(map[netip.Addr]S)
	}
	t[port][tableKey(addr)] = s
	return local, nil
}

// findFreePort returns the first unused ephemeral port from index start, or 0 if there is none.
func (t portTable[S]) findFreePort(start int) uint16 {
	for i := range ephemeralPorts {
		if port := ephemeralPort(start + i); t[port] == nil {
			return port
		}
	}
	return 0
}

func (t portTable[S]) unbindSocket(local netip.AddrPort) {
	delete(t[local.Port()], tableKey(local.Addr()))
	if len(t[local.Port()]) == 0 {
		delete(t, local.Port())
	}
}

func (t portTable[S]) findSocket(local netip.AddrPort) (s S, ok bool) {
	byAddr := t[local.Port()]
	s, ok = byAddr[netip.Addr{}]
	if !ok {
		s, ok = byAddr[local.Addr()]
	}
	return s, ok
}

func (t portTable[S]) listSockets() (sockets []S) {
	for _, byAddr := range t {
		for _, s := range byAddr {
			sockets = append(sockets, s)
		}
	}
	return sockets
}

func tableKey(addr netip.Addr) netip.Addr {
	if isWildcard(addr) {
		return netip.Addr{}
	}
	return addr
}
