package signaling

import (
	"math"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxQueueTime bounds how long one stay in the queue suspends timeouts, since a Retry is unauthenticated.
	maxQueueTime = 15 * time.Minute
	// queueStayTimeout is how long after its last position expired a stay in the queue has ended.
	queueStayTimeout = 5 * time.Minute
	// interruptionTTL is how long after a peer became unresponsive a Hello has [wire.HelloInterrupted].
	interruptionTTL = 30 * time.Second
)

// queueStatus is the client's state in the server's admission queue. The zero value has never been queued.
type queueStatus struct {
	// position is zero outside the queue, and is valid until expiresAt.
	position             uint32
	enteredAt, expiresAt time.Time
	// progressUntil is when the next sign of progress is due, or when the client left the queue.
	progressUntil time.Time
}

// recordRetry records the queue position, if any, in retry, which arrived on path at now.
func (q *queueStatus) recordRetry(now time.Time, path *serverPath, retry wire.Retry) {
	if retry.QueuePosition == 0 {
		return
	}
	path.queuedRTT = max(now.Sub(path.lastSentAt), 1)
	isNew := q.position == 0 || now.Sub(q.expiresAt) > queueStayTimeout
	if isNew {
		q.enteredAt = now
	}
	// The position rises while clients of a higher priority arrive.
	if (isNew || retry.QueuePosition != q.position) && now.Sub(q.enteredAt) < maxQueueTime {
		q.progressUntil = timer.Latest(q.progressUntil, now.Add(retry.Backoff))
	}
	q.position, q.expiresAt = retry.QueuePosition, now.Add(retry.Backoff+responseTimeout)
}

// leaveQueue records that the client has a link at now.
func (q *queueStatus) leaveQueue(now time.Time) {
	if q.position != 0 {
		*q = queueStatus{progressUntil: now}
	}
}

// helloFlags returns the client's claim to priority in the server's admission queue.
func (c *Client) helloFlags() (flags wire.HelloFlags) {
	if c.hasGameInProgress() {
		flags |= wire.HelloPlaying
	}
	if c.linkCount > 0 {
		flags |= wire.HelloReturning
	}
	if c.lastAdvanceAt.Before(c.peerUnresponsiveAt.Add(interruptionTTL)) {
		flags |= wire.HelloInterrupted
	}
	return flags
}

// QueuePosition returns the position in a node's admission queue at now, from 1, or zero if no node has the client queued.
func (s *ClusterClient) QueuePosition(now time.Time) (position int) {
	for _, node := range s.nodes {
		if now.Before(node.queue.expiresAt) {
			position = max(position, int(min(node.queue.position, math.MaxInt32)))
		}
	}
	return position
}

// ExtendDeadline returns deadline, or timeout after the latest progress in an admission queue if that
// is later. A request therefore does not time out while the queue advances.
func (s *ClusterClient) ExtendDeadline(deadline time.Time, timeout time.Duration) time.Time {
	for _, node := range s.nodes {
		deadline = timer.Latest(deadline, node.queue.progressUntil.Add(timeout))
	}
	return deadline
}
