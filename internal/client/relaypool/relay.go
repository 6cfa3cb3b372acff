package relaypool

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// transportTimeout is how long an unresponsive relay is tried by UDP before a stream, and the reverse.
	transportTimeout = 3 * time.Second
	// responseTimeout, in which a request is sent four times, is how long a relay may send nothing
	// after a request before its allocation may move to another transport address.
	responseTimeout = 500 * time.Millisecond
	// backOffDuration is how long a relay that has failed is used only if there is no other.
	backOffDuration = 30 * time.Second
)

// A relay is one TURN server, and the allocation on it while any connection needs one.
type relay struct {
	pool      *Pool
	id        wire.RelayID
	transport Transport
	// isOffered is true if the relay is on the server's latest list.
	isOffered bool

	allocationState
	via         netip.AddrPort
	isReleasing bool
	// awaitingSince is when the first request since the relay's last packet was sent, or zero.
	awaitingSince time.Time
	udpCheck      udpCheck
	// A separate relay is tried by a stream after an odd number of timeouts, and by UDP after an even one.
	timeoutCount int
	switchAt     time.Time
	// failure is why the last allocation failed, until one succeeds.
	failure      string
	backOffUntil time.Time

	rtt rttState
}

func (r *relay) isBuiltIn() bool { return r.transport == r.pool.env.ServerTransport() }

func (r *relay) hasAllocation() bool { return r.turn != nil && !r.isReleasing }

// describeCandidate returns the relay as traversal sees it.
func (r *relay) describeCandidate(now time.Time) traversal.LocalRelay {
	candidate := traversal.LocalRelay{ID: r.id, Millis: r.rtt.millis}
	if !r.isOffered || now.Before(r.backOffUntil) {
		candidate.Millis = wire.UnusableRTT
	}
	if r.hasAllocation() {
		candidate.Relayed = r.turn.RelayedAddress()
	}
	return candidate
}

// advanceAllocation creates, refreshes or releases the allocation, and returns when to call it next.
func (r *relay) advanceAllocation(now time.Time) time.Time {
	if r.hasUsers() {
		r.ensureAllocation(now)
	} else if r.hasAllocation() {
		r.isReleasing, r.udpCheck = true, udpCheck{}
		r.turn.Release()
	}
	if r.turn == nil {
		return time.Time{}
	}
	r.sendRequests(now)
	if r.turn.Released() {
		r.turn, r.isReleasing, r.failure, r.timeoutCount = nil, false, "", 0
		if !r.isBuiltIn() {
			r.transport.Keep(now, false, r.timeoutCount)
		}
		return time.Time{}
	}
	err := r.turn.Err()
	if err != nil || r.turn.Draining() {
		r.backOffUntil = now.Add(backOffDuration)
	}
	// A refusal replaces an earlier failure, since it states the cause. A timeout does not.
	_, isRefused := errors.AsType[*turn.RefusedError](err)
	if err != nil && r.failure == "" || isRefused && r.failure != err.Error() {
		r.failure = err.Error()
		r.pool.log.Warn("no allocation on the relay", "relay", r.transport.Host(), "error", err)
		r.pool.env.OnRelaysChange(now, r.pool.published)
	} else if r.turn.RelayedAddress().IsValid() {
		r.failure = ""
	}
	return timer.Earliest(r.turn.Deadline(), r.udpCheck.nextSend)
}

func (r *relay) sendRequests(now time.Time) {
	buffer := r.pool.requestBuffer[:0]
	for request := r.turn.Pack(now, buffer); request != nil; request = r.turn.Pack(now, buffer) {
		r.awaitingSince = timer.Earliest(r.awaitingSince, now)
		r.transport.SendWithPrefix(r.via, nil, request)
	}
}

// isWorking reports whether there is an allocation whose relay has no response overdue at now.
func (r *relay) isWorking(now time.Time) bool {
	return r.hasAllocation() && r.turn.RelayedAddress().IsValid() && (r.awaitingSince.IsZero() || now.Sub(r.awaitingSince) < responseTimeout)
}

// shouldKeepAllocation reports whether the allocation stays on its transport address, however the
// rendezvous server is reached. A working one moves only from a stream to UDP, once the relay has
// responded by UDP. The built-in relay's stream is the server's, and closes with it.
func (r *relay) shouldKeepAllocation(now time.Time) bool {
	isWorking := r.isWorking(now)
	addr, hasUDP := r.findUDPAddress()
	if isWorking && r.via == signaling.Stream && hasUDP && r.timeoutCount%2 == 0 {
		return !r.isBuiltIn() && !r.udpCheck.advanceCheck(now, r.transport, addr)
	}
	r.udpCheck = udpCheck{}
	return isWorking && (r.via != signaling.Stream || !r.isBuiltIn())
}

// ensureAllocation starts an allocation, or replaces one that should use another transport address.
func (r *relay) ensureAllocation(now time.Time) {
	if r.shouldKeepAllocation(now) {
		return
	}
	via, ok := r.selectAddress(now)
	if !ok || r.hasAllocation() && via == r.via {
		return
	}
	if r.hasAllocation() {
		r.turn.Release() // sent once; if it is lost, the old allocation expires
		r.sendRequests(now)
	}
	r.startClient()
	r.via, r.isReleasing, r.switchAt = via, false, now.Add(transportTimeout)
	r.awaitingSince, r.udpCheck = time.Time{}, udpCheck{}
}

// findUDPAddress returns the relay's address in the family that is known to reach the rendezvous server.
func (r *relay) findUDPAddress() (netip.AddrPort, bool) {
	via, _ := r.pool.env.ServerVia()
	return findAddressLike(r.transport, via)
}

// findAddressLike returns the UDP address of transport in the family of via. It returns false if via is signaling.Stream.
func findAddressLike(transport Transport, via netip.AddrPort) (netip.AddrPort, bool) {
	addrs := transport.Addrs()
	index := slices.IndexFunc(addrs, func(addr netip.AddrPort) bool { return addr.Addr().Is4() == via.Addr().Is4() })
	if via == signaling.Stream || index < 0 {
		return signaling.Stream, false
	}
	return addrs[index], true
}

// selectAddress returns the UDP address, or signaling.Stream, for a new allocation. It
// first tries what reaches the rendezvous server, and returns false while nothing is known to.
func (r *relay) selectAddress(now time.Time) (netip.AddrPort, bool) {
	if r.isBuiltIn() {
		return r.pool.env.ServerVia()
	}
	if r.turn != nil && errors.Is(r.turn.Err(), turn.ErrNoResponse) && !now.Before(r.switchAt) {
		r.timeoutCount++
		r.switchAt = now.Add(transportTimeout)
	}
	addr, hasUDP := r.findUDPAddress()
	useStream := r.timeoutCount%2 == 1 || !hasUDP && (len(r.transport.Addrs()) > 0 || !r.transport.IsResolving())
	hasReachedByUDP := r.udpCheck.hasSucceeded || r.hasAllocation() && r.via != signaling.Stream
	useStream = useStream || r.pool.IsStreamFirst && !hasReachedByUDP
	r.transport.Keep(now, useStream, r.timeoutCount)
	if useStream {
		return signaling.Stream, true
	}
	return addr, hasUDP
}

func (r *relay) receivePacket(now time.Time, packet []byte) error {
	peer, payload, err := receiveTURN(now, r.turn, packet)
	if err != nil {
		return err
	}
	r.awaitingSince = time.Time{}
	if !peer.IsValid() {
		return nil
	}
	return r.pool.env.ReceiveRelayed(now, traversal.Path{Kind: traversal.Relay, Relay: r.id, Remote: peer}, payload)
}
