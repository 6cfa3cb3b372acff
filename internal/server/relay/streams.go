package relay

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/websocket"
)

const (
	maxStreams = 8192
	// reserveStreams streams are accepted under memory pressure, so that players without UDP can
	// still be told that the server is full.
	reserveStreams = 64
	// A stream without an allocation is closed if its first packet takes longer than
	// firstPacketTimeout, or a later one longer than streamIdleTimeout, which exceeds two signaling
	// heartbeat intervals.
	firstPacketTimeout = 10 * time.Second
	streamIdleTimeout  = 75 * time.Second
	// These approximate the bytes sent for a TLS handshake and for a response.
	streamCost, responseCost = 4 << 10, 160
)

// ServeStreams serves the clients of a TCP or TLS listener until listener or the server is closed,
// and then closes listener. A client may start its stream with a WebSocket handshake. handler may be nil.
func (s *Server) ServeStreams(listener net.Listener, handler PacketHandler) error {
	return s.runUntilClosed(listener, func() error {
		socket.AcceptLoop(s.closing, listener, func(conn net.Conn) { s.admitStream(conn, nil, handler) },
			func(err error) { s.log.Warn("cannot accept a stream", zap.Error(err)) })
		return nil
	})
}

// AdmitWebSocket takes ownership of conn, from which an HTTP server has read the WebSocket handshake
// request, and serves it in the background under the limits of every stream. handler may be nil.
func (s *Server) AdmitWebSocket(conn net.Conn, request *http.Request, handler PacketHandler) {
	if !s.registerLoop() {
		conn.Close()
		return
	}
	defer s.running.Done()
	s.admitStream(conn, request, handler)
}

// admitStream serves conn in the background, or closes it if it exceeds a limit. request is its WebSocket
// handshake, or nil if nothing has been read from it.
func (s *Server) admitStream(conn net.Conn, request *http.Request, handler PacketHandler) {
	remote := parseIP(conn.RemoteAddr())
	slots := s.streamSlots
	if s.table.underMemoryPressure() {
		slots = s.reserveSlots
	}
	if !s.chargeStreamQuota(time.Now(), remote, streamCost) || !s.acquireStream(slots, remote) {
		s.metrics.streamsRefused.Inc()
		conn.Close()
		return
	}
	s.running.Go(func() {
		defer s.releaseStream(slots, remote)
		deadline := time.Now().Add(firstPacketTimeout)
		stream, err := s.openStream(conn, request, deadline)
		if err != nil {
			conn.Close()
			return
		}
		s.serveStream(stream, handler, deadline)
	})
}

// serveStream is readStream until the server closes. It then closes stream, and tells handler.
func (s *Server) serveStream(stream socket.Conn, handler PacketHandler, deadline time.Time) {
	// An error on a client's stream is not a failure of the server.
	_ = s.runUntilClosed(stream, func() error { return s.readStream(stream, handler, deadline) })
	if handler != nil {
		handler.OnStreamClosed(stream)
	}
}

// openStream returns the stream that conn carries, directly or in a WebSocket. request is as for
// admitStream. It fails at deadline, or when the server closes.
func (s *Server) openStream(conn net.Conn, request *http.Request, deadline time.Time) (socket.Conn, error) {
	ctx, cancel := context.WithDeadline(s.closing, deadline)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if request != nil {
		return websocket.Upgrade(conn, request, s.buildChannelOffer)
	}
	return websocket.OpenStream(conn, s.buildChannelOffer)
}

// chargeStreamQuota charges addr at now for cost bytes sent on a stream without credentials, and
// reports whether they may be sent. Once addr's quota is exhausted a low rate is still allowed, so
// that its players are told the cause. UDP responses are not charged, because a spoofed source
// could then spend any address's share.
func (s *Server) chargeStreamQuota(now time.Time, addr netip.Addr, cost int64) bool {
	tracker := s.table.accountant.quota
	if tracker.Charge(now, addr, 0) != nil && !s.overQuotaLimiter.Allow(now, addr) {
		return false
	}
	_ = tracker.Charge(now, addr, cost) // the next call acts on the result
	return true
}

func (s *Server) acquireStream(slots chan<- struct{}, addr netip.Addr) bool {
	if !s.streamsPerIP.Acquire(addr) {
		return false
	}
	select {
	case slots <- struct{}{}:
		s.metrics.streams.Inc()
		return true
	default:
		s.streamsPerIP.Release(addr)
		return false
	}
}

func (s *Server) releaseStream(slots <-chan struct{}, addr netip.Addr) {
	<-slots
	s.streamsPerIP.Release(addr)
	s.metrics.streams.Dec()
}

// readStream serves stream until it ends. It closes stream if no packet arrives before deadline.
func (s *Server) readStream(stream socket.Conn, handler PacketHandler, deadline time.Time) error {
	r := s.newReader(newClientTransport(stream), stream, handler, s.control)
	defer s.table.closeTransport(r.transport)
	r.idleTimer = time.AfterFunc(time.Hour, func() {
		if s.table.hasAllocations(r.transport) {
			r.idleTimer.Reset(streamIdleTimeout)
		} else {
			stream.Close()
		}
	})
	r.idleTimer.Reset(time.Until(deadline)) // The callback reads r.idleTimer, so the real timeout is set after the assignment.
	defer r.idleTimer.Stop()
	return r.runReadLoop(streamBatchSize)
}
