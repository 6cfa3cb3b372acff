package replication

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/fifo"
	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// revisionTimeout is how long a reliable message waits for the revision that its
// sender had. After that the server counts as unreachable, and play goes on.
const revisionTimeout = time.Second

// A readMode says which reasons to stop reading apply.
type readMode uint8

const (
	readPaced   readMode = iota // the game's backlog, the forwarding rate and lobby state
	readUnpaced                 // lobby state alone; the link's window bounds the amount
	readAll                     // only an unknown epoch, since there will be no later read
)

// A packet is a parsed message from a link.
type packet struct {
	envelope wire.Envelope
	channel  wire.Channel
	data     []byte
}

// A reader takes messages from one peer's link. It holds a reliable message back
// until this member has the lobby state that its sender had, which orders the
// message after the events that the sender had seen.
type reader struct {
	p *peer
	// pending holds the reliable messages that wait for lobby state or the forwarding rate, and those behind them.
	pending     fifo.Queue[packet]
	pendingSize int
	// revisionDeadline is when the wait for a revision ends, and excusedRevision
	// the latest revision for which it has ended.
	revisionDeadline time.Time
	excusedRevision  wire.Revision
	// The forwarding budgets run on the time since the peer was created.
	reliableBudget, unreliableBudget ratelimit.Bucket
	// blocked says that there may be more to read.
	blocked bool
	// snapshot is the one that is arriving, or nil.
	snapshot *arrivingSnapshot
}

// resetLink discards what the link brought. The peer sends it again, since it has not been acknowledged.
func (d *reader) resetLink() {
	*d = reader{p: d.p, reliableBudget: d.reliableBudget, unreliableBudget: d.unreliableBudget}
}

// readMessages delivers messages until there are no more or one must wait.
func (d *reader) readMessages(now time.Time, mode readMode) {
	for d.p.link != nil {
		d.blocked = true
		if mode == readPaced && d.p.r.handler.IsFull() {
			return
		}
		if front := d.pending.Front(); front != nil && d.isDeliverable(now, front.envelope, mode) {
			next := d.pending.Pop()
			d.pendingSize -= len(next.data) + messageOverhead
			d.p.r.inbox.dispatchPacket(now, d.p, &next)
			continue
		}
		if d.pendingSize >= maxPendingRead {
			return
		}
		received, ok := d.p.link.Next()
		if !ok {
			d.blocked = d.pending.Len() > 0
			return
		}
		if envelope, data, err := wire.ParseEnvelope(received.Data); err == nil {
			d.handlePacket(now, &packet{envelope, received.Channel, data}, mode)
		}
	}
}

func (d *reader) handlePacket(now time.Time, next *packet, mode readMode) {
	switch {
	case !next.channel.IsReliable():
		next.envelope.Sequence = 0 // it may be dropped unread, which would leave a gap for good
		if !d.precedesItsOrigin(now, next.envelope) {
			d.p.r.inbox.dispatchPacket(now, d.p, next)
		}
	case next.envelope.Route == wire.RouteMessageAck, d.pending.Len() == 0 && d.isDeliverable(now, next.envelope, mode):
		d.p.r.inbox.dispatchPacket(now, d.p, next)
	default:
		d.pending.Push(packet{next.envelope, next.channel, slices.Clone(next.data)})
		d.pendingSize += len(next.data) + messageOverhead
	}
}

// isOverRate reports whether the peer has had the host forward more than forwardRate allows.
func (d *reader) isOverRate(now time.Time) bool {
	r := d.p.r
	if r.host == nil || r.isDue(now, d.p.createdAt.Add(d.reliableBudget.DebtRepaidAt(forwardRate))) {
		return false
	}
	if d.pendingSize >= maxPendingRead {
		d.p.progress.lastProgress = now // its acknowledgements wait behind its messages
	}
	return true
}

// chargeReliable spends size bytes of the peer's forwarding rate. Its reliable messages wait while that is in debt.
func (d *reader) chargeReliable(now time.Time, size int) {
	d.reliableBudget.Charge(now.Sub(d.p.createdAt), forwardRate, size)
}

// allowUnreliable reports whether the peer's forwarding rate has size bytes for an unreliable message, and spends them.
func (d *reader) allowUnreliable(now time.Time, size int) bool {
	return d.unreliableBudget.Take(now.Sub(d.p.createdAt), forwardRate, size)
}

// isDeliverable reports whether a reliable message in envelope can be delivered yet.
func (d *reader) isDeliverable(now time.Time, envelope wire.Envelope, mode readMode) bool {
	if mode == readPaced && d.isOverRate(now) {
		return false
	}
	v := &d.p.r.view
	if envelope.Route >= wire.RouteFromHost && envelope.Epoch > v.epoch() {
		return false // only the server can name a new host
	}
	return mode == readAll || d.hasRevision(now, envelope.Revision)
}

// hasRevision reports whether this member has revision, or has stopped waiting for it.
func (d *reader) hasRevision(now time.Time, revision wire.Revision) bool {
	r := d.p.r
	if revision <= r.view.revision {
		d.revisionDeadline = time.Time{}
		return true
	}
	if d.excusedRevision <= r.view.revision && d.revisionDeadline.IsZero() {
		d.revisionDeadline = now.Add(revisionTimeout)
	}
	if !d.revisionDeadline.IsZero() && !r.isDue(now, d.revisionDeadline) {
		return false
	}
	d.excusedRevision, d.revisionDeadline = max(d.excusedRevision, revision), time.Time{}
	return true
}

// precedesItsOrigin reports whether an unreliable message is from a member whose
// joining is about to be announced. It is dropped, since it may not wait.
func (d *reader) precedesItsOrigin(now time.Time, envelope wire.Envelope) bool {
	return envelope.Route == wire.RouteForwarded && d.p.r.view.state.Member(wire.MemberID(envelope.Operand)) == nil && !d.hasRevision(now, envelope.Revision)
}
