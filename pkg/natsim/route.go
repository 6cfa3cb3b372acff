package natsim

import (
	"net/netip"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// coreHops is the number of routers between any two sites. A packet with a TTL of 4 therefore crosses
// up to three of the sender's NATs, and expires before the receiver's.
const coreHops = 8

const defaultTTL = 64

// A packet is a UDP datagram in transit. It is routed outward through the sender's NATs until a LAN or
// the core has a route to its destination, crosses that network, and is routed inward through the
// receiver's NATs. Each step forwards it or recycles it.
type packet struct {
	event // event.at is the packet's simulated time, which scheduler latency does not affect
	routingState
	data []byte
	next *packet // in a packetQueue
}

type routingState struct {
	from, to netip.AddrPort
	ttl      int
	sender   *Host
	origin   *Site

	// The step to run, and the site to run it at, when the packet's event is due.
	step step
	site *Site
}

// A step forwards a packet by one stage. It returns false if the packet is dropped.
type step func(*Site, *packet) (ok bool)

func (n *Internet) newPacket(j routingState, data []byte, now instant) *packet {
	p := n.freePackets.pop()
	if p == nil {
		p = new(packet)
		p.run = func() { n.runStep(p) }
	}
	p.routingState, p.data, p.at = j, append(p.data[:0], data...), now
	return p
}

func (n *Internet) runStep(p *packet) {
	if !p.step(p.site, p) {
		n.freePackets.push(p)
	}
}

// decrementTTL subtracts routers from the packet's TTL, and reports whether the TTL is still positive.
func (p *packet) decrementTTL(routers int) bool {
	p.ttl -= routers
	return p.ttl > 0
}

func (p *packet) ipSize() int {
	if p.to.Addr().Is4() {
		return len(p.data) + 28
	}
	return len(p.data) + 48
}

// scheduleStep schedules the step then for p at s, at the instant until. It returns true.
func (s *Site) scheduleStep(p *packet, until instant, then step) bool {
	p.site, p.step = s, then
	s.net.scheduleEvent(&p.event, until)
	return true
}

// sendOverLink sends p over l under conditions c, and runs the step then at s on arrival. A nil l is a
// link with no impairments.
func (s *Site) sendOverLink(p *packet, l *linkDirection, c Conditions, then step) bool {
	if l == nil {
		return then(s, p)
	}
	c = l.effectiveConditions(c)
	arrival, ok := l.enqueuePacket(c, p.at, p.ipSize())
	if !ok {
		return false
	}
	s.scheduleStep(p, arrival+l.drawExtraDelay(c), then)
	if drawEvent(l.rand, c.Duplicate) {
		s.scheduleStep(s.net.newPacket(p.routingState, p.data, p.at), arrival+l.drawExtraDelay(c), then)
	}
	return true
}

// routeFromHost is a packet's first step.
func (s *Site) routeFromHost(p *packet) bool {
	s.applyPortForwards(p)
	switch dest := p.to.Addr(); {
	case p.sender.ownsAddress(dest):
		return s.scheduleStep(p, p.at+loopbackDelay, (*Site).deliverLoopback)
	case dest == socket.BroadcastAddr(p.sender.v4):
		return s.scheduleStep(p, p.at+lanDelay, (*Site).deliverBroadcast)
	case s.isolatesHosts() && s.hosts[dest] != nil:
		return false
	default:
		return s.routeOutward(p)
	}
}

func (*Site) deliverLoopback(p *packet) bool { return p.sender.deliverPacket(p) }

// deliverBroadcast delivers a copy of p to each host on s's LAN, including the sender.
func (s *Site) deliverBroadcast(p *packet) bool {
	for _, h := range s.net.hosts {
		if h.site != s || !h.v4.IsValid() || h != p.sender && s.isolatesHosts() {
			continue
		}
		if duplicate := s.net.newPacket(p.routingState, p.data, p.at); !h.deliverPacket(duplicate) {
			s.net.freePackets.push(duplicate)
		}
	}
	return false
}

// routeOutward forwards p from s's LAN towards the core.
func (s *Site) routeOutward(p *packet) bool {
	dest := p.to.Addr()
	if s.isLocalDestination(dest) {
		return s.routeAcross(p)
	}
	if !s.allowsOutbound(p) {
		return false
	}
	for i, r := range slices.Backward(s.routersFor(dest)) {
		if dest == r.addr {
			return r.Hairpin && r.translateOut(p) && translateIn(s.routers[i:], p) && s.routeAcross(p)
		}
		if !r.translateOut(p) {
			return false
		}
	}
	return s.parent.sendOverLink(p, s.up, s.conditions, (*Site).routeOutward)
}

// routeAcross forwards p over s's LAN, or the core: the outermost network on its route.
func (s *Site) routeAcross(p *packet) bool {
	if !s.hasRoute(p.to.Addr()) {
		return false
	}
	next := s.children[p.to.Addr()]
	if next == nil {
		next = s
	}
	if next == p.origin {
		return s.scheduleStep(p, p.at+lanDelay, (*Site).routeInward)
	}
	return !s.net.isPartitioned(p.origin, next) && p.decrementTTL(coreHops) &&
		s.sendOverLink(p, p.origin.linkTo(next), s.net.coreConditions(), (*Site).routeInward)
}

// routeInward delivers p from s's LAN to a host, or forwards it to a nested site.
func (s *Site) routeInward(p *packet) bool {
	if h := s.hosts[p.to.Addr()]; h != nil {
		return !s.net.isPartitioned(p.origin, s) && h.deliverPacket(p)
	}
	child := s.children[p.to.Addr()]
	return child != nil && child.sendOverLink(p, child.down, child.conditions, (*Site).enterSite)
}

// enterSite forwards p inward through s's NATs and firewall.
func (s *Site) enterSite(p *packet) bool {
	return !s.firewall.blockUDP && !s.net.isPartitioned(p.origin, s) &&
		translateIn(s.routersFor(p.to.Addr()), p) && s.allowsInbound(p) && s.routeInward(p)
}

func translateIn(routers []*router, p *packet) bool {
	for _, r := range routers {
		if !r.translateIn(p) {
			return false
		}
	}
	return true
}

// A packetQueue is an intrusive FIFO queue, which does not allocate.
type packetQueue struct {
	head, tail *packet
	length     int
}

func (q *packetQueue) push(p *packet) {
	if q.head == nil {
		q.head = p
	} else {
		q.tail.next = p
	}
	q.tail = p
	q.length++
}

func (q *packetQueue) pop() *packet {
	p := q.head
	if p != nil {
		q.head, p.next = p.next, nil
		q.length--
	}
	return p
}
