package replication

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

// minProgressBytes is the least that a link must deliver for it to count as
// progress. Control messages alone stay below it.
const minProgressBytes = 1024

// A progressTracker decides whether a peer is still worth waiting for.
type progressTracker struct {
	p            *peer
	lastProgress time.Time
	// waitDeadline, if set, is when the peer counts as stalled whatever its progress.
	waitDeadline time.Time

	// These count reliable bytes on the current link, and wrap.
	sentBytes, acknowledgedBytes uint32
	// For a peer that sends no Acks, the entries below checkpointOrdinal have
	// arrived once the link has acknowledged checkpointBytes.
	checkpointOrdinal uint64
	checkpointBytes   uint32
}

func (t *progressTracker) startLink(now time.Time) {
	*t = progressTracker{p: t.p, lastProgress: now}
}

// restartIfIdle starts the stall timer, unless the peer already owes an acknowledgement.
func (t *progressTracker) restartIfIdle(now time.Time) {
	if t.p.unacknowledged.isEmpty() && t.p.follower.sending == nil {
		t.lastProgress = now
	}
}

// recordProgress notes an acknowledgement, which may complete a barrier.
func (t *progressTracker) recordProgress(now time.Time) {
	t.lastProgress = now
	if r := t.p.r; r.barrierWaiting {
		r.handler.ScheduleAt(now)
	}
}

// readLinkProgress takes the link's acknowledgements.
func (t *progressTracker) readLinkProgress(now time.Time) {
	p := t.p
	acknowledged := p.link.AcknowledgedBytes()
	if acknowledged-t.acknowledgedBytes >= minProgressBytes {
		t.acknowledgedBytes, t.lastProgress = acknowledged, now
	}
	if p.sendsAcks() || p.unacknowledged.isEmpty() {
		return
	}
	flushed := p.link.Flushed()
	if t.checkpointOrdinal == 0 || flushed {
		t.checkpointOrdinal, t.checkpointBytes = p.backlog.lowestOrdinal(p.r.lastOrdinal+1), t.sentBytes
	}
	if flushed || int32(acknowledged-t.checkpointBytes) >= 0 {
		p.acknowledgeEntries(now, func(e *entry) bool { return e.ordinal < t.checkpointOrdinal })
		t.checkpointOrdinal = 0
	}
}

// stallDeadline returns when the peer counts as stalled if it makes no more progress.
func (t *progressTracker) stallDeadline() time.Time {
	p := t.p
	if p.isAway() {
		return p.createdAt
	}
	deadline := timer.Latest(t.lastProgress, p.createdAt).Add(stallTimeout)
	if !p.hadLink {
		deadline = timer.Latest(deadline, p.createdAt.Add(LinkTimeout))
	}
	return timer.Earliest(deadline, t.waitDeadline)
}

// isStalled reports whether a peer that owes an acknowledgement has stopped making progress.
func (t *progressTracker) isStalled(now time.Time) bool {
	return timer.IsDue(now, t.stallDeadline())
}
