package rendezvous

import (
	"context"
	"net"
	"sync"

	"golang.org/x/sync/semaphore"
)

// A limitedListener applies the connection limits of the HTTP list. It closes a new connection if its
// address is at the limit or the server is under memory pressure, and accepts none while it has maxHTTPConns.
type limitedListener struct {
	net.Listener
	server *listServer
	slots  *semaphore.Weighted
	closed context.Context
	cancel context.CancelFunc
}

func newLimitedListener(listener net.Listener, server *listServer) *limitedListener {
	l := &limitedListener{Listener: listener, server: server, slots: semaphore.NewWeighted(maxHTTPConns)}
	l.closed, l.cancel = context.WithCancel(context.Background())
	return l
}

// Accept returns a *countedConn.
func (l *limitedListener) Accept() (net.Conn, error) {
	if l.slots.Acquire(l.closed, 1) != nil {
		return nil, net.ErrClosed
	}
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			l.slots.Release(1)
			return nil, err
		}
		addr := parseRemoteAddr(conn.RemoteAddr().String())
		underPressure := l.server.underMemoryPressure != nil && l.server.underMemoryPressure()
		if !underPressure && l.server.conns.Acquire(addr) {
			return &countedConn{&meteredConn{Conn: conn, meter: l.server.meter, payer: addr}, sync.OnceFunc(func() {
				l.server.conns.Release(addr)
				l.slots.Release(1)
			})}, nil
		}
		conn.Close()
	}
}

func (l *limitedListener) Close() error {
	l.cancel()
	return l.Listener.Close()
}

// A countedConn counts against the limits of a [limitedListener] until it is closed or detached.
type countedConn struct {
	*meteredConn
	release func()
}

// detachFromList ends the connection's part in the limits and the quota of the list.
func (c *countedConn) detachFromList() {
	c.isStream.Store(true)
	c.release()
}

func (c *countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
