package rendezvous

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

const (
	// maxPendingConns limits the connections whose ClientHello has not been read.
	maxPendingConns = 2048
	// maxClientHelloSize is one full TLS record. A browser's ClientHello is about 2 KiB.
	maxClientHelloSize = 16 << 10
)

// An alpnMux routes the connections of one TLS port to the players' streams or to the session list,
// by the ALPN protocols in each ClientHello. It does not perform the handshake, so each consumer
// applies its own limits before that cost.
type alpnMux struct {
	streams, http muxListener

	listener net.Listener
	log      *zap.Logger
	perIP    *ratelimit.ConcurrencyLimit
	slots    chan struct{}
	closed   context.Context
	cancel   context.CancelFunc
	routers  sync.WaitGroup
}

// newALPNMux takes ownership of listener. Closing either [muxListener] closes both.
func newALPNMux(listener net.Listener, config Config) *alpnMux {
	s := &alpnMux{
		listener: listener, log: config.Log,
		perIP: ratelimit.NewConcurrencyLimit(min(config.MaxPerIP, maxHTTPConnsPerIP)), slots: make(chan struct{}, maxPendingConns),
	}
	s.closed, s.cancel = context.WithCancel(context.Background())
	s.streams, s.http = muxListener{s, make(chan net.Conn)}, muxListener{s, make(chan net.Conn)}
	return s
}

func (s *alpnMux) acceptConns() error {
	socket.AcceptLoop(s.closed, s.listener, s.handleConn, func(err error) { s.log.Warn("cannot accept a TLS connection", zap.Error(err)) })
	s.routers.Wait()
	return nil
}

func (s *alpnMux) handleConn(conn net.Conn) {
	addr := parseRemoteAddr(conn.RemoteAddr().String())
	if !s.perIP.Acquire(addr) {
		conn.Close()
		return
	}
	select {
	case s.slots <- struct{}{}:
		s.routers.Go(func() {
			s.routeConn(conn)
			s.perIP.Release(addr)
			<-s.slots
		})
	default:
		s.perIP.Release(addr)
		conn.Close()
	}
}

var errHelloRead = errors.New("the hello has been read")

// routeConn reads the ClientHello of conn, and passes conn to the matching listener, which reads it
// again.
func (s *alpnMux) routeConn(conn net.Conn) {
	ctx, cancel := context.WithTimeout(s.closed, httpTimeout)
	defer cancel()
	to, recorder := s.http, &recordingConn{Conn: conn}
	err := tls.Server(recorder, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, socket.ALPN) {
			to = s.streams
		}
		return nil, errHelloRead
	}}).HandshakeContext(ctx)
	if errors.Is(err, errHelloRead) {
		select {
		case to.conns <- &replayConn{conn, recorder.record.Bytes()}:
			return
		case <-ctx.Done():
		}
	}
	conn.Close()
}

// A recordingConn records up to maxClientHelloSize bytes that are read, and discards writes.
type recordingConn struct {
	net.Conn
	record bytes.Buffer
}

func (c *recordingConn) Read(p []byte) (int, error) {
	return io.TeeReader(io.LimitReader(c.Conn, int64(maxClientHelloSize-c.record.Len())), &c.record).Read(p)
}

func (*recordingConn) Write(p []byte) (int, error) { return len(p), nil }

// A replayConn returns the recorded bytes before it reads from its connection.
type replayConn struct {
	net.Conn
	record []byte
}

func (c *replayConn) Read(p []byte) (int, error) {
	if len(c.record) == 0 {
		c.record = nil
		return c.Conn.Read(p)
	}
	n := copy(p, c.record)
	c.record = c.record[n:]
	return n, nil
}

// NetConn returns the TCP connection, for [socket.NewStream].
func (c *replayConn) NetConn() net.Conn { return c.Conn }

// A muxListener accepts the connections that an [alpnMux] routes to it.
type muxListener struct {
	mux   *alpnMux
	conns chan net.Conn
}

func (b muxListener) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.mux.closed.Done():
		return nil, net.ErrClosed
	}
}

func (b muxListener) Addr() net.Addr { return b.mux.listener.Addr() }

func (b muxListener) Close() error {
	b.mux.cancel()
	return b.mux.listener.Close()
}
