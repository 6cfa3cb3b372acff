package link

import (
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A sender finishes one unreliable message before it starts the next, so only loss and
	// reordering leave several incomplete.
	maxPartialMessages = 8
	reassemblyTimeout  = time.Second
)

// A Message is a complete message received from the peer.
type Message struct {
	Channel wire.Channel
	Data    []byte
}

// A receiveBuffer reassembles and orders messages, and holds them until they are read.
type receiveBuffer struct {
	channels      []receiveChannel // every channel ever used, sorted by id
	*heldMessages                  // nil when no message is held
	dropped       uint64

	// For each flow-control class, freed is the total cost of the reliable messages released so
	// far, and announced is that total as of the last credit frame.
	freed, announced [2]uint32
	creditDue        bool
}

type receiveChannel struct {
	// On a reliable channel, next is the sequence number of the first undelivered message. On a
	// sequenced channel, it is the lowest packet number whose messages are not stale.
	next uint64
	id   wire.Channel
}

// heldMessages is the pooled part of a receiveBuffer, which an idle link does not need.
type heldMessages struct {
	// These messages cannot be read yet, and are charged to the Budget.
	pendingReliable   map[messageID]pendingEntry // incomplete or out of order
	partialUnreliable []*message                 // oldest first

	reliable, unreliable messageQueue // ready to be read
	readyCount           uint64       // messages ever added to either queue
	lastRead             *message     // the message that Next last returned

	heldCost           [2]int32 // of the reliable messages in each flow-control class
	unreliableHeldCost int32
}

type messageID struct {
	channel  wire.Channel
	sequence uint32
}

// A pendingEntry is a reliable message that its channel has not advanced past. An entry with a nil
// message is a tombstone: an unordered message that was delivered early leaves one, so that a
// duplicate is recognized. A tombstone keeps messageOverhead charged.
type pendingEntry struct {
	message *message
	class   int
}

var heldMessagesPool = sync.Pool{New: func() any { return &heldMessages{pendingReliable: map[messageID]pendingEntry{}} }}

// Readable reports whether Next has a message.
func (l *Link) Readable() bool {
	return l.in.heldMessages != nil && (l.in.reliable.last != nil || l.in.unreliable.last != nil)
}

// Next returns the next message, if there is one. Its Data is valid until Next is called again.
// Reading can make Pack due, to send the peer flow-control credit.
func (l *Link) Next() (Message, bool) {
	in := &l.in
	if in.heldMessages == nil {
		return Message{}, false
	}
	if in.lastRead != nil {
		in.lastRead.returnToPool()
		in.lastRead = nil
	}
	switch reliable, unreliable := in.reliable.peekFront(), in.unreliable.peekFront(); {
	case reliable != nil && (unreliable == nil || reliable.order < unreliable.order):
		in.lastRead = in.reliable.popFront()
		cost := reliable.accountedSize()
		if reliable.hasTombstone {
			cost -= messageOverhead
		}
		in.releaseCredit(reliable.flowControlClass(), cost, l.limits)
	case unreliable != nil:
		in.lastRead = in.popUnreliable()
	default:
		in.expirePartials(l.now, l.limits)
		return Message{}, false
	}
	return Message{in.lastRead.channel, slices.Clip(in.lastRead.data)}, true
}

// releaseCredit converts cost bytes held in class into flow-control credit. A credit frame becomes
// due for each quarter of a window.
func (in *receiveBuffer) releaseCredit(class, cost int, limits *Limits) {
	in.heldCost[class] -= int32(cost)
	in.freed[class] += uint32(cost)
	if int32(in.freed[class]-in.announced[class]) >= int32(limits.Window/4) {
		in.creditDue = true
	}
}

// announceCredit returns a frame with the current limits and records them as sent.
func (in *receiveBuffer) announceCredit(limits *Limits) wire.CreditFrame {
	in.announced, in.creditDue = in.freed, false
	return wire.CreditFrame{in.freed[0] + uint32(limits.Window), in.freed[1] + uint32(limits.Window)}
}

