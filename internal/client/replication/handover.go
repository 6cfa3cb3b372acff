package replication

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxHandoverDelay is how long a host copies its snapshot ahead to a successor
// that can also fetch it afterwards. The server cancels a handover after 5 s.
const maxHandoverDelay = 3 * time.Second

// A handover is the host's part in a transfer of the session that the server has announced.
type handover struct {
	// deadline is the server's, and identifies the transfer.
	deadline wire.SessionTime
	started  time.Time
	barrier  *Barrier
	yielded  bool
}

// TakeSuccessor returns, once for each handover, the member to which this host
// should now yield. Otherwise it returns zero.
func (r *Replicator) TakeSuccessor(now time.Time) wire.MemberID {
	status := &r.view.state.HostState
	successor := r.peers.byID[status.Handover]
	if r.host == nil || r.host.recovery != nil || successor == nil || r.departure != nil {
		return 0
	}
	h := &r.host.handover
	if h.deadline != status.HandoverDeadline {
		*h = handover{deadline: status.HandoverDeadline, started: now, barrier: r.NewBarrier(now)}
	}
	if h.yielded || successor.link == nil || successor.follower.leaving {
		return 0
	}
	holdsSnapshot := r.host.standbys.holdsVersion(successor, h.barrier.version)
	ready := holdsSnapshot && h.barrier.areMessagesDelivered(now)
	if !ready && r.isDue(now, h.started.Add(maxHandoverDelay)) {
		ready = holdsSnapshot || successor.sendsAcks() && !successor.progress.isStalled(now)
	}
	if !ready {
		return 0
	}
	h.yielded = true
	return successor.id
}
