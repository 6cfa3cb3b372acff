package replication

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// hostSilenceTimeout is how long a leaving member waits for a silent host, which covers a migration.
	hostSilenceTimeout = 3 * time.Second
	// releaseTimeout is how much longer than its own barrier a leaving member waits for a host that answers.
	releaseTimeout = time.Minute
)

// A departure is this member's leaving: it hands on every message and snapshot that depends on it.
type departure struct {
	r       *Replicator
	epoch   wire.Epoch
	barrier *Barrier
	// requested says that the host has been sent Leaving, and released that it has answered.
	requested, released bool
	// finished says that Depart has returned true.
	finished bool
}

// A LeaveRequest is what a leaving member tells the server.
type LeaveRequest struct {
	// Successor is, for a host, the member that holds its last snapshot, or zero.
	Successor wire.MemberID
	// Abandoned says that no host could be given some of the member's messages, or its last snapshot.
	Abandoned bool
}

// Depart starts or continues leaving, and reports whether the member can now go.
// Call it after each Advance until it does, and send nothing more.
func (r *Replicator) Depart(now time.Time) (LeaveRequest, bool) {
	if r.departure == nil {
		r.departure = &departure{r: r}
	}
	d := r.departure
	if d.epoch != r.view.epoch() {
		if r.host != nil {
			r.host.publisher.reissueSnapshot(now, routineOrphans)
		}
		d.epoch, d.barrier = r.view.epoch(), r.NewBarrier(now)
	}
	d.barrier.ordinal = r.lastOrdinal
	var request LeaveRequest
	if r.host != nil {
		request, d.finished = d.advanceAsHost(now)
	} else {
		d.finished = d.advanceAsMember(now)
		request.Abandoned = d.finished && d.reportAbandoned()
	}
	return request, d.finished
}

// DepartNow is [Replicator.Depart] for a member that cannot wait. The request is Abandoned unless
// every reliable message that the member has sent is known to have arrived.
func (r *Replicator) DepartNow(now time.Time) LeaveRequest {
	// These are read first, because Depart queues control messages on the links.
	host := r.outbox.findHost()
	hasReachedHost := host != nil && r.outbox.synchronized && host.isFlushed()
	isInFlight := slices.ContainsFunc(r.peers.sorted, func(p *peer) bool { return !p.unacknowledged.isEmpty() && !p.isFlushed() })
	request, finished := r.Depart(now)
	if finished {
		return request
	}
	d := r.departure
	d.finished = true
	if isInFlight {
		d.barrier.ReportUndelivered()
	}
	if r.host != nil {
		return LeaveRequest{Abandoned: isInFlight || r.host.recovery != nil}
	}
	return LeaveRequest{Abandoned: !hasReachedHost && d.reportAbandoned() || isInFlight}
}

func (d *departure) advanceAsHost(now time.Time) (request LeaveRequest, finished bool) {
	h, timedOut := d.r.host, d.barrier.hasTimedOut(now)
	if h.recovery != nil || !timedOut && !d.barrier.areMessagesDelivered(now) {
		return request, false
	}
	if d.r.view.state.Settings.OnHostLoss != wire.LossMigrate {
		d.barrier.ReportUndelivered()
		return request, true
	}
	h.publisher.reissueSnapshot(now, routineOrphans)
	for _, p := range h.standbys.chooseStandbys(now) {
		if h.standbys.isCurrent(p) {
			return LeaveRequest{Successor: p.id}, true
		}
		if !timedOut && d.barrier.waitForStandby(now, p) {
			return request, false // the first in line is preferred
		}
	}
	d.barrier.ReportUndelivered()
	return LeaveRequest{Abandoned: len(d.r.peers.sorted) > 0 && d.r.replica.held != nil}, true
}

func (d *departure) advanceAsMember(now time.Time) bool {
	r, o := d.r, &d.r.outbox
	if r.view.state.Settings.Mesh {
		if !d.barrier.HasPassed(now) {
			return false
		}
		o.reclaimMessages(now, r.peers.takeOwnMessages()) // the host delivers what stalled members lack
	}
	host := o.findHost()
	holdsReplica := r.replica.held != nil && !r.replica.isCatchUp
	if d.released || host == nil || o.toHost.isEmpty() && len(o.evicted.byKey) == 0 && o.toOthers.isEmpty() && !holdsReplica {
		return true
	}
	if o.synchronized && host.unacknowledged.isEmpty() {
		if !host.sendsAcks() {
			d.released = true
			return true
		}
		if !d.requested {
			d.requested = true
			host.sendControl(now, wire.RouteMemberAck, wire.MemberAck{Leaving: true})
		}
	}
	r.barrierWaiting = true
	silentSince := timer.Latest(o.epochStart, host.lastReceived())
	return r.isDue(now, timer.Earliest(silentSince.Add(hostSilenceTimeout), d.barrier.deadline.Add(releaseTimeout)))
}

// reportAbandoned reports the recipients of the messages that no host has taken over, and whether there are any.
func (d *departure) reportAbandoned() (abandoned bool) {
	r, o := d.r, &d.r.outbox
	if d.released {
		return false
	}
	unsent := o.listToOthers()
	for member := range r.view.allMembers {
		isUnread := member.ID == r.view.hostID() && !o.toHost.isEmpty() && o.nextToHost-1 > o.readThrough
		if isUnread || slices.ContainsFunc(unsent, func(m message) bool { return r.view.isRecipient(&m, member) }) {
			abandoned = true
			r.handler.OnMessagesUndelivered(member.ID)
		}
	}
	return abandoned
}

// A release is the host's part in a member's departure: it delivers the member's
// messages, and has the standbys hold those that it cannot deliver yet.
type release struct {
	p       *peer
	barrier *Barrier
	// reissued says that the barrier's snapshot has the member's orphans.
	reissued, sent bool
}

func newRelease(now time.Time, p *peer) *release {
	return &release{p: p, barrier: p.r.newBarrierFor(now, p.id)}
}

func (l *release) advanceRelease(now time.Time) {
	r, b := l.p.r, l.barrier
	// Once the host has told the server that it is leaving, the member must wait for the successor.
	if l.sent || r.departure != nil && r.departure.finished || !b.areMessagesDelivered(now) && !b.hasTimedOut(now) {
		return
	}
	if !l.reissued {
		l.reissued = true
		r.host.publisher.reissueSnapshot(now, routineOrphans)
		b.version = wire.SnapshotVersion{}
		if r.host.publisher.issuedOrphans != (orphanSummary{}) {
			b.version = r.replica.version()
		}
	}
	if b.HasPassed(now) {
		l.sent = true
		l.p.sendControl(now, wire.RouteHostControl, wire.HostControl{Released: true})
	}
}
