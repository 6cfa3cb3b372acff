package punchnet

import (
	"context"
	"net"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A Listener is a [net.Listener] for the players who join by a code.
type Listener struct {
	endpoint *punch.Endpoint
	listener *punch.Listener
	accept   deadline
}

// Listen hosts on endpoint under a new code.
func Listen(ctx context.Context, endpoint *punch.Endpoint) (*Listener, error) {
	listener, err := endpoint.Host(ctx)
	if err != nil {
		return nil, opError("listen", nil, nil, err)
	}
	return NewListener(endpoint, listener), nil
}

// NewListener takes over one of endpoint's listeners, such as one with a password.
func NewListener(endpoint *punch.Endpoint, listener *punch.Listener) *Listener {
	return &Listener{endpoint: endpoint, listener: listener}
}

// Code returns the code to pass to [Dial].
func (l *Listener) Code() string { return l.listener.Code() }

// Addr returns this endpoint's [Addr].
func (l *Listener) Addr() net.Addr { return Addr(l.endpoint.Key()) }

// Accept waits for the next player, and returns a [*Conn].
func (l *Listener) Accept() (net.Conn, error) {
	var conn *punch.Conn
	err := l.accept.runWithContext(func(ctx context.Context) (err error) {
		conn, err = l.listener.Accept(ctx)
		return err
	})
	if err != nil {
		return nil, opError("accept", nil, l.Addr(), err)
	}
	return NewConn(conn), nil
}

// SetDeadline bounds Accept. The zero time is no bound.
func (l *Listener) SetDeadline(t time.Time) error {
	return opError("set", nil, l.Addr(), l.accept.setTime(t))
}

// Close releases the code. Accepted connections stay open.
func (l *Listener) Close() error {
	if !l.accept.markClosed() {
		return opError("close", nil, l.Addr(), net.ErrClosed)
	}
	return l.listener.Close()
}
