package link

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A sendBuffer holds messages until they are sent or, if reliable, acknowledged. It schedules
// channels round-robin and applies flow control.
type sendBuffer struct {
	channels []*sendChannel // every channel ever used, sorted by id
	// activeChannels is the head of the list of channels with queued messages, in round-robin
	// order.
	activeChannels *sendChannel
	// partiallySent is an unreliable message with fragments left to send. They precede all other
	// messages, so that the receiver has few to reassemble at a time.
	partiallySent *message
	// A reliable message may start while spent is below credit for its flow-control class.
	spent, credit wire.CreditFrame
	queued        int // the total accountedSize of the messages held
	dropped       uint64
	unacked       int32 // the number of reliable messages held
	// acknowledgedBytes is the size of all acknowledged reliable fragments. It wraps.
	acknowledgedBytes uint32
}

type sendChannel struct {
	next *sendChannel // in activeChannels
	// retransmitQueue holds reliable messages that have lost a fragment. New messages wait in
	// queues[0]. A reliable unordered channel uses one queue per flow-control class, so that small
	// messages overtake large ones.
	retransmitQueue messageQueue
	queues          [2]messageQueue
	backlog         *backlogMonitor // nil unless unreliable messages are waiting long
	queued          int32
	sequence        uint32
	id              wire.Channel
	isActive        bool
	firstQueue      uint8 // the index of the queue that is served first; it alternates
}

// Send queues a copy of msg on ch. A reliable channel that is full returns [ErrFull] and queues
// nothing; an unreliable one drops its oldest message instead. The other errors match
// [ErrTooLarge], [ErrChannel] or [ErrClosed].
func (l *Link) Send(now time.Time, ch wire.Channel, msg []byte) error {
	l.advanceClock(now)
	if l.closing != nil {
		return ErrClosed
	}
	o := &l.out
	c, err := o.openChannel(ch, len(msg), l.limits)
	if err != nil {
		return err
	}
	if ch.IsReliable() {
		if int(c.queued) >= l.limits.Window {
			return ErrFull
		}
		o.unacked++
	} else {
		o.expireChannel(c, l.now, l.limits)
		for int(c.queued) >= l.limits.Window && c.queues[0].peekFront() != nil {
			o.dropOldestMessage(c)
		}
	}
	m := newMessage(ch, len(msg))
	copy(m.data, msg)
	m.lastProgressAt = l.now
	c.queued += int32(m.accountedSize())
	o.queued += m.accountedSize()
	class := 0
	if ch.Kind() == wire.ReliableUnordered {
		class = m.flowControlClass()
	}
	o.enqueueMessage(c, &c.queues[class], m)
	return nil
}

// QueuedBytes returns the size, with their overhead, of the messages on ch that are unsent or, if reliable, unacknowledged.
func (l *Link) QueuedBytes(ch wire.Channel) int {
	if index, found := l.out.findChannel(ch); found {
		return int(l.out.channels[index].queued)
	}
	return 0
}

// findChannel returns the index at which ch is, or would be inserted, and whether it is present.
func (o *sendBuffer) findChannel(ch wire.Channel) (int, bool) {
	return slices.BinarySearchFunc(o.channels, ch, func(c *sendChannel, ch wire.Channel) int { return int(c.id) - int(ch) })
}

func (o *sendBuffer) channelOf(m *message) *sendChannel {
	i, _ := o.findChannel(m.channel)
	return o.channels[i]
}

// openChannel returns the state of ch, which it creates if necessary, or an error if ch or a
// message of size bytes exceeds limits.
func (o *sendBuffer) openChannel(ch wire.Channel, size int, limits *Limits) (*sendChannel, error) {
	i, found := o.findChannel(ch)
	switch {
	case !ch.IsValid():
		return nil, fmt.Errorf("%w: %v is of none of the four kinds", ErrChannel, ch)
	case size > limits.maxMessageSize(ch):
		return nil, fmt.Errorf("%w: %d bytes on channel %v, whose limit is %d", ErrTooLarge, size, ch, limits.maxMessageSize(ch))
	case !found && len(o.channels) >= limits.MaxChannels:
		return nil, fmt.Errorf("%w: %v would exceed the link's limit of %d channels", ErrChannel, ch, limits.MaxChannels)
	case !found:
		o.channels = slices.Insert(o.channels, i, &sendChannel{id: ch})
	}
	return o.channels[i], nil
}

// enqueueMessage appends m to q, one of the queues of c, and makes c active.
func (o *sendBuffer) enqueueMessage(c *sendChannel, q *messageQueue, m *message) {
	q.pushBack(m)
	m.queued = true
	if !c.isActive {
		o.appendActive(c)
	}
}

// appendActive adds c at the end of the round-robin order.
func (o *sendBuffer) appendActive(c *sendChannel) {
	end := &o.activeChannels
	for *end != nil {
		end = &(*end).next
	}
	*end, c.next, c.isActive = c, nil, true
}

func (c *sendChannel) isEmpty() bool {
	return c.retransmitQueue.last == nil && c.queues[0].last == nil && c.queues[1].last == nil
}

// releaseQueuedCost subtracts m, which needs no further transmission, from the queue sizes.
func (o *sendBuffer) releaseQueuedCost(m *message) {
	o.channelOf(m).queued -= int32(m.accountedSize())
	o.queued -= m.accountedSize()
}

