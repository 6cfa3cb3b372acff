package websocket

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/time/rate"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// minPingInterval limits the pongs of one WebSocket, which are not charged to the quota.
const minPingInterval = 5 * time.Second

var errTextMessage = errors.New("the client sent a text message; expected binary")

// newPingLimiter returns a function that reports whether a ping gets a pong.
func newPingLimiter() func(context.Context, []byte) bool {
	limiter := rate.NewLimiter(rate.Every(minPingInterval), 2)
	return func(context.Context, []byte) bool { return limiter.Allow() }
}

// A messageConn is the byte stream in a WebSocket's binary messages. Its addresses and deadlines are those
// of the embedded connection. Unlike [websocket.NetConn] it keeps the read limit, and needs no timer.
type messageConn struct {
	net.Conn
	websocket *websocket.Conn
	message   io.Reader // nil between messages
	// buildGreeting is called again for the first message that arrives wire.ChannelOfferInterval after greetedAt.
	buildGreeting GreetingBuilder
	greetedAt     time.Time
}

// sendGreeting sends the greeting as a text message, unless it is empty.
func (c *messageConn) sendGreeting() error {
	greeting, err := c.buildGreeting(c.Conn)
	if err != nil || greeting == "" {
		return err
	}
	return c.websocket.Write(context.Background(), websocket.MessageText, []byte(greeting))
}

// renewGreeting repeats the greeting if that is due. It does not wait, because building one may need a DNS lookup.
func (c *messageConn) renewGreeting() {
	if time.Since(c.greetedAt) >= wire.ChannelOfferInterval {
		c.greetedAt = time.Now()
		go c.sendGreeting() //nolint:errcheck // the reader sees a failed connection
	}
}

func (c *messageConn) Read(buffer []byte) (int, error) {
	for {
		if c.message == nil {
			messageType, message, err := c.websocket.Reader(context.Background())
			if err != nil {
				return 0, err
			}
			if messageType != websocket.MessageBinary {
				return 0, errTextMessage
			}
			c.message = message
			c.renewGreeting()
		}
		count, err := c.message.Read(buffer)
		if err == io.EOF { // a wrapped EOF is the end of the connection, not of the message
			c.message, err = nil, nil
		}
		if count > 0 || err != nil {
			return count, err
		}
	}
}

func (c *messageConn) Write(data []byte) (int, error) {
	if err := c.websocket.Write(context.Background(), websocket.MessageBinary, data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Close closes the connection without the closing handshake, which would wait for the client.
func (c *messageConn) Close() error { return c.websocket.CloseNow() }

// NetConn returns the TCP or TLS connection, for [socket.NewStream].
func (c *messageConn) NetConn() net.Conn { return c.Conn }
