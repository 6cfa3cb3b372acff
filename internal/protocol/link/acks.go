package link

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// An acknowledgement is delayed by up to maxAckDelay, so that it covers more packets or shares
	// a packet with data. It is delayed by no more than maxReliableAckDelay after the latest packet
	// whose contents the sender would retransmit. A sender adds ackTimerAllowance to both for a
	// late timer.
	maxAckDelay         = 55 * time.Millisecond
	maxReliableAckDelay = 20 * time.Millisecond
	ackTimerAllowance   = 5 * time.Millisecond
	// immediateAckBytes of unacknowledged packets cause an immediate acknowledgement, which keeps
	// the congestion window of a bulk transfer open.
	immediateAckBytes = 2 * wire.MaxPacket * 9 / 10
	// minAcksPerPacket is the least number of acknowledgements that report each packet, because
	// acknowledgements are lost too.
	minAcksPerPacket = 4
)

// An ackPolicy says how soon a packet must be acknowledged. A higher value is sooner.
type ackPolicy uint8

const (
	ackNever   ackPolicy = iota
	ackDelayed           // within maxAckDelay: the packet has only unreliable messages
	ackSoon              // within maxReliableAckDelay: the sender would retransmit
	ackImmediately
)

// An ackTracker records received packets, schedules their acknowledgement and writes ACK frames.
type ackTracker struct {
	// received holds the ack-eliciting packets whose frames were all accepted.
	received          replayWindow
	highestReceivedAt instant
	deadline          instant // zero while no acknowledgement is pending
	// oldestToReport[0] is the low 32 bits of the oldest packet number that an ACK frame must
	// cover. oldestToReport[1] replaces it after minAcksPerPacket frames.
	oldestToReport [2]uint32
	// deadlineSlack is the number of nanoseconds by which deadline may still be extended.
	deadlineSlack int32
	unackedBytes  int16 // received since the last ACK frame
	sentCount     uint8 // ACK frames, modulo minAcksPerPacket
	// isReceiveOnly is true if no message has been sent since the last packet was recorded.
	isReceiveOnly bool
}

// recordPacket schedules the acknowledgement of packet number, of size bytes, according to policy.
func (a *ackTracker) recordPacket(now instant, number uint64, size int, policy ackPolicy) {
	if policy == ackDelayed && a.isReceiveOnly && now-a.highestReceivedAt > maxAckDelay {
		policy = ackImmediately // no packet is likely to be coalesced with it, so save a timer
	}
	a.isReceiveOnly = true
	if number >= a.received.next {
		a.highestReceivedAt = now
	}
	a.received.addNumber(number)
	for i, oldest := range a.oldestToReport {
		if int32(uint32(number)-oldest) < 0 {
			a.oldestToReport[i] = uint32(number)
		}
	}
	a.unackedBytes = int16(min(int(a.unackedBytes)+size, immediateAckBytes))
	if a.deadline == 0 {
		a.deadline, a.deadlineSlack = now+maxAckDelay, 0
	}
	switch {
	case policy == ackImmediately || a.unackedBytes == immediateAckBytes:
		a.scheduleImmediateAck(now)
	case policy == ackSoon:
		latest := a.deadline + time.Duration(a.deadlineSlack)
		a.deadline = min(now+maxReliableAckDelay, latest)
		a.deadlineSlack = int32(latest - a.deadline)
	}
}

// scheduleImmediateAck makes an acknowledgement due at now. Later packets cannot postpone it.
func (a *ackTracker) scheduleImmediateAck(now instant) { a.deadline, a.deadlineSlack = now, 0 }

// writeAck appends an ACK frame to p if one is pending and fits.
func (a *ackTracker) writeAck(p *packetBuilder, now instant) {
	if a.deadline == 0 {
		return
	}
	if a.received.next == 0 {
		a.deadline = 0 // no packet to report: the empty packet is itself the response to a Finish
		return
	}
	var bitmap [wire.MaxAckBitmap]byte
	highest := a.received.highestNumber()
	bitmapLength := uint64(min(max(int32(uint32(highest)-a.oldestToReport[0]), 0), replayWindowSize-1))
	frame := wire.AckFrame{Largest: uint32(highest), Delay: now - a.highestReceivedAt, Bitmap: bitmap[:(bitmapLength+7)/8]}
	if !p.hasSpace(frame.Len()) {
		return
	}
	for i := range bitmapLength {
		if a.received.containsNumber(highest - 1 - i) {
			bitmap[i/8] |= 1 << (i % 8)
		}
	}
	p.buf = frame.Append(p.buf)
	a.deadline, a.unackedBytes = 0, 0
	a.sentCount = (a.sentCount + 1) % minAcksPerPacket
	if a.sentCount == 0 {
		a.oldestToReport = [2]uint32{a.oldestToReport[1], uint32(a.received.next)}
	}
}

// AcknowledgeNow makes a pending acknowledgement due immediately, for a peer that is waiting for
// it.
func (l *Link) AcknowledgeNow() {
	if l.acks.deadline != 0 {
		l.acks.scheduleImmediateAck(l.now)
	}
}