func (o *sendBuffer) dropMessage(m *message) {
	o.dropped++
	o.releaseQueuedCost(m)
	m.returnToPool()
}

// expireMessages drops the unreliable messages that have expired at now under limits, and
// deactivates empty channels.
func (o *sendBuffer) expireMessages(now instant, limits *Limits) {
	if m := o.partiallySent; m != nil && now-m.lastProgressAt > maxUnreliableQueueTime {
		o.partiallySent = nil
		o.dropMessage(m)
	}
	for cursor := &o.activeChannels; *cursor != nil; {
		c := *cursor
		if !c.id.IsReliable() {
			o.expireChannel(c, now, limits)
		}
		if c.isEmpty() {
			*cursor, c.isActive = c.next, false
		} else {
			cursor = &c.next
		}
	}
}

// canSend reports whether m is non-nil and flow control allows it to be sent.
func (o *sendBuffer) canSend(m *message) bool {
	return m != nil && (m.started || !m.channel.IsReliable() || int32(o.credit[m.flowControlClass()]-o.spent[m.flowControlClass()]) > 0)
}

// hasSendableData reports whether any reliable and any unreliable message is waiting only for
// congestion control.
func (o *sendBuffer) hasSendableData() (reliable, unreliable bool) {
	unreliable = o.partiallySent != nil
	for c := o.activeChannels; c != nil; c = c.next {
		if c.retransmitQueue.last != nil || o.canSend(c.queues[0].peekFront()) || o.canSend(c.queues[1].peekFront()) {
			reliable = reliable || c.id.IsReliable()
			unreliable = unreliable || !c.id.IsReliable()
		}
	}
	return reliable, unreliable
}

// writeMessages fills p with data frames, skipping reliable channels if unreliableOnly is set. The
// first channel that can use the packet writes all that fits and moves to the end of the
// round-robin order. The others share the remaining space and keep their positions.
func (o *sendBuffer) writeMessages(p *packetBuilder, now instant, unreliableOnly bool) {
	if o.partiallySent != nil && !o.writeNextUnreliableFrame(p, now) {
		return
	}
	var served *sendChannel
	for cursor := &o.activeChannels; *cursor != nil && o.partiallySent == nil; {
		c, remaining := *cursor, p.remainingBytes()
		if !unreliableOnly || !c.id.IsReliable() {
			o.writeChannel(p, c, now)
		}
		if served == nil && p.remainingBytes() < remaining {
			served, *cursor = c, c.next
		} else {
			cursor = &c.next
		}
	}
	if served != nil {
		served.firstQueue ^= 1
		o.appendActive(served)
	}
}

// writeChannel appends the frames of c to p, retransmissions first.
func (o *sendBuffer) writeChannel(p *packetBuilder, c *sendChannel, now instant) {
	if o.writeQueue(p, c, &c.retransmitQueue, now) {
		o.writeQueue(p, c, &c.queues[c.firstQueue], now)
		o.writeQueue(p, c, &c.queues[c.firstQueue^1], now)
	}
}

// writeQueue appends frames from q, one of the queues of c, to p. It returns false if it stopped
// because p is full.
func (o *sendBuffer) writeQueue(p *packetBuilder, c *sendChannel, q *messageQueue, now instant) bool {
	for m := q.peekFront(); o.canSend(m); m = q.peekFront() {
		index := bytes.IndexByte(m.fragments, 0)
		if !p.fragmentFits(m, index) {
			return false
		}
		if !m.started {
			m.started, m.sequence = true, c.sequence
			c.sequence++
			if c.id.IsReliable() {
				o.spent[m.flowControlClass()] += uint32(m.accountedSize())
			}
		}
		if !c.id.IsReliable() {
			o.partiallySent = q.popFront()
			if !o.writeNextUnreliableFrame(p, now) {
				return false
			}
			continue
		}
		p.addReliableFragment(m, index, false)
		if bytes.IndexByte(m.fragments[index:], 0) < 0 {
			q.popFront().queued = false
		}
	}
	return true
}

// writeNextUnreliableFrame appends the next frame of o.partiallySent to p if it fits, and reports
// whether the message is now completely sent.
func (o *sendBuffer) writeNextUnreliableFrame(p *packetBuilder, now instant) bool {
	m := o.partiallySent
	index := len(m.fragments) - int(m.pendingFragments)
	if !p.fragmentFits(m, index) {
		return false
	}
	p.addFrame(m, index)
	m.markFragmentDone(index)
	m.lastProgressAt = now
	if m.pendingFragments > 0 {
		return false
	}
	o.partiallySent = nil
	o.releaseQueuedCost(m)
	m.returnToPool()
	return true
}

// raiseCredit applies the peer's credit frame. A limit never decreases.
func (o *sendBuffer) raiseCredit(credit wire.CreditFrame) {
	for class := range credit {
		if int32(credit[class]-o.credit[class]) > 0 {
			o.credit[class] = credit[class]
		}
	}
}

// discardAll frees every message. The sent packet history must be empty.
func (o *sendBuffer) discardAll() {
	for _, c := range o.channels {
		c.retransmitQueue.freeAll()
		c.queues[0].freeAll()
		c.queues[1].freeAll()
	}
	if o.partiallySent != nil {
		o.partiallySent.returnToPool()
	}
	*o = sendBuffer{dropped: o.dropped, acknowledgedBytes: o.acknowledgedBytes}
}
