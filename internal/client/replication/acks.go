package replication

import (
	"cmp"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxAckDelay is how long acknowledgements are gathered. They only free memory, unless a barrier waits.
	maxAckDelay = 250 * time.Millisecond
	// A MessageAck is sent at once when it covers this many bytes, counting messageOverhead.
	maxAckBytes = 128 << 10
	// urgentPeriod is how long after an Urgent request each MessageAck is sent at once.
	urgentPeriod = 500 * time.Millisecond
)

// An ackSender gathers the next MessageAck for one peer.
type ackSender struct {
	p     *peer
	next  wire.MessageAck
	dirty bool
	// size is the cost of the messages that next covers.
	size        int
	urgentUntil time.Time
}

// resetLink drops what the next link makes unnecessary, since the peer then sends its messages again.
func (a *ackSender) resetLink() {
	*a = ackSender{p: a.p, next: wire.MessageAck{Undelivered: a.next.Undelivered}, dirty: a.next.Undelivered != nil}
}

// resetEpoch drops the fields that only a host sends.
func (a *ackSender) resetEpoch() {
	a.next = wire.MessageAck{Received: a.next.Received, Lost: a.next.Lost, HeldSnapshot: a.next.HeldSnapshot}
}

// editNext returns the next MessageAck, to which the caller adds something that costs size, and schedules it.
func (a *ackSender) editNext(now time.Time, size int) *wire.MessageAck {
	if a.size >= maxAckBytes {
		a.sendAck(now)
	}
	r := a.p.r
	a.dirty = true
	a.size += size
	if r.ackDeadline.IsZero() {
		r.ackDeadline = now.Add(maxAckDelay)
		r.handler.ScheduleAt(r.ackDeadline)
	}
	return &a.next
}

// addReceived acknowledges m as its recipient.
func (a *ackSender) addReceived(now time.Time, m *message) {
	ack := a.editNext(now, m.cost())
	sequences := ack.Received[m.origin]
	sequences.Add(m.sequence)
	setEntry(&ack.Received, m.origin, sequences)
}

// addAccepted acknowledges m as the host that reads or forwards it.
func (a *ackSender) addAccepted(now time.Time, m *message) {
	if ack := a.editNext(now, m.cost()); m.isToHost() {
		ack.ToHost.Add(m.sequence)
	} else {
		ack.ToOthers.Add(m.sequence)
	}
}

func (a *ackSender) addLost(now time.Time, id messageID) {
	ack := a.editNext(now, messageOverhead)
	setEntry(&ack.Lost, id.origin, max(id.sequence, ack.Lost[id.origin]))
}

func (a *ackSender) addUndelivered(now time.Time, recipient wire.MemberID) {
	if ack := a.editNext(now, 0); !slices.Contains(ack.Undelivered, recipient) {
		ack.Undelivered = append(ack.Undelivered, recipient)
	}
	a.p.r.handler.ScheduleAt(now)
}

// requestUrgent asks the peer to acknowledge without delay.
func (a *ackSender) requestUrgent(now time.Time) {
	a.next.Urgent, a.dirty = true, true
	a.sendAck(now)
}

func (a *ackSender) flushIfUrgent(now time.Time) {
	if a.dirty && (a.size >= maxAckBytes || a.next.HeldSnapshot != nil || a.next.Undelivered != nil || now.Before(a.urgentUntil)) {
		a.sendAck(now)
	}
}

func (a *ackSender) sendAck(now time.Time) {
	if a.p.link == nil {
		return
	}
	ack, dirty := a.next, a.dirty
	a.next, a.dirty, a.size = wire.MessageAck{}, false, 0
	if dirty && a.p.sendsAcks() {
		a.p.sendControl(now, wire.RouteMessageAck, ack)
	}
}

// handleAck takes a MessageAck that p sent in epoch.
func (p *peer) handleAck(now time.Time, epoch wire.Epoch, ack *wire.MessageAck) {
	r := p.r
	fromHost := p.isHost() && epoch == r.view.epoch()
	if len(ack.Received)+len(ack.ToHost)+len(ack.ToOthers) > 0 {
		p.acknowledgeEntries(now, func(e *entry) bool {
			switch {
			case !e.isViaHost():
				return ack.Received[e.origin].Contains(e.sequence)
			case e.isToHost():
				return fromHost && ack.ToHost.Contains(e.sequence)
			default:
				return fromHost && ack.ToOthers.Contains(e.sequence)
			}
		})
	}
	for origin, sequence := range ack.Lost {
		r.reportUndelivered(now, messageID{origin, sequence}, p.id)
	}
	if ack.Urgent {
		p.acks.urgentUntil = now.Add(urgentPeriod)
	}
	// Acks may overtake each other. Within an epoch a member's snapshot is replaced only by the host's next.
	if ack.HeldSnapshot != nil && cmp.Or(cmp.Compare(epoch, p.announced.epoch), ack.HeldSnapshot.Compare(p.announced.version)) > 0 {
		p.announced = announcement{*ack.HeldSnapshot, epoch}
		if r.host != nil && r.host.recovery != nil {
			r.handler.ScheduleAt(now)
		}
	}
	if fromHost {
		r.outbox.handleAck(ack)
	}
}
