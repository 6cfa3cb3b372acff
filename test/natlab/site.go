//go:build linux

package natlab

import (
	"fmt"
	"net/netip"
	"os"
)

// A Site is a home or a data centre: machines on a LAN, behind one or more nested routers.
type Site struct {
	// IPv4 is the address that other sites see.
	IPv4 netip.Addr
	// Routers lists the routers, outermost first. Router is the innermost, the machines' gateway.
	Routers []*Router
	Router  *Router

	lab      *Lab
	uplink   *os.File
	ipv6     netip.Prefix // the router's address on the LAN, if it has one
	ipv6Only bool

	mtu, tcpBytes int // guarded by lab.mu
}

// Site adds an IPv4 site behind the given NATs, the outermost first. Every
// home's LAN is 192.168.1.0/24. A Public site has room for one machine.
func (l *Lab) Site(outermost NAT, inner ...NAT) *Site {
	l.t.Helper()
	return l.addSite(append([]NAT{outermost}, inner...), false)
}

// DualStackSite adds a site that also has IPv6, behind a stateful firewall
// unless it is Public.
func (l *Lab) DualStackSite(nat NAT) *Site {
	l.t.Helper()
	return l.addSite([]NAT{nat}, true)
}

// IPv6OnlySite adds a site whose machines have no IPv4, behind a stateful
// firewall.
func (l *Lab) IPv6OnlySite() *Site {
	l.t.Helper()
	s := l.DualStackSite(PortRestricted)
	s.ipv6Only = true
	return s
}

func (l *Lab) addSite(nats []NAT, ipv6 bool) *Site {
	l.t.Helper()
	setupMutex.Lock()
	defer setupMutex.Unlock()
	number := len(l.sites)
	gateway := publicSubnet(number)
	s := &Site{lab: l, IPv4: gateway.Addr().Next()}

	for depth, nat := range nats {
		lan := netip.PrefixFrom(netip.AddrFrom4([4]byte{100, 64, byte(depth), 1}), 24)
		switch {
		case nat == Public:
			lan = gateway
		case depth == len(nats)-1:
			lan = netip.MustParsePrefix("192.168.1.1/24")
		}
		if depth == 0 {
			wan := s.IPv4
			if nat == Public {
				wan = gateway.Addr()
			}
			s.Router = newRouter(l.t, nat, wan, lan)
			s.uplink = openUplink(s.Router.Node)
			s.Router.IP("link set wan up\naddress add %v dev wan\nroute add default dev wan", wan)
		} else {
			outer := s.Router
			s.Router = newRouter(l.t, nat, outer.firstMachine(), lan)
			s.Router.assignAddress("wan", outer.LAN, outer.connectDevice(s.Router.Node, "wan"))
		}
		s.Routers = append(s.Routers, s.Router)
	}
	if ipv6 {
		s.ipv6 = netip.MustParsePrefix(fmt.Sprintf("2001:db8:%d::1/64", number+1))
		s.Router.IP("address add %v dev lan nodad\nroute add ::/0 dev wan", s.ipv6)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.sites = append(l.sites, s)
	go l.readUplink(s)
	return s
}

// publicSubnet returns the first host of a site's /30. Sites alternate between
// two documentation ranges, which have room for 128.
func publicSubnet(site int) netip.Prefix {
	ranges := [][4]byte{{198, 51, 100}, {203, 0, 113}}
	if site >= len(ranges)*64 {
		panic("a lab holds 128 sites at most")
	}
	addr := ranges[site%2]
	addr[3] = byte(site/2*4 + 1)
	return netip.PrefixFrom(netip.AddrFrom4(addr), 30)
}

// A Machine is a player's or a server's computer, with one device, "eth0".
type Machine struct {
	*Node
	Site *Site
	// IPv4 and IPv6 are its own addresses, where its site has that family.
	IPv4, IPv6 netip.Addr
}

// Machine adds a machine to the site's LAN.
func (s *Site) Machine() *Machine {
	s.lab.t.Helper()
	setupMutex.Lock()
	defer setupMutex.Unlock()
	m := &Machine{Node: newNode(s.lab.t)}
	m.attachTo(s)
	return m
}

// MoveTo disconnects the machine and connects it to s. Its programs and sockets are not affected.
func (m *Machine) MoveTo(s *Site) {
	m.t.Helper()
	m.IP("link delete eth0")
	m.attachTo(s)
}

func (m *Machine) attachTo(s *Site) {
	m.t.Helper()
	*m = Machine{Node: m.Node, Site: s}
	host := s.Router.connectDevice(m.Node, "eth0")
	if !s.ipv6Only {
		m.IPv4 = m.assignAddress("eth0", s.Router.LAN, host)
	}
	if s.ipv6.IsValid() {
		m.IPv6 = m.assignAddress("eth0", s.ipv6, host)
	}
}

// Firewall drops all inbound packets at the machine, except responses and packets that match one of
// the nftables expressions in open, such as "udp dport 3478".
func (m *Machine) Firewall(open ...string) {
	m.t.Helper()
	var rules []byte
	for _, match := range open {
		rules = fmt.Appendln(rules, match, "accept")
	}
	m.NFT(`table inet firewall {
		chain input {
			type filter hook input priority filter; policy drop;
			iifname "lo" accept
			ct state established, related accept
			icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
			%s
		}
	}`, rules)
}
