package transfer

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// controlRate is the bytes of messages other than data that a host forwards for one member.
var controlRate = ratelimit.Rate{PerSecond: 128 << 10, Burst: 1 << 20}

// A router moves messages between two members: on the link between them, or else through the
// host. It may drop any message. The port's lock guards it.
type router struct {
	port   subprotocol.Port
	buffer []byte
	queues map[*subprotocol.Link]*dataQueue
	// budgets is what this member, as the host, may forward for each linked member.
	budgets map[wire.MemberID]*forwardBudget
}

// A forwardBudget keeps one member from making the host send what nobody has asked for.
type forwardBudget struct {
	createdAt time.Time
	control   ratelimit.Bucket
	// dataBytes is, for each receiver, how much data may follow that receiver's last status.
	dataBytes map[wire.MemberID]int
}

func (r *router) getHost() wire.MemberID { return r.port.Member().State().HostState.Host }

// sendMessage sends m to member to. It returns the link that it chose, and an error if m was not sent.
func (r *router) sendMessage(now time.Time, to wire.MemberID, m *message) (*subprotocol.Link, error) {
	next, operand := r.port.Mux().FindLink(to), wire.MemberID(0)
	if next == nil {
		next, operand = r.port.Mux().FindLink(r.getHost()), to
	}
	if next == nil {
		return nil, link.ErrClosed
	}
	return next, r.sendOrQueue(now, next, operand, m, maxOwnQueued)
}

// sendOrQueue sends m on next, through that link's queue if m is for the data channel. It returns
// [link.ErrFull] if the queue holds queueLimit bytes.
func (r *router) sendOrQueue(now time.Time, next *subprotocol.Link, operand wire.MemberID, m *message, queueLimit int) error {
	if m.selectChannel() != subprotocol.TransferDataChannel {
		return sendOnLink(now, next, operand, m, &r.buffer)
	}
	if r.queues[next] == nil {
		conn, isOpen := r.port.Member().Conn(next.Peer()).(endpoint.MemberConn)
		if !isOpen {
			return link.ErrClosed
		}
		r.queues[next] = &dataQueue{link: next, conn: conn}
	}
	if !r.queues[next].enqueueMessage(now, operand, m, queueLimit) {
		return link.ErrFull
	}
	return nil
}

// sendOnLink sends m on next with operand. It encodes m in buffer.
func sendOnLink(now time.Time, next *subprotocol.Link, operand wire.MemberID, m *message, buffer *[]byte) error {
	*buffer = m.appendTo((*buffer)[:0])
	return next.Send(now, subprotocol.Message{Route: wire.RouteTransfer, Channel: m.selectChannel(), Operand: uint64(operand), Data: *buffer})
}

// drainQueue sends what the window of writable allows, and reports whether its queue takes more of this member's data.
func (r *router) drainQueue(now time.Time, writable *subprotocol.Link) (hasRoom bool) {
	queue := r.queues[writable]
	if queue == nil {
		return true
	}
	queue.sendMessages(now)
	return queue.size < maxOwnQueued
}

// routeMessage handles m, which arrived on from with operand. If m is for this member it returns
// the origin, and otherwise 0.
func (r *router) routeMessage(now time.Time, from *subprotocol.Link, operand wire.MemberID, m *message) (origin wire.MemberID) {
	switch {
	case operand == 0:
		return from.Peer()
	case from.Peer() == r.getHost():
		return operand
	case r.port.Member().IsHost():
		if next := r.port.Mux().FindLink(operand); next != nil && next != from && r.spendBudget(now, from.Peer(), operand, m) {
			_ = r.sendOrQueue(now, next, from.Peer(), m, maxForwardedQueued) // the two members repair a loss
		}
	}
	return 0
}

// spendBudget reports whether m may be forwarded from origin to destination, and records it.
func (r *router) spendBudget(now time.Time, origin, destination wire.MemberID, m *message) bool {
	budget, size := r.getBudget(now, origin), headerSize+len(m.body)
	if m.kind == typeData {
		budget.dataBytes[destination] = max(budget.dataBytes[destination]-size, 0)
		return budget.dataBytes[destination] > 0
	}
	if m.kind == typeStatus && m.state == stateAccepted {
		r.getBudget(now, destination).dataBytes[origin] = 2 * maxWindow
	}
	return budget.control.Take(now.Sub(budget.createdAt), controlRate, size)
}

func (r *router) getBudget(now time.Time, member wire.MemberID) *forwardBudget {
	if r.budgets[member] == nil {
		r.budgets[member] = &forwardBudget{createdAt: now, dataBytes: map[wire.MemberID]int{}}
	}
	return r.budgets[member]
}

// removeLink discards the queue and the budgets of closed.
func (r *router) removeLink(closed *subprotocol.Link) {
	delete(r.queues, closed)
	delete(r.budgets, closed.Peer())
	for _, budget := range r.budgets {
		delete(budget.dataBytes, closed.Peer())
	}
}
