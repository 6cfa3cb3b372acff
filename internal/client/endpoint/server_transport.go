package endpoint

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxServerAddrs bounds how many addresses of one name are tried.
	maxServerAddrs = 8
	// connectTimeout bounds one lookup or dial.
	connectTimeout  = 10 * time.Second
	maxDialInterval = 15 * time.Second
)

// A ServerClient is a state machine that chooses among the addresses and the stream of a [ServerTransport].
type ServerClient interface {
	// SetAddrs passes the UDP addresses that the name resolves to.
	SetAddrs(now time.Time, addrs []netip.AddrPort)
	// SetStream reports that the stream has opened or ended.
	SetStream(now time.Time, isOpen bool)
}

// A ServerTransport reaches a rendezvous server, relay or dedicated server by name:
// by its UDP addresses, or by a TCP or TLS stream when those do not work. It does
// the blocking lookups and dials that the state machines cannot.
type ServerTransport struct {
	endpoint      *Endpoint
	host          string
	port, tlsPort uint16
	client        ServerClient // may be nil
	receive       func(now time.Time, packet []byte) error
	// helloSender, if not nil, is client, whose Hello is sent in each dial. The network must be a [socket.StreamNetwork].
	helloSender *signaling.Client

	addrs       []netip.AddrPort
	isResolving bool
	stream      socket.Conn
	// cancelStream stops dialling and closes the stream. It is nil while no stream is needed.
	cancelStream context.CancelFunc
	generation   int
	// A middlebox may accept plain TCP and then forward nothing. So a generation
	// whose stream received nothing is followed by one with isTLSOnly.
	hasReceived, isTLSOnly bool

	lookupErr, dialErr error
}

// NewServerTransport starts to resolve host. A zero tlsPort disables TLS. client, if
// not nil, is told of addresses and streams. receive handles the stream's packets.
func (e *Endpoint) NewServerTransport(host string, port, tlsPort uint16, client ServerClient, receive func(now time.Time, packet []byte) error) *ServerTransport {
	t := &ServerTransport{endpoint: e, host: host, port: port, tlsPort: tlsPort, client: client, receive: receive}
	t.startLookup()
	return t
}

// Host returns the server's name.
func (t *ServerTransport) Host() string { return t.host }

// Addrs returns the UDP addresses from the last successful lookup.
func (t *ServerTransport) Addrs() []netip.AddrPort { return t.addrs }

// IsResolving reports whether a lookup is in progress.
func (t *ServerTransport) IsResolving() bool { return t.isResolving }

// Send queues a copy of packet to via, which is a UDP address or signaling.Stream.
func (t *ServerTransport) Send(via netip.AddrPort, packet []byte) { t.SendWithPrefix(via, nil, packet) }

// SendWithPrefix is Send for a packet made of prefix and payload.
func (t *ServerTransport) SendWithPrefix(via netip.AddrPort, prefix, payload []byte) {
	conn := t.endpoint.sockets.main
	if via == signaling.Stream {
		conn = t.stream
	}
	if conn != nil {
		t.endpoint.sockets.batchWriter.Add(conn, via, prefix, payload)
	}
}

// Keep opens or closes the stream. A new generation means that the current
// addresses and stream no longer work, so it resolves and dials again.
func (t *ServerTransport) Keep(now time.Time, useStream bool, generation int) {
	isStale := generation != t.generation
	t.generation = generation
	if isStale {
		t.isTLSOnly = t.tlsPort != 0 && t.cancelStream != nil && !t.hasReceived && !t.isTLSOnly
		t.hasReceived = false
		t.startLookup()
	}
	if t.cancelStream != nil && (!useStream || isStale) {
		t.endpoint.sockets.batchWriter.Flush()
		t.cancelStream()
		t.cancelStream, t.isTLSOnly = nil, t.isTLSOnly && useStream
		t.setStream(now, nil)
	}
	if useStream && t.cancelStream == nil {
		ctx, cancel := context.WithCancel(t.endpoint.ctx)
		t.cancelStream = cancel
		tryPlainTCP := !t.isTLSOnly
		t.endpoint.Go(func() { t.maintainStream(ctx, tryPlainTCP) })
	}
}

// CloseStream sends what is queued, and then closes the stream or stops dialling.
func (t *ServerTransport) CloseStream(now time.Time) { t.Keep(now, false, t.generation) }

// UnreachableError returns the error for a server that has not responded. inputName
// names what the player gave, such as "URL".
func (t *ServerTransport) UnreachableError(inputName string) error {
	hint := ""
	if cause := cmp.Or(t.lookupErr, t.dialErr); cause != nil {
		hint = fmt.Sprintf(" (%v)", cause)
	}
	protocol, port := "UDP", t.port
	if _, isStreamFirst := t.endpoint.config.Network.(socket.StreamNetwork); isStreamFirst {
		protocol, port = "TCP", cmp.Or(t.tlsPort, t.port)
	}
	return fmt.Errorf("%w at %s%s; check the %s and your network, and that the server is running with %s port %d open",
		ErrServerUnreachable, wire.ServerURL{Host: t.host, Port: t.port}.Address(), hint, inputName, protocol, port)
}

