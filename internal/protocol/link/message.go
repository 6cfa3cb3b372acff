package link

import (
	"math/bits"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// messageOverhead is added to a message's length in every queue limit and in flow control, so that
// the number of empty messages is bounded too.
const messageOverhead = 128

// The flow-control classes. Whole and fragmented messages have separate credit, so that bulk
// transfers never exhaust the credit of small messages.
const (
	wholeClass = iota
	fragmentedClass
)

// fragmentDone marks a fragment that has been received or, at the sender, needs no further
// transmission.
const fragmentDone = 0xFF

// A message is a pooled buffer for one outgoing or incoming message.
type message struct {
	next *message // in a messageQueue
	data []byte
	// fragments has one byte per frame: fragmentDone, or the number of transmissions in flight.
	fragments []byte
	// lastProgressAt is when an unreliable message was queued or last had a fragment sent. At the
	// receiver, it is when reassembly began.
	lastProgressAt instant
	// order is used at the receiver. It is first the packet number of an unreliable message's
	// fragment 0, and then any message's index in the order of reading.
	order    uint64
	sequence uint32
	// pendingFragments counts the fragments that are not done. historyReferences counts the
	// unresolved sentFragments that point to the message.
	pendingFragments, historyReferences int32
	channel                             wire.Channel
	// started is true once the message has its sequence number and has consumed credit. queued is
	// true while it has fragments waiting to be sent.
	started, queued bool
	// hasTombstone is true if the message left a tombstone (see pendingEntry), which keeps its
	// overhead charged.
	hasTombstone bool
}

// Buffer capacities are powers of two, from 64 bytes to MaxReliable.
const minSizeClassLog2 = 6

var messagePools [21 - minSizeClassLog2]sync.Pool

// sizeClass returns the index in messagePools for a message of size bytes.
func sizeClass(size int) int { return bits.Len(uint(max(size, 1)-1) >> minSizeClassLog2) }

// newMessage returns a pooled message of size bytes for ch. Its data is not cleared.
func newMessage(ch wire.Channel, size int) *message {
	class := sizeClass(size)
	m, _ := messagePools[class].Get().(*message)
	if m == nil {
		capacity := 1 << (class + minSizeClassLog2)
		m = &message{data: make([]byte, capacity), fragments: make([]byte, capacity/wire.FragmentSize+1)}
	}
	count := wire.FragmentCount(ch, size)
	*m = message{channel: ch, data: m.data[:size], fragments: m.fragments[:count], pendingFragments: int32(count)}
	clear(m.fragments)
	return m
}

func (m *message) returnToPool() {
	m.next = nil
	messagePools[sizeClass(len(m.data))].Put(m)
}

// accountedSize returns the message's cost in queue limits and flow control.
func (m *message) accountedSize() int { return len(m.data) + messageOverhead }

func (m *message) flowControlClass() int { return min(len(m.fragments)-1, fragmentedClass) }

// dataFrame returns the frame that carries the fragment at index.
func (m *message) dataFrame(index int) wire.DataFrame {
	return wire.NewDataFrame(m.channel, m.sequence, m.data, index)
}

// markFragmentDone marks the fragment at index done. It returns false if it already was.
func (m *message) markFragmentDone(index int) bool {
	if m.fragments[index] == fragmentDone {
		return false
	}
	m.fragments[index] = fragmentDone
	m.pendingFragments--
	return true
}

// storeFragment copies the data of f into m, unless f is a duplicate or states a different message
// size.
func (m *message) storeFragment(f *wire.DataFrame) {
	if f.Size == len(m.data) && m.markFragmentDone(f.Index) {
		copy(m.data[f.Index*wire.FragmentSize:], f.Data)
	}
}

// A messageQueue is a FIFO queue. It is a circular list referenced by its last message, so that it
// occupies one word.
type messageQueue struct{ last *message }

// peekFront returns the oldest message, or nil.
func (q *messageQueue) peekFront() *message {
	if q.last == nil {
		return nil
	}
	return q.last.next
}

func (q *messageQueue) pushBack(m *message) {
	if q.last == nil {
		m.next = m
	} else {
		m.next, q.last.next = q.last.next, m
	}
	q.last = m
}

// popFront removes and returns the oldest message. q must not be empty.
func (q *messageQueue) popFront() *message {
	m := q.last.next
	q.last.next = m.next
	if m == q.last {
		q.last = nil
	}
	return m
}

func (q *messageQueue) freeAll() {
	for q.last != nil {
		q.popFront().returnToPool()
	}
}
