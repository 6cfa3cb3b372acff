package punchnet

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// maxChunk is the most bytes of a write that go in one message. A message is delivered only when complete,
// so a larger one would delay its first bytes.
const maxChunk = 16 << 10

var errWriteClosed = errors.New("CloseWrite has ended this side of the stream")

// A Conn is a [net.Conn] to one peer. Its bytes are the messages of the channel
// [punch.Reliable], one after another, and an empty message ends them. Messages
// on other channels are dropped.
type Conn struct {
	deadlines
	conn *punch.Conn

	reading channelMutex
	unread  []byte // the rest of the last message, in conn's buffer
	drained bool

	writing  channelMutex
	finished bool
}

// A channelMutex is a lock whose waiters, unlike a mutex's, let a test's fake time pass.
type channelMutex chan struct{}

func (t channelMutex) acquireLock() { t <- struct{}{} }
func (t channelMutex) releaseLock() { <-t }

// Dial joins the host that has code, or a dedicated server by its address. Each
// call makes a connection of its own.
func Dial(ctx context.Context, endpoint *punch.Endpoint, code string) (net.Conn, error) {
	conn, err := endpoint.Dial(ctx, code)
	if err != nil {
		return nil, opError("dial", nil, nil, err)
	}
	return NewConn(conn), nil
}

// NewConn returns a byte stream over conn, and takes ownership of conn.
func NewConn(conn *punch.Conn) *Conn {
	return &Conn{local: Addr(conn.Endpoint().Key()), conn: conn, reading: make(channelMutex, 1), writing: make(channelMutex, 1)}
}

// RemoteAddr returns the peer's [Addr].
func (c *Conn) RemoteAddr() net.Addr { return Addr(c.conn.Peer()) }

// Stats returns the statistics of the underlying connection.
func (c *Conn) Stats() punch.Stats { return c.conn.Stats() }

// Subject is [punch.Conn.Subject].
func (c *Conn) Subject() string { return c.conn.Subject() }

// Read waits for bytes. After the last it returns [io.EOF], unless the peer was
// lost or gave a reason for closing.
func (c *Conn) Read(b []byte) (int, error) {
	c.reading.acquireLock()
	defer c.reading.releaseLock()
	err := c.read.runWithContext(func(ctx context.Context) error {
		if len(b) == 0 {
			return nil
		}
		return c.fillBuffer(ctx)
	})
	if err != nil {
		return 0, opError("read", c.local, c.RemoteAddr(), err)
	}
	if c.drained {
		return 0, io.EOF
	}
	n := copy(b, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// fillBuffer waits until there are unread bytes, the stream has ended or ctx is done.
func (c *Conn) fillBuffer(ctx context.Context) error {
	for len(c.unread) == 0 && !c.drained {
		message, err := c.conn.Receive(ctx)
		switch closed := closedByPeer(err); {
		case closed != nil && closed.Reason == "":
			c.drained = true
		case err != nil:
			return err
		case message.Channel == punch.Reliable:
			c.unread, c.drained = message.Data, len(message.Data) == 0
		}
	}
	return nil
}

// Write queues b, and blocks while the send buffer is full. Concurrent writes are not interleaved.
func (c *Conn) Write(b []byte) (n int, err error) {
	c.writing.acquireLock()
	defer c.writing.releaseLock()
	for chunk := range slices.Chunk(b, maxChunk) {
		if err := c.sendMessage(chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// CloseWrite gives the peer [io.EOF] after what was written, and leaves reading open.
func (c *Conn) CloseWrite() error {
	c.writing.acquireLock()
	defer c.writing.releaseLock()
	if c.finished {
		return nil
	}
	err := c.sendMessage(nil)
	c.finished = err == nil
	return err
}

func (c *Conn) sendMessage(message []byte) error {
	err := errWriteClosed
	if !c.finished {
		err = c.write.runWithContext(func(ctx context.Context) error { return c.conn.Send(ctx, message, punch.Reliable) })
	}
	if err != nil {
		return opError("write", c.local, c.RemoteAddr(), err)
	}
	return nil
}

// Close ends the connection without waiting. What was written is still delivered.
func (c *Conn) Close() error {
	if err := c.closeDeadlines(); err != nil {
		return err
	}
	go func() {
		c.reading.acquireLock()
		c.reading.releaseLock() // no read is copying from conn's buffer, and none will start
		discardMessages(c.conn)
	}()
	return c.conn.Close()
}

// discardMessages reads conn, which is closed, to its end. Otherwise two sides that both closed with full
// queues would each wait for the other to read.
func discardMessages(conn *punch.Conn) {
	for {
		if _, err := conn.Receive(context.Background()); err != nil {
			return
		}
	}
}
