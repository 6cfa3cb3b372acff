package transfer

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/platform/fifo"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A queue takes this member's own data while it holds less than maxOwnQueued bytes, and forwarded
	// data while it holds less than maxForwardedQueued. Each message counts with queuedOverhead.
	maxOwnQueued       = 128 << 10
	maxForwardedQueued = 2 * maxWindow
	queuedOverhead     = 128
	// queueIdleTimeout is how long a queue may be unused before its measurements are outdated.
	queueIdleTimeout = 5 * time.Second
	// packetPayload is the most data with which a message fits one packet.
	packetPayload = wire.FragmentSize - wire.MaxEnvelope - headerSize
)

// A dataQueue holds the messages for one link's data channel, and gives them to the link as its delayWindow allows.
type dataQueue struct {
	link     *subprotocol.Link
	conn     endpoint.MemberConn
	window   delayWindow
	messages fifo.Queue[queuedMessage]
	size     int
	lastUsed time.Time
	buffer   []byte
}

type queuedMessage struct {
	message
	operand wire.MemberID
}

// enqueueMessage queues a copy of m and sends what it can, or returns false if the queue holds limit bytes.
func (q *dataQueue) enqueueMessage(now time.Time, operand wire.MemberID, m *message, limit int) bool {
	if q.size >= limit {
		return false
	}
	if q.size == 0 && now.Sub(q.lastUsed) >= queueIdleTimeout {
		q.window = newDelayWindow(now, q.conn.AcknowledgedBytes())
	}
	queued := queuedMessage{*m, operand}
	queued.body = slices.Clone(m.body)
	q.messages.Push(queued)
	q.size += len(m.body) + queuedOverhead
	q.sendMessages(now)
	return true
}

// sendMessages sends until the window is full. It splits data, so that a small window is not exceeded.
func (q *dataQueue) sendMessages(now time.Time) {
	if q.size == 0 {
		return
	}
	q.lastUsed = now
	q.window.addSample(now, q.conn.LatestRTT(), q.conn.AcknowledgedBytes())
	limit := q.window.getLimit()
	for q.size > 0 && q.conn.QueuedBytes(subprotocol.TransferDataChannel) < limit {
		front := q.messages.Front()
		part := front.message
		if part.kind == typeData {
			part.body = part.body[:min(len(part.body), max(limit/16, min(limit, packetPayload)))]
		}
		if sendOnLink(now, q.link, front.operand, &part, &q.buffer) != nil {
			return
		}
		front.offset, front.body = front.offset+int64(len(part.body)), front.body[len(part.body):]
		q.size -= len(part.body)
		if len(front.body) == 0 {
			q.messages.Pop()
			q.size -= queuedOverhead
		}
	}
}
