package natsim

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
)

// A Site is a LAN and the NATs, if any, between it and the Internet.
type Site struct {
	net     *Internet
	parent  *Site // a carrier, or the core
	seed    uint64
	routers []*router    // outermost first
	pool    *addressPool // nil if the site has no NAT, and so uses its parent's addresses
	subnet6 netip.Prefix

	noIPv4, hasIPv6 bool
	lastIPv6        netip.Addr

	// The site's routing table: the host that has each address, or the nested site that leads to it.
	hosts    map[netip.Addr]*Host
	children map[netip.Addr]*Site

	firewall   firewall
	conditions Conditions
	up, down   *linkDirection           // nil until the site has conditions
	links      map[*Site]*linkDirection // across the core
}

var homeSubnet = netip.MustParsePrefix("192.168.1.0/24")

// Site adds a site behind nats, outermost first. Its LAN is 192.168.1.0/24, and
// the networks between its NATs are in 100.64.0.0/10. With no NAT, or only
// [Public] ones, its hosts have public addresses: those of 198.51.100.0/24, then
// 203.0.113.0/24, then 198.18.0.0/15.
func (n *Internet) Site(nats ...NAT) *Site { return n.root.Site(nats...) }

// Carrier adds a site behind a carrier-grade NAT, whose LAN is 100.64.0.0/16. Its hosts model phones,
// and [Site.Site] adds homes behind it.
func (n *Internet) Carrier(nat NAT) *Site { return n.root.addSite([]NAT{nat}, carrierSubnet(0)) }

// Site adds a site nested in s, as [Internet.Site] does on the Internet. The Internet's conditions
// apply to traffic between s and the nested site, and between two sites nested in s.
func (s *Site) Site(nats ...NAT) *Site { return s.addSite(nats, homeSubnet) }

func (s *Site) addSite(nats []NAT, lan netip.Prefix) *Site {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	child := s.net.newSite(s)
	for _, nat := range nats {
		if nat.Kind > Random || nat.Timeout < 0 {
			panic(fmt.Sprintf("natsim: NAT is %+v; expected a known Kind and Timeout >= 0", nat))
		}
		if nat.Kind == Public {
			continue
		}
		var outside netip.Addr
		if len(child.routers) == 0 {
			outside = child.allocateIPv4(netip.Addr{}).Addr()
		} else {
			outside = carrierSubnet(child.countNATs()).Addr().Next().Next()
		}
		child.routers = append(child.routers, newRouter(nat, outside, s.net.newRand()))
	}
	if len(child.routers) > 0 {
		child.pool = lanPool(lan)
	}
	return child
}

func (n *Internet) newSite(parent *Site) *Site {
	subnet6 := netip.MustParseAddr("2001:db8::").As16()
	// The low 16 bits of the site number come first, so that each site has its own /48.
	binary.BigEndian.PutUint32(subnet6[4:], n.sites<<16|n.sites>>16)
	n.sites++
	return &Site{
		net: n, parent: parent, seed: n.seeds.Uint64(),
		subnet6:  netip.PrefixFrom(netip.AddrFrom16(subnet6), 64),
		lastIPv6: netip.AddrFrom16(subnet6).Next(),
		hosts:    make(map[netip.Addr]*Host),
		children: make(map[netip.Addr]*Site),
		links:    make(map[*Site]*linkDirection),
	}
}

// carrierSubnet returns the subnet behind a NAT that is itself behind depth NATs.
func carrierSubnet(depth int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(64 + depth%64)}), 16)
}

// PublicAddr returns the external IPv4 address of the site's outermost NAT, or the zero Addr if its
// hosts have public addresses.
func (s *Site) PublicAddr() (addr netip.Addr) {
	for ; s != nil; s = s.parent {
		if len(s.routers) > 0 {
			addr = s.routers[0].addr
		}
	}
	return addr
}

// EnableIPv6 gives the site's current and future hosts global addresses in one /64 of 2001:db8::/32.
// If the site has a NAT, a stateful firewall passes only responses to them, with the NAT's timeout.
func (s *Site) EnableIPv6() { s.reconfigureHosts(func() { s.hasIPv6 = true }) }

// DisableIPv4 removes IPv4 from the site's current and future hosts. There is no NAT64.
func (s *Site) DisableIPv4() { s.reconfigureHosts(func() { s.noIPv4 = true }) }

