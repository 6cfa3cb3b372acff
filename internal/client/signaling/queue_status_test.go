package signaling

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const testBackoff = time.Second

// receivePosition records a Retry with position at now, and reports whether it suspends timeouts.
func receivePosition(q *queueStatus, now time.Time, position uint32) bool {
	q.recordRetry(now, &serverPath{}, wire.Retry{Backoff: testBackoff, QueuePosition: position})
	return q.progressUntil.After(now)
}

func TestTimeoutIsSuspendedWhileQueuePositionChanges(t *testing.T) {
	q, now := &queueStatus{}, time.Now()
	// The position rises while returning players arrive.
	for i, step := range []struct {
		position uint32
		expected bool
	}{{50, true}, {40, true}, {90, true}, {90, false}, {0, false}} {
		now = now.Add(testBackoff)
		if actual := receivePosition(q, now, step.position); actual != step.expected {
			t.Errorf("Retry %d with position %d suspends timeouts: %v; expected %v", i, step.position, actual, step.expected)
		}
	}
}

func TestForgedPositionsSuspendTimeoutForAtMostMaxQueueTime(t *testing.T) {
	q, start := &queueStatus{}, time.Now()
	now := start
	for position := uint32(1 << 20); receivePosition(q, now, position) && now.Sub(start) < time.Hour; position-- {
		now = now.Add(9 * time.Second)
	}
	if elapsed := now.Sub(start); elapsed != maxQueueTime {
		t.Errorf("timeouts were suspended for %v; expected %v", elapsed, maxQueueTime)
	}
}

func TestQueueTimeRestartsAfterServerOutage(t *testing.T) {
	q, now := &queueStatus{}, time.Now()
	receivePosition(q, now, 50)
	if !receivePosition(q, now.Add(time.Hour), 40) {
		t.Error("a stay in the queue that ended an hour ago counts towards maxQueueTime")
	}
}
