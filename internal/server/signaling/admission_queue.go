package signaling

import (
	"bytes"
	"math/rand/v2"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/fifo"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A queued client repeats its Hello after backoffPerPosition for each position, within these
	// bounds. That shows that it still waits, and updates its position.
	backoffPerPosition               = 10 * time.Millisecond
	minQueueBackoff, maxQueueBackoff = time.Second, 8 * time.Second
	// queueEntryTTL is how long after its backoff a client that sends nothing keeps its position.
	queueEntryTTL = 5 * time.Second

	// maxAdmissionBytes bounds the queue, at about 60,000 clients. New clients may fill only three
	// quarters of it. Each entry counts as its Hello plus queueEntryOverhead.
	maxAdmissionBytes  = 32 << 20
	queueEntryOverhead = 240

	// A priority is only the client's claim, so one admission in each oldestFirstInterval goes to the
	// client that has waited longest.
	oldestFirstInterval = 16
)

// A priority is a class of queued clients. A higher one is admitted first.
type priority uint8

const (
	priorityNew priority = iota
	priorityReturning
	priorityPlaying
	// priorityInterrupted is for games that wait for the server, and for clients that have missed their Reply.
	priorityInterrupted
	priorityCount
)

func classifyHello(flags wire.HelloFlags) priority {
	switch {
	case flags&wire.HelloInterrupted != 0:
		return priorityInterrupted
	case flags&wire.HelloPlaying != 0:
		return priorityPlaying
	case flags&wire.HelloReturning != 0:
		return priorityReturning
	default:
		return priorityNew
	}
}

// A queuedHello is the latest Hello of one validated address.
type queuedHello struct {
	from fiveTuple
	id   wire.LinkID
	// hello is nil once the entry has been admitted or replaced.
	hello    []byte
	priority priority
	// isRepeat is set if the client has been admitted once already.
	isRepeat bool
	// sequence is the number of entries that were pushed to its class before it.
	sequence int
	// arrivalIndex is the number of entries that were pushed to any class before it.
	arrivalIndex int
	expiresAt    time.Time
}

// An admissionQueue holds the clients that wait for a handshake, by priority and then in order of arrival.
// A client keeps its position when it repeats or replaces its Hello. The zero value is empty.
type admissionQueue struct {
	classes [priorityCount]struct {
		fifo.Queue[*queuedHello]
		popCount int
	}
	byPath map[fiveTuple]*queuedHello
	// admitted entries stay in byPath until they expire, so that a lost Reply does not cost a client its position.
	admitted                             fifo.Queue[*queuedHello]
	byteCount, pushCount, admissionCount int
}

// countClients returns the number of entries that wait, including those that have expired.
func (q *admissionQueue) countClients() int { return q.countFrom(priorityNew) }

// countFrom returns the number of waiting entries of at least minPriority.
func (q *admissionQueue) countFrom(minPriority priority) (count int) {
	for p := minPriority; p < priorityCount; p++ {
		count += q.classes[p].Len()
	}
	return count
}

func (q *admissionQueue) isWaiting(from fiveTuple) bool {
	entry := q.byPath[from]
	return entry != nil && entry.hello != nil
}

// enqueueHello stores request, for link id, as the Hello of from. It returns the client's position
// from 1, or zero if the queue is full, and when the client should repeat its Hello.
func (q *admissionQueue) enqueueHello(now time.Time, from fiveTuple, id wire.LinkID, request wire.HelloWithCookie) (position int, backoff time.Duration) {
	entry, class := q.byPath[from], classifyHello(request.Flags)
	isRepeat := entry != nil && entry.hello == nil && !entry.isRepeat && now.Before(entry.expiresAt)
	if isRepeat {
		class = priorityInterrupted
	}
	if !q.isWaiting(from) || class > entry.priority {
		if !q.hasRoom(class) {
			return 0, wire.MaxRetryBackoff - rand.N(wire.MaxRetryBackoff/2)
		}
		entry = q.pushEntry(from, class)
		entry.isRepeat = isRepeat
	}
	if entry.hello == nil || entry.id != id && q.byteCount < maxAdmissionBytes {
		entry.id = id
		q.setHello(entry, bytes.Clone(request.Hello))
	}
	position = q.countFrom(entry.priority+1) + entry.sequence - q.classes[entry.priority].popCount + 1
	backoff = min(max(time.Duration(position)*backoffPerPosition, minQueueBackoff), maxQueueBackoff)
	entry.expiresAt = now.Add(backoff + queueEntryTTL)
	return position, backoff
}

func (q *admissionQueue) hasRoom(class priority) bool {
	return q.byteCount < maxAdmissionBytes*3/4 || class > priorityNew && q.byteCount < maxAdmissionBytes
}

// pushEntry appends an entry for from to class. It replaces any earlier entry of from.
func (q *admissionQueue) pushEntry(from fiveTuple, class priority) *queuedHello {
	if earlier := q.byPath[from]; earlier != nil {
		q.setHello(earlier, nil)
	}
	if q.byPath == nil {
		q.byPath = map[fiveTuple]*queuedHello{}
	}
	queue := &q.classes[class]
	entry := &queuedHello{from: from, priority: class, sequence: queue.popCount + queue.Len(), arrivalIndex: q.pushCount}
	q.pushCount++
	queue.Push(entry)
	q.byPath[from] = entry
	q.byteCount += queueEntryOverhead
	return entry
}

func (q *admissionQueue) setHello(entry *queuedHello, hello []byte) {
	q.byteCount += len(hello) - len(entry.hello)
	entry.hello = hello
}

// popHello removes and returns the next entry of at least minPriority that has not expired at now.
func (q *admissionQueue) popHello(now time.Time, minPriority priority) (queuedHello, bool) {
	for q.countFrom(minPriority) > 0 {
		queue := &q.classes[q.selectClass(minPriority)]
		entry := queue.Pop()
		next := *entry
		queue.popCount++
		q.setHello(entry, nil)
		if next.hello != nil && now.Before(next.expiresAt) {
			q.admitted.Push(entry)
			q.admissionCount++
			return next, true
		}
		q.removeEntry(entry)
	}
	return queuedHello{}, false
}

// selectClass returns the class of the next admission. A class of at least minPriority must have an entry.
func (q *admissionQueue) selectClass(minPriority priority) (selected priority) {
	isOldestFirst := (q.admissionCount+1)%oldestFirstInterval == 0
	var selectedEntry *queuedHello
	for p := minPriority; p < priorityCount; p++ {
		first := q.classes[p].Front()
		if first != nil && (selectedEntry == nil || !isOldestFirst || (*first).arrivalIndex < selectedEntry.arrivalIndex) {
			selected, selectedEntry = p, *first
		}
	}
	return selected
}

// removeExpired removes the admitted entries that have expired at now, and returns when to call it next.
func (q *admissionQueue) removeExpired(now time.Time) time.Time {
	for q.admitted.Len() > 0 {
		if expiresAt := (*q.admitted.Front()).expiresAt; now.Before(expiresAt) {
			return expiresAt
		}
		q.removeEntry(q.admitted.Pop())
	}
	return time.Time{}
}

func (q *admissionQueue) removeEntry(entry *queuedHello) {
	q.byteCount -= queueEntryOverhead
	if q.byPath[entry.from] == entry {
		delete(q.byPath, entry.from)
	}
	if len(q.byPath) == 0 {
		q.byPath = nil // a map does not release its memory
	}
}
