package facade

import (
	"errors"
	"sync"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// The bits of [Event].Flags, which are punch.h's PUNCH_FLAG_ constants.
const (
	FlagToHost    = 1
	FlagFromHost  = 2
	FlagDisputed  = 4
	FlagRestarted = 8
)

// An Event is a punch_event. punch.h says which fields each type sets.
type Event struct {
	Type                          EventType
	Source, Other                 Handle
	Channel, Member, Flags, Round uint32
	Error                         Code
	Value, Total                  int64
	Transfer, Remaining           uint32
	// Data is valid until the source's next NextEvent call.
	Data []byte
	// Text takes the place of Data if HasText is true.
	Text    string
	HasText bool
	// Detail is the SDK's value, if it has more than these fields: the [session.Member] of an event about a member, or
	// the SDK's event.
	Detail any
	// NewChild, if set, creates a source, given the handle of this event's source. Other is then the new handle.
	// An event whose Type is 0 does only that, and is not delivered.
	NewChild func(parent Handle) Source
}

// NewTextEvent returns an event of type kind with text.
func NewTextEvent(kind EventType, text string) Event {
	return Event{Type: kind, Text: text, HasText: true}
}

// NewErrorEvent returns an event of type kind with the code and the text of err.
func NewErrorEvent(kind EventType, err error) Event {
	e := NewTextEvent(kind, err.Error())
	e.Error = CodeOf(err)
	if refusal, isRefusal := errors.AsType[*punch.BudgetError](err); isRefusal {
		e.Value = refusal.RetryAfter.Milliseconds()
	}
	return e
}

// NewEndedEvent returns the last event of a source that err has ended.
func NewEndedEvent(err error) Event { return NewErrorEvent(EventEnded, err) }

// NewConnectedEvent returns the first event of conn. listener is 0 for an outgoing connection.
func NewConnectedEvent(conn *punch.Conn, listener Handle) Event {
	e := NewTextEvent(EventConnected, conn.Peer().String())
	e.Other = listener
	return e
}

// NewPathEvent returns the event of a connection that now has status.
func NewPathEvent(status punch.Status) Event {
	e := NewTextEvent(EventPath, status.Reason)
	e.Value = int64(status.Path)
	return e
}

// maxQueuedEvents bounds an EventQueue while the game does not poll.
const maxQueuedEvents = 4096

// An EventQueue holds the events that goroutines produce for one source.
type EventQueue struct {
	mu     sync.Mutex
	events []Event
}

// Enqueue appends e, or returns false if the queue is full. [EventEnded] is always appended.
func (q *EventQueue) Enqueue(e Event) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) >= maxQueuedEvents && e.Type != EventEnded {
		return false
	}
	q.events = append(q.events, e)
	return true
}

// NextEvent moves the oldest event to e, or returns false if there is none.
func (q *EventQueue) NextEvent(e *Event) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) == 0 {
		return false
	}
	*e = q.events[0]
	q.events[0] = Event{} // releases its data
	q.events = q.events[1:]
	return true
}
