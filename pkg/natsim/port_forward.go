package natsim

import (
	"fmt"
	"net/netip"
)

// A PortForward is a router's static rule for one UDP port.
type PortForward struct {
	// Port is both the external port and the port at Host.
	Port uint16
	// Host receives the packets. It must be on the router's LAN.
	Host *Host
	// MasqueradeAll gives external senders the router's LAN address as their source too, as a
	// container's port proxy does.
	MasqueradeAll bool
	// ScramblePorts gives each masqueraded sender a random source port, and not its own.
	ScramblePorts bool
}

// ForwardPort adds forward to the site's router. A host on the LAN can use the external address too. Its
// packets are then masqueraded: they arrive from the router's LAN address, such as 192.168.1.1. The site
// must have exactly one NAT.
func (s *Site) ForwardPort(forward PortForward) {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	if len(s.routers) != 1 || forward.Host == nil || forward.Host.site != s {
		panic(fmt.Sprintf("natsim: ForwardPort at a site with %d NATs; expected 1 NAT, and PortForward.Host at that site", len(s.routers)))
	}
	r := s.routers[0]
	r.forwards = append(r.forwards, &forwardRule{
		PortForward: forward, gateway: s.pool.subnets[0].Addr().Next(),
		external: netip.AddrPortFrom(r.addr, forward.Port), internal: netip.AddrPortFrom(forward.Host.v4.Addr(), forward.Port),
		sources: map[netip.AddrPort]netip.AddrPort{}, senders: map[netip.AddrPort]netip.AddrPort{},
	})
}

// A forwardRule is a PortForward with its masquerading state, which never expires.
type forwardRule struct {
	PortForward
	gateway            netip.Addr
	external, internal netip.AddrPort
	// sources maps each sender to its masqueraded source address, and senders is the inverse.
	sources, senders map[netip.AddrPort]netip.AddrPort
}

// forwardRequest rewrites p and returns true if it is addressed to a forwarded port. isFromLAN is true
// if its sender is behind the router.
func (r *router) forwardRequest(p *packet, isFromLAN bool) bool {
	for _, rule := range r.forwards {
		if p.to != rule.external {
			continue
		}
		p.to = rule.internal
		if isFromLAN || rule.MasqueradeAll {
			p.from = r.masqueradeSender(rule, p.from)
		}
		return true
	}
	return false
}

// masqueradeSender returns the source address that rule gives to the packets of sender.
func (r *router) masqueradeSender(rule *forwardRule, sender netip.AddrPort) netip.AddrPort {
	if source, ok := rule.sources[sender]; ok {
		return source
	}
	source := netip.AddrPortFrom(rule.gateway, sender.Port())
	for needsRandomPort := rule.ScramblePorts; needsRandomPort || rule.senders[source].IsValid(); needsRandomPort = false {
		source = netip.AddrPortFrom(rule.gateway, natPort(r.rand.IntN(natPorts)))
	}
	rule.sources[sender], rule.senders[source] = source, sender
	return source
}

// applyPortForwards rewrites p, which a host at s has sent, if it is from or to a forwarded port.
func (s *Site) applyPortForwards(p *packet) {
	if len(s.routers) == 0 || s.routers[0].forwardRequest(p, true) {
		return
	}
	for _, rule := range s.routers[0].forwards {
		sender, isMasqueraded := rule.senders[p.to]
		if p.from != rule.internal || !isMasqueraded && s.isLocalDestination(p.to.Addr()) {
			continue
		}
		p.from = rule.external
		if isMasqueraded {
			p.to = sender
		}
	}
}
