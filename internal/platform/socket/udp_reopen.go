package socket

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// reopenInterval is the least time between two attempts to open one socket again.
const reopenInterval = 250 * time.Millisecond

// isDefunct reports whether err means that the system has invalidated a UDP socket for good, as iOS does
// to those of a suspended application.
func isDefunct(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.EPIPE)
}

// ListenUDPWithReopen opens a socket at local on network. If the socket fails, its reader opens another on
// the same port, which keeps the NAT's mappings valid. A read therefore ends only when the Conn or network is closed.
func ListenUDPWithReopen(network Network, local netip.AddrPort) (Conn, error) {
	conn, err := network.ListenUDP(local)
	if err != nil {
		return nil, err
	}
	c := &reopeningConn{network: network, local: conn.LocalAddr(), closed: make(chan struct{})}
	c.current.Store(&conn)
	return c, nil
}

type reopeningConn struct {
	network Network
	local   netip.AddrPort
	current atomic.Pointer[Conn]
	// nextReopenAt belongs to the reader.
	nextReopenAt time.Time

	closed    chan struct{}
	closeOnce sync.Once
}

func (c *reopeningConn) currentConn() Conn { return *c.current.Load() }

func (c *reopeningConn) Read(batch []Packet) (int, error) {
	for {
		count, err := c.currentConn().Read(batch)
		if err == nil {
			return count, nil
		}
		if !c.reopenSocket() {
			return 0, net.ErrClosed
		}
	}
}

// readEach implements [ReadEach].
func (c *reopeningConn) readEach(batch []Packet, handle func([]Packet)) error {
	for {
		_ = ReadEach(c.currentConn(), batch, handle) // every error means that the socket has ended
		if !c.reopenSocket() {
			return net.ErrClosed
		}
	}
}

// reopenSocket replaces the current socket, and retries until that succeeds. It returns false if c or its
// network is closed first.
func (c *reopeningConn) reopenSocket() bool {
	c.currentConn().Close()
	for !c.isClosed() {
		select {
		case <-c.closed:
			return false
		case <-time.After(time.Until(c.nextReopenAt)):
		}
		c.nextReopenAt = time.Now().Add(reopenInterval)
		conn, err := c.network.ListenUDP(c.local)
		if errors.Is(err, net.ErrClosed) {
			return false
		}
		if err != nil {
			continue
		}
		c.current.Store(&conn)
		if !c.isClosed() {
			return true
		}
		conn.Close() // Close may have seen only the previous socket
	}
	return false
}

func (c *reopeningConn) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func (c *reopeningConn) Write(batch []Packet) error {
	conn := c.currentConn()
	err := conn.Write(batch)
	if err != nil && isDefunct(err) {
		go conn.Close() // ends the read; Close may wait for a handler that is calling Write
	}
	return err
}

func (c *reopeningConn) LocalAddr() netip.AddrPort { return c.local }

func (c *reopeningConn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return c.currentConn().Close()
}