func (s *Site) reconfigureHosts(change func()) {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	change()
	for _, h := range s.net.hosts {
		if h.site == s {
			h.configureAddresses(netip.Addr{})
		}
	}
}

// allocateIPv4 allocates a free address other than avoid, and routes it to s.
func (s *Site) allocateIPv4(avoid netip.Addr) netip.Prefix {
	owner := s
	for owner.pool == nil {
		owner = owner.parent
	}
	addr := owner.pool.allocateAddress(func(a netip.Addr) bool { return a != avoid && !owner.hasRoute(a) })
	for ; s != owner; s = s.parent {
		s.parent.children[addr.Addr()] = s
	}
	return addr
}

// allocateIPv6 allocates a new address and routes it to s.
func (s *Site) allocateIPv6() netip.Prefix {
	s.lastIPv6 = s.lastIPv6.Next()
	for via := s; via.parent != nil; via = via.parent {
		via.parent.children[s.lastIPv6] = via
	}
	return netip.PrefixFrom(s.lastIPv6, s.subnet6.Bits())
}

// removeRoute removes a host's address from the routing tables.
func (s *Site) removeRoute(addr netip.Addr) {
	delete(s.hosts, addr)
	for ; s.parent != nil && !s.translatesAddress(addr); s = s.parent {
		delete(s.parent.children, addr)
	}
}

func (s *Site) hasRoute(addr netip.Addr) bool { return s.hosts[addr] != nil || s.children[addr] != nil }

// isLocalDestination reports whether a packet for addr is routed no further outward than s's LAN.
func (s *Site) isLocalDestination(addr netip.Addr) bool {
	return s.parent == nil || s.hasRoute(addr) || s.pool != nil && s.pool.subnets[0].Contains(addr)
}

func (s *Site) translatesAddress(addr netip.Addr) bool { return len(s.routers) > 0 && addr.Is4() }

// routersFor returns the routers that translate addr's family, outermost first.
func (s *Site) routersFor(addr netip.Addr) []*router {
	if !addr.Is4() {
		return nil
	}
	return s.routers
}

func (s *Site) isolatesHosts() bool { return len(s.routers) > 0 && s.routers[len(s.routers)-1].Isolate }

func (s *Site) isWithin(outer *Site) bool {
	for s != nil && s != outer {
		s = s.parent
	}
	return s != nil
}

// countNATs returns the number of NATs between the site's LAN and the core.
func (s *Site) countNATs() (nats int) {
	for ; s != nil; s = s.parent {
		nats += len(s.routers)
	}
	return nats
}

// An addressPool allocates IPv4 addresses in round-robin order, so that a released address is not
// reused soon.
type addressPool struct {
	subnets []netip.Prefix
	onLink  bool // whether the allocated addresses share a link
	subnet  int  // the index of the subnet that contains last
	last    netip.Addr
}

func lanPool(subnet netip.Prefix) *addressPool {
	return &addressPool{subnets: []netip.Prefix{subnet}, onLink: true, last: subnet.Addr()}
}

func publicPool() *addressPool {
	subnets := []netip.Prefix{
		netip.MustParsePrefix("198.51.100.0/24"),
		netip.MustParsePrefix("203.0.113.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"),
	}
	return &addressPool{subnets: subnets, last: subnets[0].Addr()}
}

func (p *addressPool) allocateAddress(isFree func(netip.Addr) bool) netip.Prefix {
	for start := p.last; ; {
		p.last = p.last.Next()
		if !p.subnets[p.subnet].Contains(p.last) {
			p.subnet = (p.subnet + 1) % len(p.subnets)
			p.last = p.subnets[p.subnet].Addr()
		}
		reserved := slices.Contains([]byte{0, 1, 255}, p.last.As4()[3]) // network, gateway, broadcast
		switch {
		case p.last == start:
			panic(fmt.Sprintf("natsim: no address is left in %v; use more sites, or a Carrier", p.subnets))
		case reserved || !isFree(p.last):
		case p.onLink:
			return netip.PrefixFrom(p.last, p.subnets[p.subnet].Bits())
		default:
			return netip.PrefixFrom(p.last, p.last.BitLen())
		}
	}
}

// Home returns a host at a new site behind NATs of the given kinds, outermost first. To set other
// fields of [NAT], use [Internet.Site].
func (n *Internet) Home(kinds ...Kind) *Host {
	nats := make([]NAT, len(kinds))
	for i, kind := range kinds {
		nats[i].Kind = kind
	}
	return n.Site(nats...).Host()
}