func (t *ServerTransport) startLookup() {
	if t.isResolving {
		return
	}
	t.isResolving = true
	t.endpoint.Go(func() {
		ctx, cancel := context.WithTimeout(t.endpoint.ctx, connectTimeout)
		defer cancel()
		addrs, err := t.endpoint.config.Network.Lookup(ctx, t.host)
		t.endpoint.Do(func(now time.Time) { t.finishLookup(now, addrs, err) })
	})
}

func (t *ServerTransport) finishLookup(now time.Time, addrs []netip.Addr, err error) {
	t.isResolving, t.lookupErr = false, err
	if err != nil {
		return // the previous addresses may still work
	}
	t.addrs = nil
	for _, addr := range addrs[:min(len(addrs), maxServerAddrs)] {
		t.addrs = append(t.addrs, netip.AddrPortFrom(addr, t.port))
	}
	if t.client != nil {
		t.client.SetAddrs(now, t.addrs)
	}
}

func (t *ServerTransport) setStream(now time.Time, stream socket.Conn) {
	t.stream = stream
	if t.client != nil {
		t.client.SetStream(now, stream != nil)
	}
}

// maintainStream dials and reads repeatedly, with backoff, until ctx ends. It runs without the lock.
func (t *ServerTransport) maintainStream(ctx context.Context, tryPlainTCP bool) {
	reportStream := func(report func(now time.Time)) {
		t.endpoint.Do(func(now time.Time) {
			if ctx.Err() == nil {
				report(now)
			}
		})
	}
	failingSince := time.Now()
	for {
		hello, dialStart := t.readEarlyHello(), time.Now()
		stream, err := t.dialStream(ctx, tryPlainTCP, hello)
		reportStream(func(now time.Time) {
			t.dialErr = err
			t.setStream(now, stream)
			if hello != nil {
				t.helloSender.RecordEarlyHello(now, hello, now.Sub(dialStart))
			}
		})
		if err == nil {
			openedAt := time.Now()
			stop := context.AfterFunc(ctx, func() { stream.Close() })
			t.endpoint.ReadPackets(stream, mainBatchSize, t.receiveOnStream)
			stop()
			reportStream(func(now time.Time) { t.setStream(now, nil) })
			if time.Since(openedAt) > time.Second {
				failingSince = time.Now()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(timer.NextRetryTime(time.Now(), failingSince, 4, maxDialInterval))):
		}
	}
}

// readEarlyHello returns the packet to send in a dial, or nil. It takes the lock itself.
func (t *ServerTransport) readEarlyHello() []byte {
	t.endpoint.Lock()
	defer t.endpoint.Unlock()
	if t.helloSender == nil {
		return nil
	}
	return t.helloSender.EarlyHello()
}

func (t *ServerTransport) receiveOnStream(now time.Time, packet *socket.Packet) error {
	err := t.receive(now, packet.Data)
	t.hasReceived = t.hasReceived || err == nil
	return err
}

// dialStream races plain TCP, if tryPlainTCP is set, against TLS, if there is a TLS port. Each dial
// sends hello, unless that is nil. It runs without the lock.
func (t *ServerTransport) dialStream(ctx context.Context, tryPlainTCP bool, hello []byte) (stream socket.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	type dialResult struct {
		stream socket.Conn
		err    error
	}
	results, dialCount := make(chan dialResult), 0
	startDial := func(port uint16, useTLS bool) {
		dialCount++
		go func() {
			stream, err := t.dialPort(ctx, port, useTLS, hello)
			results <- dialResult{stream, err}
		}()
	}
	if tryPlainTCP {
		startDial(t.port, false)
	}
	if t.tlsPort != 0 {
		startDial(t.tlsPort, true)
	}
	for range dialCount {
		switch result := <-results; {
		case stream == nil && result.err == nil:
			stream, err = result.stream, nil
			cancel()
		case stream == nil:
			err = result.err
		case result.err == nil:
			result.stream.Close()
		}
	}
	return stream, err
}

func (t *ServerTransport) dialPort(ctx context.Context, port uint16, useTLS bool, hello []byte) (socket.Conn, error) {
	address := net.JoinHostPort(t.host, strconv.Itoa(int(port)))
	if hello == nil {
		return t.endpoint.dialer.Dial(ctx, address, useTLS)
	}
	return t.endpoint.config.Network.(socket.StreamNetwork).DialStream(ctx, address, useTLS, hello)
}
