package natsim

import (
	"maps"
	"slices"
)

// A FlowFault selects the directions in which [Site.DropExistingFlows] drops packets.
type FlowFault struct{ Inbound, Outbound bool }

// DropExistingFlows drops the packets of every UDP flow that the site's innermost NAT or its firewall now
// tracks, in the directions of fault, as a carrier with stale state does. New flows are not affected. It
// lasts until restore is called.
func (s *Site) DropExistingFlows(fault FlowFault) (restore func()) {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	flows := slices.Collect(maps.Keys(s.firewall.flows))
	if len(s.routers) > 0 {
		flows = slices.AppendSeq(flows, maps.Keys(s.routers[len(s.routers)-1].outbound))
	}
	if s.firewall.faults == nil {
		s.firewall.faults = map[addressPair]FlowFault{}
	}
	for _, ends := range flows {
		s.firewall.faults[ends] = fault
	}
	return func() {
		s.net.mu.Lock()
		defer s.net.mu.Unlock()
		for _, ends := range flows {
			delete(s.firewall.faults, ends)
		}
	}
}

// InvalidateSockets makes each of the host's open UDP sockets fail until it is closed, as iOS does to a
// suspended application: reads return ENOTCONN and writes return EPIPE.
func (h *Host) InvalidateSockets() {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	for _, c := range h.udp.listSockets() {
		c.isInvalid = true
		c.readable.Broadcast()
	}
}
