package link

import (
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A sentPacketHistory holds the unacknowledged packets, oldest first, and the reliable fragments in
// them. A link has one only while there are such packets.
type sentPacketHistory struct {
	packets   ring[sentPacket]
	fragments ring[sentFragment]
	// nextToDuplicate is the position of the first fragment that writeDuplicates has not
	// considered.
	nextToDuplicate uint64
	lastSent        instant
	ackedBelow      uint64 // one above the highest packet acknowledged
	// promptAckBelow is one above the latest packet that the peer acknowledges within
	// maxReliableAckDelay.
	promptAckBelow uint64
	// reorderingWindow is the extra delay that has been observed on reordered packets.
	reorderingWindow time.Duration
}

var historyPool = sync.Pool{New: func() any { return new(sentPacketHistory) }}

// acquireHistory returns the sent packet history, taking one from the pool if there is none.
func (r *lossRecovery) acquireHistory() *sentPacketHistory {
	if r.history == nil {
		r.history = historyPool.Get().(*sentPacketHistory)
	}
	return r.history
}

// pruneHistory removes the resolved packets at the front of the history, and returns an empty
// history to the pool.
func (r *lossRecovery) pruneHistory() {
	f := r.history
	for f.packets.itemCount() > 0 && f.packets.itemAt(f.packets.start).resolved {
		f.fragments.start = f.packets.itemAt(f.packets.start).endFragment
		f.packets.start++
	}
	if f.packets.itemCount() == 0 {
		*f = sentPacketHistory{packets: f.packets, fragments: ring[sentFragment]{items: f.fragments.items}}
		historyPool.Put(f)
		r.history = nil
	}
}

// A sentPacket is the record of one ack-eliciting packet. It is resolved once it has been
// acknowledged, declared lost or requeued.
type sentPacket struct {
	number uint64
	sentAt instant
	// The packet's reliable fragments are at the positions from firstFragment up to, but excluding,
	// endFragment.
	firstFragment, endFragment uint64
	// delivered is the congestion controller's delivered count when the packet was sent.
	delivered uint32
	// chargedBytes is the packet's contribution to bytesInFlight.
	chargedBytes int32
	// datagramSize is the length of the packet's datagram, or of its longest segment's.
	datagramSize        uint16
	hasCredit, hasClose bool
	resolved            bool
}

// isFull reports whether the packet is large enough for its RTT to be used in congestion control.
func (p *sentPacket) isFull() bool { return p.chargedBytes >= wire.MaxPacket/2 }

// A sentFragment is one transmission of a reliable fragment. Its message is nil once its packet is
// resolved.
type sentFragment struct {
	message *message
	index   uint16
	isCopy  bool // sent while an earlier transmission was in flight
}

// A ring is a growable FIFO queue whose items are addressed by positions that only increase.
type ring[T any] struct {
	items      []T // the length is a power of two
	start, end uint64
}

func (r *ring[T]) itemCount() int { return int(r.end - r.start) }

func (r *ring[T]) itemAt(position uint64) *T { return &r.items[position&uint64(len(r.items)-1)] }

func (r *ring[T]) pushBack(item T) {
	if r.itemCount() == len(r.items) {
		old := *r
		r.items = make([]T, max(2*len(old.items), 8))
		for i := r.start; i != r.end; i++ {
			*r.itemAt(i) = *old.itemAt(i)
		}
	}
	*r.itemAt(r.end) = item
	r.end++
}
