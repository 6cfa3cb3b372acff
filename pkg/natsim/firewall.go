package natsim

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// A Port identifies a UDP or TCP port in a firewall rule.
type Port struct {
	tcp    bool
	number uint16
}

// UDP returns the UDP port with the given number.
func UDP(number uint16) Port { return Port{false, number} }

// TCP returns the TCP port with the given number.
func TCP(number uint16) Port { return Port{true, number} }

// BlockUDP sets whether the site drops all UDP to and from the outside.
func (s *Site) BlockUDP(block bool) {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	s.firewall.blockUDP = block
}

// FirewallInbound drops inbound traffic to any port that is not in open, except responses to outbound
// traffic, as a cloud security group does. It replaces the site's earlier inbound rule and lasts until
// lift is called. Established streams are not affected.
func (s *Site) FirewallInbound(open ...Port) (lift func()) {
	return s.setRule(&s.firewall.inbound, open)
}

// FirewallOutbound drops outbound traffic to any port that is not in open, as an office firewall does.
// Otherwise it behaves like [Site.FirewallInbound].
func (s *Site) FirewallOutbound(open ...Port) (lift func()) {
	return s.setRule(&s.firewall.outbound, open)
}

func (s *Site) setRule(slot **rule, open []Port) (lift func()) {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	r := &rule{slices.Clone(open)}
	*slot = r
	return func() {
		s.net.mu.Lock()
		defer s.net.mu.Unlock()
		if *slot == r {
			*slot = nil
		}
	}
}

// A firewall filters traffic between a site's LAN and its NATs.
type firewall struct {
	blockUDP          bool
	inbound, outbound *rule
	flows             map[addressPair]instant // the expiry time of each flow
	nextSweep         instant
	faults            map[addressPair]FlowFault
}

// A rule lists open ports. A nil rule allows every port.
type rule struct{ open []Port }

func (r *rule) allowsPort(port Port) bool { return r == nil || slices.Contains(r.open, port) }

// hasIPv6Firewall reports whether addr is an IPv6 address behind a router. The router does not
// translate it, and passes only responses to it.
func (s *Site) hasIPv6Firewall(addr netip.Addr) bool { return len(s.routers) > 0 && addr.Is6() }

// isOpen reports whether the firewall passes unsolicited packets to port at addr.
func (s *Site) isOpen(addr netip.Addr, port Port) bool {
	return !s.hasIPv6Firewall(addr) && s.firewall.inbound.allowsPort(port)
}

func (s *Site) allowsOutbound(p *packet) bool {
	if s.firewall.blockUDP || !s.firewall.outbound.allowsPort(UDP(p.to.Port())) || s.firewall.faults[addressPair{p.from, p.to}].Outbound {
		return false
	}
	if !s.isOpen(p.from.Addr(), UDP(p.from.Port())) {
		s.firewall.refreshFlow(addressPair{p.from, p.to}, p.at, s.flowTimeout())
	}
	return true
}

func (s *Site) allowsInbound(p *packet) bool {
	ends := addressPair{p.to, p.from}
	if s.firewall.faults[ends].Inbound {
		return false
	}
	if s.isOpen(p.to.Addr(), UDP(p.to.Port())) {
		return true
	}
	if s.firewall.flows[ends] <= p.at {
		return false
	}
	s.firewall.refreshFlow(ends, p.at, s.flowTimeout())
	return true
}

func (s *Site) flowTimeout() time.Duration {
	if len(s.routers) == 0 {
		return defaultTimeout
	}
	return s.routers[len(s.routers)-1].Timeout
}

func (f *firewall) refreshFlow(ends addressPair, now instant, timeout time.Duration) {
	if f.flows == nil {
		f.flows = make(map[addressPair]instant)
	}
	if now >= f.nextSweep {
		maps.DeleteFunc(f.flows, func(_ addressPair, expiry instant) bool { return expiry <= now })
		f.nextSweep = now + timeout
	}
	f.flows[ends] = now + timeout
}
