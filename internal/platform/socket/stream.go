package socket

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// readBuffer is the only buffer that an idle stream holds. A frame may be longer.
	readBuffer = 4 << 10
	// closeTimeout is how long queued packets may take to leave after Close.
	closeTimeout = 250 * time.Millisecond
)

// A stream carries packets as frames. Write fills a queue, which a goroutine
// drains; that goroutine exists only while there is something to send.
type stream struct {
	conn          net.Conn
	transport     net.Conn // conn without its TLS
	local, remote netip.AddrPort

	reader  *bufio.Reader
	readErr error

	waitWritable func() // returns once the kernel has sent what it was given
	drainFunc    func() // drainQueue, bound once so that starting it allocates nothing
	chunk        []byte // what drainQueue is writing

	mu         sync.Mutex
	queue      sendQueue
	draining   bool
	ended      error       // the error that Write returns from now on
	closeTimer *time.Timer // set by Close
}

// NewStream returns a Conn that carries packets over conn, a TCP or TLS
// connection, and takes ownership of conn. Packets read come from conn's
// remote address; Write uses only the Data of a packet.
//
// For a game a late packet is worse than a lost one, so a packet that has waited
// 150 ms behind a stalled stream is dropped, unless it is a STUN request or
// response. Close returns at once and gives the queue 250 ms to drain.
//
// A wrapper around a TCP connection should reveal it as [crypto/tls.Conn] does,
// with a NetConn method, or the kernel's own queue cannot be kept short.
func NewStream(conn net.Conn) Conn { return NewStreamWithPrefix(conn, nil) }

// NewStreamWithPrefix is [NewStream] for a conn from which the caller has already read the bytes prefix.
func NewStreamWithPrefix(conn net.Conn, prefix []byte) Conn {
	s := &stream{
		conn:         conn,
		transport:    unwrapConn(conn),
		local:        addrPortOf(conn.LocalAddr()),
		remote:       addrPortOf(conn.RemoteAddr()),
		reader:       bufio.NewReaderSize(io.MultiReader(bytes.NewReader(prefix), conn), readBuffer),
		waitWritable: func() {},
	}
	s.drainFunc = s.drainQueue
	if tcp, ok := s.transport.(*net.TCPConn); ok {
		_ = tcp.SetNoDelay(true) // if conn is broken, Read reports it
		s.waitWritable = limitUnsent(tcp)
	}
	return s
}

func unwrapConn(conn net.Conn) net.Conn {
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = wrapper.NetConn()
	}
}

func (s *stream) Read(batch []Packet) (int, error) {
	n := 0
	for s.readErr == nil && n < len(batch) && (n == 0 || s.frameBuffered()) {
		s.readErr = s.readFrame(&batch[n])
		if s.readErr == nil {
			n++
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closeTimer != nil {
		return 0, net.ErrClosed
	}
	if s.readErr != nil {
		return 0, cmp.Or(s.ended, s.readErr)
	}
	return n, nil
}

// frameBuffered reports whether readFrame would succeed without waiting.
func (s *stream) frameBuffered() bool {
	buffered, _ := s.reader.Peek(s.reader.Buffered())
	frame, _ := wire.ParseStreamFrame(buffered)
	return frame.Packet > 0 && frame.Size() <= len(buffered)
}

func (s *stream) readFrame(packet *Packet) error {
	var frame wire.StreamFrame
	for need := 1; frame.Packet == 0; need++ {
		start, err := s.reader.Peek(max(need, s.reader.Buffered()))
		if err != nil {
			return err
		}
		frame, err = wire.ParseStreamFrame(start)
		if err != nil {
			return err
		}
	}
	data := packet.Data[:min(frame.Packet, cap(packet.Data))]
	*packet = Packet{Data: data, Remote: s.remote, Local: s.local.Addr()}
	if _, err := s.reader.Discard(frame.Prefix); err != nil {
		return err
	}
	if _, err := io.ReadFull(s.reader, data); err != nil {
		return err
	}
	_, err := s.reader.Discard(frame.Packet - len(data) + frame.Padding)
	return err
}

func (s *stream) Write(batch []Packet) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil {
		return s.ended
	}
	now := time.Now()
	var first error
	for i := range batch {
		first = cmp.Or(first, s.queue.pushPacket(now, batch[i].Data))
	}
	s.startDrain()
	return first
}

func (s *stream) startDrain() {
	if !s.draining {
		s.draining = true
		go s.drainFunc()
	}
}

// drainQueue writes until the queue is empty, and closes conn if the stream has ended. It dequeues packets
// only when the kernel can send them, so that they wait in the queue, where they can still be dropped.
func (s *stream) drainQueue() {
	for {
		s.waitWritable()
		s.mu.Lock()
		s.chunk = s.queue.popChunk(time.Now(), s.chunk[:0])
		s.mu.Unlock()

		err := s.writeFrames(s.chunk)

		s.mu.Lock()
		s.ended = cmp.Or(s.ended, err)
		more, ended, closeTimer := err == nil && !s.queue.isEmpty(), s.ended != nil, s.closeTimer
		s.draining = more
		s.mu.Unlock()
		if more {
			continue
		}
		if ended {
			s.conn.Close()
		}
		if closeTimer != nil {
			closeTimer.Stop()
		}
		return
	}
}

// tlsConn matches a [crypto/tls.Conn] without importing that package, which a browser's build must not link.
type tlsConn interface{ HandshakeContext(context.Context) error }

// writeFrames writes whole frames. Inside TLS each gets its own record, because coturn's client reads only
// one frame from a record.
func (s *stream) writeFrames(frames []byte) error {
	_, secured := s.conn.(tlsConn)
	for len(frames) > 0 {
		size := len(frames)
		if secured {
			frame, _ := wire.ParseStreamFrame(frames) // the queue made it
			size = frame.Size()
		}
		if _, err := s.conn.Write(frames[:size]); err != nil {
			return err
		}
		frames = frames[size:]
	}
	return nil
}

func (s *stream) LocalAddr() netip.AddrPort { return s.local }

func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closeTimer != nil {
		return net.ErrClosed
	}
	s.ended = net.ErrClosed
	s.closeTimer = time.AfterFunc(closeTimeout, func() { s.transport.Close() })
	_ = s.conn.SetReadDeadline(time.Unix(1, 0)) // fails only if Read has ended anyway
	s.startDrain()
	return nil
}
