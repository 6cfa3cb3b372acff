package tunnel

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A gameSocket is the host's end of one flow. It has a connected socket for each route of target
// that it has tried, and changes to the next route when the system reports the port unreachable.
type gameSocket struct {
	guest   *guest
	channel uint8
	target  target

	// mu is held during writes, which never wait.
	mu     sync.Mutex
	conns  [2]socket.Conn
	writer datagramWriter
	// current is the index of the route in use, and isConfirmed says that the game has responded on it.
	current     int
	isConfirmed bool
	// lastDatagram is a copy of the latest datagram on an unconfirmed route. It may be resent on
	// retriesLeft more routes.
	lastDatagram []byte
	retriesLeft  int
}

// writeDatagram writes datagram to the game.
func (s *gameSocket) writeDatagram(datagram []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A write fails with the error that the previous datagram caused, if no read has taken that.
	for range 2 {
		if s.writeToCurrentRoute(datagram) {
			break
		}
		s.switchRoute()
	}
	s.retriesLeft = 0
	if !s.isConfirmed && len(s.target) > 1 {
		s.lastDatagram, s.retriesLeft = append(s.lastDatagram[:0], datagram...), len(s.target)-1
	}
}

// switchRoute leaves the current route, which has refused a datagram, and resends that if it can.
func (s *gameSocket) switchRoute() {
	s.current, s.isConfirmed = (s.current+1)%len(s.target), false
	if s.retriesLeft == 0 {
		s.guest.monitor.recordRefusal()
		return
	}
	s.retriesLeft--
	s.writeToCurrentRoute(s.lastDatagram)
}

// writeToCurrentRoute opens the route's socket if necessary, and reports whether it wrote datagram.
func (s *gameSocket) writeToCurrentRoute(datagram []byte) bool {
	if s.conns[s.current] == nil {
		if err := s.openSocket(s.current); err != nil {
			s.guest.closeWithError(fmt.Errorf("open a socket to the game: %w", err), "the host cannot open a socket to its game")
			return false
		}
	}
	return s.writer.writeDatagram(s.conns[s.current], s.target[s.current].address, datagram) == nil
}

// openSocket opens a socket that receives only from the route at index, and starts to forward from it.
func (s *gameSocket) openSocket(index int) error {
	g, route := s.guest, s.target[index]
	udp, err := socket.DialUDPConn(g.ctx, "udp", route.selectSource(g.address), route.address)
	if err != nil {
		return err
	}
	enableRefusalErrors(udp)
	conn, err := wrapGameSocket(udp, func() { s.handleRefusal(index) })
	if err != nil {
		return err
	}
	s.conns[index] = conn
	g.sources.addSource(UDP, conn.LocalAddr())
	context.AfterFunc(g.ctx, func() { conn.Close() })
	g.workers.Go(func() {
		g.forwardDatagrams(conn, func(netip.AddrPort) (uint8, bool) {
			s.confirmRoute(index)
			return s.channel, true
		})
	})
	return nil
}

// handleRefusal handles a read error on the route at index.
func (s *gameSocket) handleRefusal(index int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if index == s.current {
		s.switchRoute()
	}
}

// confirmRoute records a datagram from the game on the route at index.
func (s *gameSocket) confirmRoute(index int) {
	s.mu.Lock()
	wasConfirmed := s.isConfirmed
	s.current, s.isConfirmed, s.retriesLeft = index, true, 0
	s.mu.Unlock()
	s.guest.monitor.recordResponse()
	if !wasConfirmed {
		s.guest.warnIfAddressShared(s.target[index])
	}
}
