package endpoint

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

// This file keeps a connection between two members off the server when its handshake shows a direct path.

const (
	// directStartMargin is added to the round trips that a direct start may take, for late timers.
	directStartMargin = 20 * time.Millisecond
	// maxResponseDelay is half of a session's default HostTimeout, so that a link to
	// a standby has opened before a host can be declared lost.
	maxResponseDelay = 250 * time.Millisecond
)

// A directStart withholds a new connection's packets from the server, while their copies on the
// direct path are expected to arrive. The zero value withholds nothing.
type directStart struct{ deadline time.Time }

// beginIfDirect starts to withhold packets if conn is a member's, and the peer's last
// handshake message has arrived on a direct path. rtt is the handshake's round-trip time.
func (s *directStart) beginIfDirect(now time.Time, conn *Conn, path traversal.Path, rtt time.Duration) {
	if conn.onChange != nil && path.Kind == traversal.Direct {
		s.deadline = now.Add(rtt*3/2 + directStartMargin)
	}
}

// allowsPath reports whether packets may be sent on path.
func (s *directStart) allowsPath(path traversal.Path) bool {
	return s.deadline.IsZero() || path.Kind != traversal.Rendezvous
}

// stopWithholding lets packets go through the server from now on.
func (s *directStart) stopWithholding() { s.deadline = time.Time{} }

// checkDeadline stops withholding if the direct path has had its time at now. It returns when to call it next.
func (s *directStart) checkDeadline(now time.Time) time.Time {
	if timer.IsDue(now, s.deadline) {
		s.stopWithholding()
	}
	return s.deadline
}

// SetUrgent says whether the session is waiting for the connection, as it is by default. If it is not, the accepting
// side first sends its Reply only directly, and sends it through the server if no Finish follows.
// An urgent connection that the host has introduced gets a pair at the server, as the fallback for its direct path.
func (m MemberConn) SetUrgent(now time.Time, isUrgent bool) {
	peer := m.conn.transport.(*peerTransport)
	if isUrgent && peer.unpaired != nil {
		peer.unpaired.requestPair(now)
	}
	h := peer.handshake
	if h == nil {
		return
	}
	h.mayDelayResponse = !isUrgent
	if isUrgent && !h.responseAt.IsZero() {
		h.responseAt = now
		m.conn.MarkDirty()
	}
}

// computeResponseDelay returns how long the JoinResponse may wait for the direct Reply to make it unnecessary.
func (h *peerHandshake) computeResponseDelay() time.Duration {
	client := h.peer.client
	if !h.mayDelayResponse || !h.needsDirectReply || client.endpoint.config.RelayOnly {
		return 0
	}
	// With a direct Reply, the peer is at most twice as far from the server as this side.
	return min(3*client.signaling.ClientForPair(h.peer.conn.id).RTT()+directStartMargin, maxResponseDelay)
}
