package overload

import (
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// These bound each of a packetQueue's two buffers.
const maxQueuedPackets, maxQueuedBytes = 4096, 1 << 20

// A packetBuffer holds copies of packets. conns and arrivals have an element for each packet.
type packetBuffer struct {
	data     []byte
	packets  []socket.Packet
	conns    []socket.Conn
	arrivals []time.Time
}

// A packetQueue is a bounded FIFO of packets with many producers and one consumer. It drops the newest
// when it is full, and allocates only to grow.
type packetQueue struct {
	mu       sync.Mutex
	incoming packetBuffer
	// The consumer reads outgoing from index next, and swaps the buffers when it has read all.
	outgoing packetBuffer
	next     int
}

// pushPacket appends a copy of packet, which arrived on conn at now. It returns false if the queue is full.
func (q *packetQueue) pushPacket(now time.Time, conn socket.Conn, packet socket.Packet) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := &q.incoming
	if len(b.packets) == maxQueuedPackets || len(b.data)+len(packet.Data) > maxQueuedBytes {
		return false
	}
	start := len(b.data)
	b.data = append(b.data, packet.Data...)
	packet.Data = b.data[start:len(b.data):len(b.data)]
	b.packets, b.conns, b.arrivals = append(b.packets, packet), append(b.conns, conn), append(b.arrivals, now)
	return true
}

// popPackets removes and returns the oldest packets of one conn, until the sum of weigh over them
// reaches maxWeight. They are valid until the next call.
func (q *packetQueue) popPackets(maxWeight int, weigh func(packet []byte) int) (socket.Conn, []socket.Packet) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := &q.outgoing
	if q.next == len(b.packets) {
		clear(b.conns) // stale elements would keep closed streams alive
		q.outgoing, q.incoming = q.incoming, packetBuffer{b.data[:0], b.packets[:0], b.conns[:0], b.arrivals[:0]}
		q.next = 0
	}
	if len(b.packets) == 0 {
		return nil, nil
	}
	start := q.next
	for weight := 0; weight < maxWeight && q.next < len(b.packets) && b.conns[q.next] == b.conns[start]; q.next++ {
		weight += weigh(b.packets[q.next].Data)
	}
	return b.conns[start], b.packets[start:q.next]
}

// measureDelay returns how long the oldest packet has waited at now, or zero if the queue is empty.
func (q *packetQueue) measureDelay(now time.Time) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.next < len(q.outgoing.arrivals):
		return now.Sub(q.outgoing.arrivals[q.next])
	case len(q.incoming.arrivals) > 0:
		return now.Sub(q.incoming.arrivals[0])
	default:
		return 0
	}
}
