package daemon

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// A connEvictor bounds an HTTP server's connections to maxAdminConns by closing
// the least recently used. Refusing new ones would let idle clients block /healthz.
type connEvictor struct {
	mu sync.Mutex
	// conns is in the order of each connection's last state change.
	conns []net.Conn
}

// trackState is an [http.Server.ConnState] callback.
func (e *connEvictor) trackState(conn net.Conn, state http.ConnState) {
	evicted := e.updateOrder(conn, state)
	if evicted != nil {
		evicted.Close()
	}
}

// updateOrder records that conn has entered state, and returns the connection to close, or nil.
func (e *connEvictor) updateOrder(conn net.Conn, state http.ConnState) (evicted net.Conn) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.conns = slices.DeleteFunc(e.conns, func(other net.Conn) bool { return other == conn })
	if state != http.StateClosed && state != http.StateHijacked {
		e.conns = append(e.conns, conn)
	}
	if len(e.conns) > maxAdminConns {
		evicted = e.conns[0]
		e.conns = slices.Delete(e.conns, 0, 1)
	}
	return evicted
}