// handleDataFrame stores the frame f of packet number. It returns false if limits leave no space
// for f; the packet must then not be acknowledged.
func (in *receiveBuffer) handleDataFrame(f *wire.DataFrame, number uint64, now instant, limits *Limits) bool {
	i, found := slices.BinarySearchFunc(in.channels, f.Channel, func(c receiveChannel, ch wire.Channel) int { return int(c.id) - int(ch) })
	if !found {
		if len(in.channels) >= limits.MaxChannels {
			return false
		}
		in.channels = slices.Insert(in.channels, i, receiveChannel{id: f.Channel})
	}
	if in.heldMessages == nil {
		in.heldMessages = heldMessagesPool.Get().(*heldMessages)
	}
	if f.Channel.IsReliable() {
		return in.receiveReliable(&in.channels[i], f, limits)
	}
	in.receiveUnreliable(&in.channels[i], f, number, now, limits)
	return true
}

// receiveReliable stores f on channel c and ignores a duplicate. It returns false if limits leave
// no space for f.
func (in *receiveBuffer) receiveReliable(c *receiveChannel, f *wire.DataFrame, limits *Limits) bool {
	ahead := int32(f.Sequence - uint32(c.next))
	if ahead < 0 {
		return true
	}
	id := messageID{c.id, f.Sequence}
	s, known := in.pendingReliable[id]
	if known && s.message == nil {
		return true
	}
	ordered := c.id.Kind() == wire.Reliable
	if !known {
		s.class = wholeClass
		if !f.IsWhole() {
			s.class = fragmentedClass
		}
		// The last message that the peer started may exceed the window.
		cost, mustBuffer := f.Size+messageOverhead, ahead > 0 || !f.IsWhole()
		if int(in.heldCost[s.class])+cost > limits.Window+limits.MaxMessage+messageOverhead || mustBuffer && !limits.Budget.reserveBytes(cost, ahead == 0) {
			return false
		}
		in.heldCost[s.class] += int32(cost)
		s.message = newMessage(c.id, f.Size)
		if !mustBuffer {
			s.message.storeFragment(f)
			in.enqueueReadable(&in.reliable, s.message)
			c.next++
			in.deliverInOrder(c, limits)
			return true
		}
		in.pendingReliable[id] = s
	}
	s.message.storeFragment(f)
	if s.message.pendingFragments == 0 && ahead > 0 && !ordered {
		in.pendingReliable[id] = pendingEntry{class: s.class}
		limits.Budget.releaseBytes(len(s.message.data))
		s.message.hasTombstone = true
		in.enqueueReadable(&in.reliable, s.message)
	}
	in.deliverInOrder(c, limits)
	return true
}

// deliverInOrder advances the reliable channel c past each consecutive complete message, and makes
// those messages readable.
func (in *receiveBuffer) deliverInOrder(c *receiveChannel, limits *Limits) {
	for ; ; c.next++ {
		id := messageID{c.id, uint32(c.next)}
		s, known := in.pendingReliable[id]
		switch {
		case !known || s.message != nil && s.message.pendingFragments > 0:
			return
		case s.message == nil:
			limits.Budget.releaseBytes(messageOverhead)
			in.releaseCredit(s.class, messageOverhead, limits)
		default:
			limits.Budget.releaseBytes(s.message.accountedSize())
			in.enqueueReadable(&in.reliable, s.message)
		}
		delete(in.pendingReliable, id)
	}
}

// enqueueReadable appends m to q and numbers it, so that Next can merge the two queues in arrival
// order.
func (in *receiveBuffer) enqueueReadable(q *messageQueue, m *message) {
	m.order = in.readyCount
	in.readyCount++
	q.pushBack(m)
}

