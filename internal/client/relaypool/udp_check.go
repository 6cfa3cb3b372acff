package relaypool

import (
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const maxUDPCheckInterval = 15 * time.Second

// A udpCheck tests whether a relay that is reached by a stream responds by UDP. The zero value has not started.
type udpCheck struct {
	binding             turn.Binding
	to                  netip.AddrPort
	startedAt, nextSend time.Time
	hasSucceeded        bool
}

// advanceCheck sends a Binding request to the UDP address to of transport if one is due at now, and
// reports whether the relay has responded.
func (c *udpCheck) advanceCheck(now time.Time, transport Transport, to netip.AddrPort) bool {
	if c.to != to {
		*c = udpCheck{binding: turn.NewBinding(), to: to, startedAt: now, nextSend: now}
	}
	if timer.IsDue(now, c.nextSend) {
		c.nextSend = timer.NextRetryTime(now, c.startedAt, 2, maxUDPCheckInterval)
		transport.SendWithPrefix(to, nil, c.binding.Request())
	}
	return c.hasSucceeded
}

// handleResponse reports whether packet, from the address from, responds to the check.
func (c *udpCheck) handleResponse(from netip.AddrPort, packet []byte) bool {
	if from != c.to || wire.ProtocolOf(packet) != wire.STUN {
		return false
	}
	_, isResponse := c.binding.ParseResponse(packet)
	c.hasSucceeded = c.hasSucceeded || isResponse
	return isResponse
}
