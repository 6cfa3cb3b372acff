package facade

import (
	"fmt"
	"math"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A Route says who in a session receives a message. It is a PUNCH_TO_ constant of punch.h.
type Route int32

// The routes of a [Message].
const (
	ToHost Route = iota
	ToAll
	ToMember
	ToTeam
)

// A Message is a punch_message.
type Message struct {
	// Via is a connection, which ignores To, Member and Team, or a session.
	Via     Handle
	Data    []byte
	Channel uint32
	To      Route
	Member  uint32
	Team    string
}

// clampChannel saturates, so that an out-of-range value cannot wrap to one that the SDK accepts.
func clampChannel(channel uint32) punch.Channel { return punch.Channel(min(channel, math.MaxUint16)) }

// A Sender is a [Connection] or a [Session].
type Sender interface {
	// Send queues a copy of message, and ignores its Via.
	Send(message Message) error
}

// Send implements [Sender].
func (c *Connection) Send(message Message) error {
	return c.SDK.TrySend(message.Data, clampChannel(message.Channel))
}

// Send implements [Sender].
func (s *Session) Send(message Message) error {
	switch channel := clampChannel(message.Channel); message.To {
	case ToHost:
		return s.SDK.SendToHost(message.Data, channel)
	case ToAll:
		return s.SDK.SendToAll(message.Data, channel)
	case ToMember:
		return s.SDK.SendTo(session.MemberID(message.Member), message.Data, channel)
	case ToTeam:
		return s.SDK.SendToTeam(message.Team, message.Data, channel)
	default:
		return fmt.Errorf("%w: punch_message.to is %d; expected a PUNCH_TO_ constant", punch.ErrInvalid, message.To)
	}
}

// SendOne sends message, whose Via must identify a T in r.
func SendOne[T Sender](r *Registry, message Message) error {
	via, err := Find[T](r, message.Via)
	if err != nil {
		return err
	}
	return via.Send(message)
}

// SendMany sends the count messages that readMessage returns, in order and up to the first error. It writes the packets of
// the first one's endpoint from this thread, which avoids waking another.
func (r *Registry) SendMany(count int, readMessage func(index int) (Message, error)) (sentCount int, err error) {
	if count == 0 {
		return 0, nil
	}
	first, err := readMessage(0)
	if err != nil {
		return 0, err
	}
	via, err := Find[Sender](r, first.Via)
	queue := func() { sentCount, err = r.sendEach(count, readMessage) }
	// Calling Batch through an interface would move queue to the heap.
	switch via := via.(type) {
	case *Connection:
		via.SDK.Endpoint().Batch(queue)
	case *Session:
		via.SDK.Batch(queue)
	}
	return sentCount, err
}

func (r *Registry) sendEach(count int, readMessage func(index int) (Message, error)) (sentCount int, err error) {
	var via Sender
	var viaHandle Handle
	for ; sentCount < count; sentCount++ {
		message, err := readMessage(sentCount)
		if err == nil && (via == nil || message.Via != viaHandle) {
			viaHandle = message.Via
			via, err = Find[Sender](r, message.Via)
		}
		if err == nil {
			err = via.Send(message)
		}
		if err != nil {
			return sentCount, err
		}
	}
	return sentCount, nil
}