// receiveUnreliable stores the frame f of packet number on channel c. A full queue drops its oldest
// messages.
func (in *receiveBuffer) receiveUnreliable(c *receiveChannel, f *wire.DataFrame, number uint64, now instant, limits *Limits) {
	var m *message
	if f.IsWhole() {
		m = newMessage(c.id, f.Size)
		m.storeFragment(f)
		m.order = number
	} else {
		m = in.reassembleFragment(f, number, now, limits)
	}
	if m == nil {
		return
	}
	// Unreliable messages are sent once and in order, so packet numbers order them.
	if c.id.Kind() == wire.Sequenced {
		if m.order < c.next {
			m.returnToPool()
			return
		}
		c.next = m.order
	}
	for int(in.unreliableHeldCost) >= limits.Window {
		in.popUnreliable().returnToPool()
		in.dropped++
	}
	in.unreliableHeldCost += int32(m.accountedSize())
	in.enqueueReadable(&in.unreliable, m)
}

func (in *receiveBuffer) popUnreliable() *message {
	m := in.unreliable.popFront()
	in.unreliableHeldCost -= int32(m.accountedSize())
	return m
}

// reassembleFragment stores the unreliable fragment f of packet number. It returns the message if
// that is now complete, and otherwise nil.
func (in *receiveBuffer) reassembleFragment(f *wire.DataFrame, number uint64, now instant, limits *Limits) *message {
	i := slices.IndexFunc(in.partialUnreliable, func(m *message) bool { return m.channel == f.Channel && m.sequence == f.Sequence })
	if i < 0 {
		if len(in.partialUnreliable) == maxPartialMessages {
			in.dropOldestPartial(limits)
		}
		if !limits.Budget.reserveBytes(f.Size+messageOverhead, false) {
			if f.Index == 0 {
				in.dropped++
			}
			return nil
		}
		m := newMessage(f.Channel, f.Size)
		m.sequence, m.lastProgressAt = f.Sequence, now
		i, in.partialUnreliable = len(in.partialUnreliable), append(in.partialUnreliable, m)
	}
	m := in.partialUnreliable[i]
	if f.Index == 0 {
		m.order = number
	}
	m.storeFragment(f)
	if m.pendingFragments > 0 {
		return nil
	}
	return in.removePartial(i, limits)
}

// removePartial removes and returns the incomplete message at index i, and releases its share of
// the Budget.
func (in *receiveBuffer) removePartial(i int, limits *Limits) *message {
	m := in.partialUnreliable[i]
	in.partialUnreliable = slices.Delete(in.partialUnreliable, i, i+1)
	limits.Budget.releaseBytes(m.accountedSize())
	return m
}

func (in *receiveBuffer) dropOldestPartial(limits *Limits) {
	in.removePartial(0, limits).returnToPool()
	in.dropped++
}

// reassemblyDeadline returns when the oldest incomplete unreliable message expires, or 0 if there
// is none.
func (in *receiveBuffer) reassemblyDeadline() instant {
	if in.heldMessages == nil || len(in.partialUnreliable) == 0 {
		return 0
	}
	return in.partialUnreliable[0].lastProgressAt + reassemblyTimeout
}

// expirePartials drops the incomplete unreliable messages that have expired at now, and returns
// heldMessages to its pool if it is empty.
func (in *receiveBuffer) expirePartials(now instant, limits *Limits) {
	for at := in.reassemblyDeadline(); at != 0 && at <= now; at = in.reassemblyDeadline() {
		in.dropOldestPartial(limits)
	}
	if b := in.heldMessages; b != nil && b.lastRead == nil && b.reliable.last == nil && b.unreliable.last == nil && len(b.pendingReliable)+len(b.partialUnreliable) == 0 {
		heldMessagesPool.Put(b)
		in.heldMessages = nil
	}
}

// discardAll frees every message except lastRead, which the caller may still use and the garbage
// collector reclaims.
func (in *receiveBuffer) discardAll(limits *Limits) {
	if in.heldMessages != nil {
		for _, s := range in.pendingReliable {
			limits.Budget.releaseBytes(messageOverhead)
			if s.message != nil {
				limits.Budget.releaseBytes(len(s.message.data))
				s.message.returnToPool()
			}
		}
		for len(in.partialUnreliable) > 0 {
			in.removePartial(0, limits).returnToPool()
		}
		in.reliable.freeAll()
		in.unreliable.freeAll()
	}
	*in = receiveBuffer{dropped: in.dropped}
}
