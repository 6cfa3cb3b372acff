package relaypool

import (
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// Each relay gets five rounds of requests, so heavy loss seldom drops all of them.
	probeTimeout, probeRetryInterval = 500 * time.Millisecond, 100 * time.Millisecond
	// bindingOnlyRounds is the number of unanswered Binding requests after which Allocate probes are sent too.
	bindingOnlyRounds = 2
	// minProbeInterval is the least time between the starts of two probes that unresponsive connections cause.
	minProbeInterval = time.Second
)

// An rttProbe measures the RTT to every relay, when there are at least two.
type rttProbe struct {
	isRequested bool
	// nextSend is zero between probes.
	startedAt, nextSend time.Time
}

// rttState is one relay's part in RTT probes.
type rttState struct {
	isProbed bool
	// millis is the last probe's result, and sampleMillis that of the probe in progress, or zero.
	millis, sampleMillis uint16
	requests             []probeRequest
}

// A probeRequest is one STUN request that awaits its response.
type probeRequest struct {
	probe  turn.Probe
	to     netip.AddrPort
	sentAt time.Time
}

// advanceProbe starts, continues or finishes a probe of relays, and returns when to call it next.
// isStreamFirst is [Pool.IsStreamFirst].
func (p *rttProbe) advanceProbe(now time.Time, relays []*relay, env Env, isStreamFirst bool) time.Time {
	if p.nextSend.IsZero() {
		if !p.isRequested || len(relays) < 2 {
			return time.Time{}
		}
		*p = rttProbe{startedAt: now, nextSend: now}
	}
	via, _ := env.ServerVia()
	isPending := slices.ContainsFunc(relays, func(r *relay) bool { return r.rtt.sampleMillis == 0 })
	if !isPending || !via.IsValid() || isStreamFirst || now.Sub(p.startedAt) >= probeTimeout {
		p.finishProbe(relays)
		return time.Time{}
	}
	isDue := !now.Before(p.nextSend)
	for _, r := range relays {
		// A name that has just resolved does not wait for the next round.
		if to, ok := r.findUDPAddress(); ok && r.rtt.sampleMillis == 0 && (isDue || r.rtt.requests == nil) {
			if len(r.rtt.requests) >= bindingOnlyRounds {
				sendProbe(now, r, to, turn.NewAllocateProbe())
			}
			sendProbe(now, r, to, turn.NewBindingProbe())
		}
	}
	if isDue {
		p.nextSend = now.Add(probeRetryInterval)
	}
	return p.nextSend
}

// sendProbe sends probe to r at the address to, and records it as sent at now.
func sendProbe(now time.Time, r *relay, to netip.AddrPort, probe turn.Probe) {
	r.rtt.requests = append(r.rtt.requests, probeRequest{probe, to, now})
	r.transport.SendWithPrefix(to, nil, probe.Request())
}

func (p *rttProbe) finishProbe(relays []*relay) {
	// If no relay responds the cause is local, such as blocked UDP, and all rank equally.
	anyResponded := slices.ContainsFunc(relays, func(r *relay) bool { return r.rtt.sampleMillis != 0 })
	for _, r := range relays {
		r.rtt = rttState{isProbed: true, millis: r.rtt.sampleMillis}
		if r.rtt.millis == 0 && anyResponded {
			r.rtt.millis = wire.UnusableRTT
		}
	}
	*p = rttProbe{startedAt: p.startedAt}
}

// handleResponse records a sample and returns true if packet responds to one of s.requests.
func (s *rttState) handleResponse(now time.Time, from netip.AddrPort, packet []byte) bool {
	sentAt, found := findRequestTime(s.requests, from, packet)
	if found {
		s.sampleMillis = uint16(now.Sub(sentAt).Milliseconds()) + 1
	}
	return found
}

// findRequestTime returns when the one of requests to which packet responds was sent, and whether there is one.
func findRequestTime(requests []probeRequest, from netip.AddrPort, packet []byte) (time.Time, bool) {
	for _, request := range requests {
		if request.to == from && wire.ProtocolOf(packet) == wire.STUN && request.probe.IsResponse(packet) {
			return request.sentAt, true
		}
	}
	return time.Time{}, false
}
