package redis

import (
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// maxWaiting bounds the calls that wait for a result, and the releases kept for sessions that
// started and ended during an outage. Other writes are bounded by the node's sessions, because
// writes to one code are merged.
const maxWaiting = 1 << 15

// A call is a command that Redis has not executed yet.
type call struct {
	command
	// done is nil for a write that has no callback.
	done func(result)
	sent bool
	// cancelled marks a write to a code that another node has since taken.
	cancelled bool
}

// A queue passes calls from any goroutine to the syncLoop, in order.
type queue struct {
	// wake signals that there is new work.
	wake chan struct{}

	mu       sync.Mutex
	up       bool
	health   store.Health
	closed   bool
	calls    []*call
	byCode   map[wire.Code][]*call
	waiting  int
	rejected []func(result)
	pruneAt  int
	rules    store.Rules
}

func newQueue() *queue {
	return &queue{wake: make(chan struct{}, 1), up: true, byCode: map[wire.Code][]*call{}, pruneAt: maxWaiting}
}

func (q *queue) acquireLock() (unlock func()) {
	q.mu.Lock()
	return q.mu.Unlock
}

func (q *queue) wakeLoop() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// enqueueCall queues c, whose result is passed to done.
func (q *queue) enqueueCall(c command, done func(result)) {
	defer q.acquireLock()()
	switch {
	case q.closed:
		go done(result{err: store.ErrUnavailable})
	case !q.up || q.waiting >= maxWaiting:
		q.rejected = append(q.rejected, done)
	default:
		q.waiting++
		q.appendCall(&call{command: c, done: done})
	}
	q.wakeLoop()
}

// enqueueWrite queues the put or release c. It replaces the previous write to the same code if that
// is unsent.
func (q *queue) enqueueWrite(c command) {
	defer q.acquireLock()()
	if earlier := q.byCode[c.code]; len(earlier) > 0 {
		if last := earlier[len(earlier)-1]; last.done == nil && !last.sent {
			last.command = c
			return
		}
	}
	if !q.closed {
		q.appendCall(&call{command: c})
		q.wakeLoop()
	}
}

func (q *queue) appendCall(c *call) {
	q.calls = append(q.calls, c)
	if c.record != "" {
		q.byCode[c.code] = append(q.byCode[c.code], c)
	}
}

func (q *queue) removeFromIndex(c *call) {
	if rest := slices.DeleteFunc(q.byCode[c.code], func(other *call) bool { return other == c }); len(rest) > 0 {
		q.byCode[c.code] = rest
	} else {
		delete(q.byCode, c.code)
	}
}

// offerRules stores rules if their revision is the highest so far, and returns the stored rules.
func (q *queue) offerRules(rules store.Rules) store.Rules {
	defer q.acquireLock()()
	if rules.Revision > q.rules.Revision {
		q.rules = rules
	}
	return q.rules
}

func (q *queue) isConnected() bool {
	defer q.acquireLock()()
	return q.up
}

func (q *queue) readHealth() store.Health {
	defer q.acquireLock()()
	return q.health
}

// swapHealth records health, and returns the previous value.
func (q *queue) swapHealth(health store.Health) store.Health {
	defer q.acquireLock()()
	previous := q.health
	q.health = health
	return previous
}

func (q *queue) isEmpty() bool {
	defer q.acquireLock()()
	return len(q.calls) == 0
}

// peekBatch returns up to limit calls from the front and marks them sent, so that no write is
// merged into them. They stay queued until completeFirst or an outage.
func (q *queue) peekBatch(limit int) []*call {
	defer q.acquireLock()()
	calls := slices.Clone(q.calls[:min(limit, len(q.calls))])
	for _, c := range calls {
		c.sent = true
	}
	return calls
}

// completeFirst removes the first call, which Redis has executed.
func (q *queue) completeFirst() {
	defer q.acquireLock()()
	c := q.calls[0]
	q.calls[0], q.calls = nil, q.calls[1:]
	q.removeFromIndex(c)
	if c.done != nil {
		q.waiting--
	}
}

// isNextCallPut reports whether the first queued call for code is a put.
func (q *queue) isNextCallPut(code wire.Code) bool {
	defer q.acquireLock()()
	return len(q.byCode[code]) > 0 && q.byCode[code][0].opcode == opPut
}

// cancelWrites cancels the writes to code that precede its first queued claim, which assumed that
// this node owns it.
func (q *queue) cancelWrites(code wire.Code) {
	defer q.acquireLock()()
	for len(q.byCode[code]) > 0 && q.byCode[code][0].opcode != opClaim {
		c := q.byCode[code][0]
		c.cancelled = true
		q.removeFromIndex(c)
	}
}

// pruneReleases drops, from a long queue, the releases of codes for which isStored returns false.
func (q *queue) pruneReleases(isStored func(wire.Code) bool) {
	defer q.acquireLock()()
	if len(q.calls) >= q.pruneAt {
		q.removeCalls(func(c *call) bool { return c.opcode == opRelease && len(q.byCode[c.code]) == 1 && !isStored(c.code) })
		q.pruneAt = len(q.calls) + max(maxWaiting, len(q.calls)/2)
	}
	q.pruneAt = min(q.pruneAt, 2*len(q.calls)+maxWaiting)
}

func (q *queue) removeCalls(shouldRemove func(*call) bool) {
	q.calls = slices.DeleteFunc(q.calls, func(c *call) bool {
		if !shouldRemove(c) {
			return false
		}
		q.removeFromIndex(c)
		return true
	})
}

// setConnected records whether Redis is up, and reports whether that changed. On an outage every
// call with a callback is rejected. Writes stay queued, to be sent again.
func (q *queue) setConnected(up bool) (changed bool) {
	defer q.acquireLock()()
	changed, q.up = q.up != up, up
	if changed && !up {
		q.waiting = 0
		q.removeCalls(func(c *call) bool {
			if c.done != nil {
				q.rejected = append(q.rejected, c.done)
			}
			return c.done != nil
		})
	}
	return changed
}

// close makes the queue reject further calls.
func (q *queue) close() {
	defer q.acquireLock()()
	q.closed = true
}

// failRejectedCalls passes [store.ErrUnavailable] to the callbacks of rejected calls.
func (q *queue) failRejectedCalls() {
	q.mu.Lock()
	rejected := q.rejected
	q.rejected = nil
	q.mu.Unlock()
	for _, done := range rejected {
		done(result{err: store.ErrUnavailable})
	}
}
