package replication

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// However steady its peers' progress, a barrier waits at most minBarrierTimeout
	// and the time that its data takes at minBarrierRate, in bytes a second.
	minBarrierTimeout = 5 * time.Second
	minBarrierRate    = 4 << 10
	// expulsionTimeout is how long a member can delay its own expulsion by receiving slowly.
	expulsionTimeout = 30 * time.Second
)

// A Barrier is a point in this member's output. It has passed when each peer has
// acknowledged the reliable messages before it and each standby holds the
// snapshot, not counting peers that have stopped making progress.
type Barrier struct {
	r       *Replicator
	ordinal uint64
	// origin, if set, limits the barrier to the messages of one member in its current incarnation.
	origin              wire.MemberID
	version             wire.SnapshotVersion
	createdAt, deadline time.Time
}

// NewBarrier returns a barrier after all that has been sent and published.
func (r *Replicator) NewBarrier(now time.Time) *Barrier { return r.newBarrierFor(now, 0) }

func (r *Replicator) newBarrierFor(now time.Time, origin wire.MemberID) *Barrier {
	b := &Barrier{r: r, ordinal: r.lastOrdinal, origin: origin, createdAt: now}
	if r.host != nil {
		b.version = r.host.publisher.publishedVersion
	}
	size := r.outbox.toHost.size + r.outbox.toOthers.size
	if held := r.replica.held; held != nil {
		size += 4 * len(held.encoded) // two standbys, each of which may have another in flight
	}
	for _, p := range r.peers.sorted {
		if b.isBlockedBy(p) {
			size += p.unacknowledged.size
			p.acks.requestUrgent(now)
		}
	}
	b.deadline = now.Add(minBarrierTimeout + time.Duration(size)*time.Second/minBarrierRate)
	return b
}

// ExpectExpulsion bounds how long barriers wait for member id, which is about to be kicked.
func (r *Replicator) ExpectExpulsion(now time.Time, id wire.MemberID) {
	if p := r.peers.byID[id]; p != nil && p.progress.waitDeadline.IsZero() {
		p.progress.waitDeadline = now.Add(expulsionTimeout)
	}
}

// HasPassed reports whether the wait is over. If not, Advance is scheduled for when that may change.
func (b *Barrier) HasPassed(now time.Time) bool {
	return b.areMessagesDelivered(now) && b.isSnapshotReplicated(now) || b.hasTimedOut(now)
}

// ReportUndelivered reports each peer that has not acknowledged this member's
// messages before the barrier. Call it when no later host will deliver them.
func (b *Barrier) ReportUndelivered() {
	own := *b
	own.origin = b.r.view.self
	for _, p := range b.r.peers.sorted {
		if own.isBlockedBy(p) && !p.isFlushed() {
			b.r.handler.OnMessagesUndelivered(p.id)
		}
	}
}

// isFlushed reports whether p's link has acknowledged everything, which p then reads before it ends.
func (p *peer) isFlushed() bool { return p.link != nil && p.link.Flushed() && p.backlog.size == 0 }

func (b *Barrier) hasTimedOut(now time.Time) bool { return b.r.isDue(now, b.deadline) }

func (b *Barrier) isBlockedBy(p *peer) bool {
	for e := range p.unacknowledged.all {
		if e.ordinal <= b.ordinal && (b.origin == 0 || e.origin == b.origin && b.r.view.isFromCurrentIncarnation(e.id())) {
			return true
		}
	}
	return false
}

// waitFor reports whether p is still worth waiting for, and if so schedules the next evaluation.
func (b *Barrier) waitFor(now time.Time, p *peer) bool {
	if b.r.isDue(now, p.progress.stallDeadline()) {
		return false
	}
	b.r.barrierWaiting = true
	return true
}

func (b *Barrier) areMessagesDelivered(now time.Time) bool {
	if host := b.r.host; host != nil && host.recovery != nil {
		return false
	}
	for _, p := range b.r.peers.sorted {
		if b.isBlockedBy(p) && b.waitFor(now, p) {
			return false
		}
	}
	return true
}

func (b *Barrier) isSnapshotReplicated(now time.Time) bool {
	host := b.r.host
	if host == nil {
		return true
	}
	for _, p := range host.standbys.chooseStandbys(now) {
		if !host.standbys.holdsVersion(p, b.version) && b.waitForStandby(now, p) {
			return false
		}
	}
	return true
}

// waitForStandby is waitFor for a standby that lacks a snapshot, whose transfer it starts if need be.
func (b *Barrier) waitForStandby(now time.Time, p *peer) bool {
	b.r.host.publisher.offerSnapshot(now, p, true)
	return b.waitFor(now, p)
}
