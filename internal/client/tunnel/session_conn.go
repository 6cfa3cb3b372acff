package tunnel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// While maxUnreadDatagrams bytes wait for Receive, datagrams are dropped. At maxUnreadBytes, which
	// exceeds the streams' receive windows, the connection ends.
	maxUnreadDatagrams = 4 << 20
	maxUnreadBytes     = maxUnreadDatagrams + maxQueuedBytes
	// recordHeaderSize is the channel and the length that precede each unread message.
	recordHeaderSize = 6
)

var errUnreadOverflow = fmt.Errorf("the other side has sent over %d bytes that have not been read", maxUnreadBytes)

// mapChannel converts between a tunnel's channel and the link's, in either direction.
func mapChannel(channel wire.Channel) wire.Channel {
	return channel.Numbered(subprotocol.LastTunnelChannel - channel.Number())
}

// A sessionConn is a [Conn] on a session's link. It ends with that link, at the latest.
type sessionConn struct {
	port subprotocol.Port
	link *subprotocol.Link
	// id is the operand of the connection's messages.
	id uint32
	// ctx ends, with the port's lock held, when the connection does.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// onLocalClose is called, with the port's lock held, when this side has ended the connection with err.
	onLocalClose func(now time.Time, err error)
	// writable is closed when a full channel may have room. It is nil unless Send waits. The port's lock guards it.
	writable chan struct{}

	// mu guards arrived, which has a record for each message. hasArrived then has a token.
	mu         sync.Mutex
	arrived    []byte
	hasArrived chan struct{}
	// reading has the records that Receive has taken, of which it has returned readOffset bytes.
	reading    []byte
	readOffset int
}

func newSessionConn(port subprotocol.Port, opened *subprotocol.Link, id uint32, onLocalClose func(time.Time, error)) *sessionConn {
	c := &sessionConn{port: port, link: opened, id: id, onLocalClose: onLocalClose, hasArrived: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// handleMessage queues a copy of message for Receive. The caller holds the port's lock.
func (c *sessionConn) handleMessage(now time.Time, message subprotocol.Message) {
	c.mu.Lock()
	isOverflow := len(c.arrived) >= maxUnreadBytes
	if !isOverflow && (message.Channel.IsReliable() || len(c.arrived) < maxUnreadDatagrams) {
		c.arrived = binary.BigEndian.AppendUint16(c.arrived, uint16(mapChannel(message.Channel)))
		c.arrived = append(binary.BigEndian.AppendUint32(c.arrived, uint32(len(message.Data))), message.Data...)
		addToken(c.hasArrived)
	}
	c.mu.Unlock()
	if isOverflow {
		c.closeLocally(now, errUnreadOverflow)
	}
}

// wakeSenders resumes the calls of Send that wait. The caller holds the port's lock.
func (c *sessionConn) wakeSenders() {
	if c.writable != nil {
		close(c.writable)
		c.writable = nil
	}
}

// closeLocally ends the connection with err and tells the other side, unless it has ended. The caller holds the port's lock.
func (c *sessionConn) closeLocally(now time.Time, err error) {
	if c.ctx.Err() == nil {
		c.cancel(err)
		sendCarrierMessage(now, c.link, carrierMessage{typeConnClose, c.id, []byte(err.Error())})
		c.onLocalClose(now, err)
	}
}

func (c *sessionConn) Receive(ctx context.Context) (link.Message, error) {
	for c.readOffset == len(c.reading) {
		select {
		case <-c.hasArrived:
		case <-ctx.Done():
			return link.Message{}, context.Cause(ctx)
		}
		c.mu.Lock()
		c.reading, c.arrived, c.readOffset = c.arrived, c.reading[:0], 0
		c.mu.Unlock()
	}
	record := c.reading[c.readOffset:]
	size := int(binary.BigEndian.Uint32(record[2:]))
	c.readOffset += recordHeaderSize + size
	return link.Message{Channel: wire.Channel(binary.BigEndian.Uint16(record)), Data: record[recordHeaderSize:][:size]}, nil
}

func (c *sessionConn) Send(ctx context.Context, data []byte, channel wire.Channel) error {
	for {
		writable, err := c.queueMessage(data, channel)
		if writable == nil {
			return err
		}
		select {
		case <-writable:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *sessionConn) TrySend(data []byte, channel wire.Channel) error {
	_, err := c.queueMessage(data, channel)
	return err
}

// queueMessage sends data on channel. If channel is full, writable is closed when it may have room.
func (c *sessionConn) queueMessage(data []byte, channel wire.Channel) (writable <-chan struct{}, err error) {
	now := c.port.Lock()
	defer c.port.Unlock(true)
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	err = c.link.Send(now, subprotocol.Message{Route: wire.RouteTunnel, Channel: mapChannel(channel), Operand: uint64(c.id), Data: data})
	if !errors.Is(err, link.ErrFull) {
		return nil, err
	}
	if c.writable == nil {
		c.writable = make(chan struct{})
	}
	return c.writable, err
}

func (c *sessionConn) Batch(queue func()) { c.port.Batch(queue) }

func (*sessionConn) MaxDatagramSize() int { return replication.MaxUnreliable }

func (c *sessionConn) EnableBurstQueue() { c.useMemberConn((*endpoint.Conn).EnableBurstQueue) }

func (c *sessionConn) QueuedBytes() (size int) {
	c.useMemberConn(func(conn *endpoint.Conn) { size = conn.LinkStats().Queued })
	return size
}

// useMemberConn calls use, with the port's lock held, if the session has a connection to the other side.
func (c *sessionConn) useMemberConn(use func(*endpoint.Conn)) {
	c.port.Lock()
	defer c.port.Unlock(false)
	if conn, ok := c.port.Member().Conn(c.link.Peer()).(endpoint.MemberConn); ok {
		use(conn.Conn())
	}
}

func (c *sessionConn) CloseWithReason(reason string) {
	now := c.port.Lock()
	defer c.port.Unlock(true)
	c.closeLocally(now, newClosedError(reason))
}
