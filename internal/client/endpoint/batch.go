package endpoint

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// batchState tracks the calls of [Endpoint.Batch] in progress.
type batchState struct {
	openCount int
	// deferred are the connections whose sends wait for the end of a batch.
	deferred []*Conn
	// spareWriter replaces the endpoint's batchWriter while that is written without the lock.
	spareWriter socket.BatchWriter
}

// Batch calls queue without the lock, and then sends what was queued meanwhile
// from the calling goroutine. It takes the lock itself.
func (e *Endpoint) Batch(queue func()) {
	e.mu.Lock()
	e.batch.openCount++
	e.mu.Unlock()
	defer e.endBatch()
	queue()
}

func (e *Endpoint) endBatch() {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := &e.batch
	b.openCount--
	for len(b.deferred) > 0 && e.ctx.Err() == nil {
		// The most recent go first, because they are still in the processor's cache.
		remaining := max(len(b.deferred)-socket.MaxBatchPackets, 0)
		for _, c := range b.deferred[remaining:] {
			c.isDeferred = false
			c.MarkDirty()
		}
		clear(b.deferred[remaining:])
		b.deferred = b.deferred[:remaining]
		if remaining == 0 {
			break
		}
		// Thousands of sends take long enough for the socket's receive buffer to
		// overflow, so its reader may take the lock meanwhile.
		e.conns.advanceDue(time.Now())
		full := e.sockets.batchWriter
		e.sockets.batchWriter, b.spareWriter = b.spareWriter, socket.BatchWriter{}
		e.mu.Unlock()
		full.Flush()
		e.mu.Lock()
		b.spareWriter = full
	}
	if e.ctx.Err() == nil {
		e.processAndFlush(time.Now())
	}
}

// scheduleFlush has c's queued messages sent at the end of the open batch, or else by the loop.
func (e *Endpoint) scheduleFlush(c *Conn) {
	switch {
	case e.batch.openCount == 0:
		c.MarkDirty()
		e.wakeLoop()
	case !c.isDeferred:
		c.isDeferred = true
		e.batch.deferred = append(e.batch.deferred, c)
	}
}
