// Package fifo provides a first-in, first-out queue that reuses its memory.
package fifo

// maxIdleCapacity is the largest capacity, in items, that an empty queue keeps.
const maxIdleCapacity = 1024

// A Queue is a first-in, first-out queue. The zero value is empty.
type Queue[T any] struct {
	items []T
	head  int
}

// Items returns the queued items, oldest first. The slice is valid until the next Push or Pop.
func (q *Queue[T]) Items() []T { return q.items[q.head:] }

// Len returns the number of queued items.
func (q *Queue[T]) Len() int { return len(q.items) - q.head }

// Front returns the oldest item, or nil if the queue is empty.
func (q *Queue[T]) Front() *T {
	if q.Len() == 0 {
		return nil
	}
	return &q.items[q.head]
}

// Push appends item.
func (q *Queue[T]) Push(item T) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		length := copy(q.items, q.Items())
		clear(q.items[length:])
		q.items, q.head = q.items[:length], 0
	}
	q.items = append(q.items, item)
}

// Pop removes and returns the oldest item. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	var item T
	item, q.items[q.head] = q.items[q.head], item
	q.head++
	if q.Len() == 0 {
		q.items, q.head = q.items[:0], 0
		if cap(q.items) > maxIdleCapacity {
			q.items = nil
		}
	}
	return item
}
