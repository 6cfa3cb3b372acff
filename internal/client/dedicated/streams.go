package dedicated

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	maxStreams = 4096
	// streamIdleTimeout is several times the longest gap between the packets of a client that uses a stream.
	streamIdleTimeout = 10 * time.Second
	streamBatchSize   = 4
)

// acceptStreams serves tcpListener until the endpoint stops. It runs without the lock.
func (a *serverPort) acceptStreams(tcpListener net.Listener) {
	ctx, log := a.endpoint.Context(), a.endpoint.Config().Log
	defer tcpListener.Close()
	defer context.AfterFunc(ctx, func() { tcpListener.Close() })()
	socket.AcceptLoop(ctx, tcpListener, a.admitStream, func(err error) { log.Warn("cannot accept a stream", "error", err) })
}

// admitStream starts to serve conn, or closes it at a limit. It takes the lock itself.
func (a *serverPort) admitStream(conn net.Conn) {
	remote, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	a.endpoint.Lock()
	defer a.endpoint.Unlock()
	perIP := a.streamsPerIP
	if a.streamCount == maxStreams || !perIP.Acquire(remote.Addr()) {
		conn.Close()
		return
	}
	a.streamCount++
	a.endpoint.Go(func() {
		a.serveStream(socket.NewStream(conn))
		perIP.Release(remote.Addr())
		a.endpoint.Do(func(time.Time) { a.streamCount-- })
	})
}

// serveStream reads stream for as long as an established link uses it. It runs without the lock.
func (a *serverPort) serveStream(stream socket.Conn) {
	idleTimer := time.AfterFunc(streamIdleTimeout, func() { stream.Close() })
	defer idleTimer.Stop()
	a.endpoint.ReadPackets(stream, streamBatchSize, func(now time.Time, packet *socket.Packet) error {
		header, err := wire.ParseHeader(packet.Data)
		if err != nil {
			return err
		}
		err = a.receiveOnStream(now, acceptor.FiveTuple{Conn: stream, Remote: packet.Remote, IsStream: true}, header, packet.Data)
		if err == nil && header.Type != wire.TypeHello && header.Type != wire.TypeHelloWithCookie {
			idleTimer.Reset(streamIdleTimeout)
		}
		return err
	})
}

// receiveOnStream passes packet to the acceptor or one of its connections, and never to the endpoint's others.
func (a *serverPort) receiveOnStream(now time.Time, from acceptor.FiveTuple, header wire.Header, packet []byte) error {
	conn := a.endpoint.FindConn(header.Link)
	if conn == nil {
		return a.Receive(now, from, header, packet)
	}
	if server, ok := conn.Transport().(*serverConn); ok {
		return server.Receive(now, from, packet)
	}
	return endpoint.ErrStray
}
