package natsim

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	streamBuffer = 256 << 10
	// retransmitTimeout and stallTimeout approximate Linux's values.
	retransmitTimeout = 200 * time.Millisecond
	stallTimeout      = 15 * time.Minute
)

// A stream is one end of a TCP connection.
type stream struct {
	host          *Host
	peer          *stream
	path          *streamPath
	local, remote netip.AddrPort

	changed                     sync.Cond
	readDeadline, writeDeadline deadline
	writing                     bool // a Write is in progress, and others must wait for it
	closed                      bool
	failure                     error

	// The data that this end has written and the peer has not read.
	unread     bytes.Buffer
	arrived    int       // the number of unread bytes that have reached the peer
	inFlight   []segment // the remaining bytes
	delivery   event     // the delivery of inFlight[0]
	notBefore  instant   // the earliest arrival time of any segment
	busyUntil  instant   // when the last segment will have left, at the path's bandwidth
	finArrived bool      // the peer knows that this end has closed
}

// A segment is the data of one write. An empty segment is the FIN.
type segment struct {
	size int
	due  instant
}

func newStreams(path *streamPath, local, remote netip.AddrPort) (client, server *stream) {
	client = path.client.newStream(path, local, remote)
	server = path.server.newStream(path, remote, path.translatedSource)
	client.peer, server.peer = server, client
	// The server can send only after the handshake's last packet has reached it.
	server.notBefore = path.server.net.now() + 2*path.oneWayDelay()
	return client, server
}

func (h *Host) newStream(path *streamPath, local, remote netip.AddrPort) *stream {
	s := &stream{host: h, path: path, local: local, remote: remote}
	s.changed.L, s.delivery.run = &h.net.mu, s.deliverSegments
	h.streams[s] = struct{}{}
	return s
}

func (s *stream) Read(b []byte) (int, error) {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	for sender := s.peer; ; s.changed.Wait() {
		if err := s.checkUsable(&s.readDeadline); err != nil {
			return 0, s.opError("read", err)
		}
		if sender.arrived > 0 || len(b) == 0 {
			n := copy(b, sender.unread.Next(min(len(b), sender.arrived)))
			sender.arrived -= n
			sender.changed.Broadcast()
			return n, nil
		}
		if sender.finArrived {
			return 0, io.EOF
		}
	}
}

func (s *stream) Write(b []byte) (written int, err error) {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	for s.writing {
		s.changed.Wait()
	}
	s.writing = true
	defer s.changed.Broadcast()
	defer func() { s.writing = false }()
	for ; ; s.changed.Wait() {
		if err := s.checkUsable(&s.writeDeadline); err != nil {
			return written, s.opError("write", err)
		}
		if s.peer.finArrived {
			return written, s.opError("write", syscall.EPIPE)
		}
		if n := min(len(b)-written, streamBuffer-s.unread.Len()); n > 0 {
			s.unread.Write(b[written : written+n])
			s.sendSegment(n)
			written += n
		}
		if written == len(b) {
			return written, nil
		}
	}
}

func (s *stream) sendSegment(size int) {
	n := s.host.net
	s.busyUntil = max(s.busyUntil, n.now()) + s.path.transmissionTime(s.host, size)
	due := max(s.busyUntil+s.path.oneWayDelay(), s.notBefore)
	for limit := due + stallTimeout; due < limit && s.path.drawLoss(s.host); {
		due += retransmitTimeout + 2*s.path.oneWayDelay()
	}
	s.inFlight = append(s.inFlight, segment{size, due})
	if len(s.inFlight) == 1 {
		n.scheduleEvent(&s.delivery, due)
	}
}

// deliverSegments delivers the segments that are due, in order. If the peer is unreachable, it
// schedules a retransmission.
func (s *stream) deliverSegments() {
	now := s.delivery.at
	switch {
	case s.failure != nil:
		return
	case now-s.inFlight[0].due >= stallTimeout:
		s.failWith(syscall.ETIMEDOUT)
		return
	case s.path.isPartitioned() || s.peer.failure != nil:
		s.host.net.scheduleEvent(&s.delivery, now+retransmitTimeout+2*s.path.oneWayDelay())
		return
	}
	delivered := 0
	for ; delivered < len(s.inFlight) && s.inFlight[delivered].due <= now; delivered++ {
		s.arrived += s.inFlight[delivered].size
		s.finArrived = s.inFlight[delivered].size == 0
	}
	s.peer.changed.Broadcast()
	s.inFlight = s.inFlight[:copy(s.inFlight, s.inFlight[delivered:])]
	if len(s.inFlight) > 0 {
		s.host.net.scheduleEvent(&s.delivery, s.inFlight[0].due)
	}
}

func (s *stream) failWith(err error) {
	s.failure = err
	s.changed.Broadcast()
}

// Close closes the stream. Data that was already written is still delivered.
func (s *stream) Close() error {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	if s.closed {
		return s.opError("close", net.ErrClosed)
	}
	s.closeLocked()
	return nil
}

func (s *stream) closeLocked() {
	s.closed = true
	delete(s.host.streams, s)
	s.readDeadline.resetTimer(time.Time{}, s)
	s.writeDeadline.resetTimer(time.Time{}, s)
	s.sendSegment(0)
	s.changed.Broadcast()
}

// checkUsable returns the error, if any, that ends a read or write with deadline d.
func (s *stream) checkUsable(d *deadline) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case !d.at.IsZero() && !time.Now().Before(d.at):
		return os.ErrDeadlineExceeded
	default:
		return s.failure
	}
}

func (s *stream) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: err}
}

func (s *stream) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(s.local) }
func (s *stream) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.remote) }

func (s *stream) SetDeadline(t time.Time) error {
	return s.setDeadlines(t, &s.readDeadline, &s.writeDeadline)
}
func (s *stream) SetReadDeadline(t time.Time) error  { return s.setDeadlines(t, &s.readDeadline) }
func (s *stream) SetWriteDeadline(t time.Time) error { return s.setDeadlines(t, &s.writeDeadline) }

func (s *stream) setDeadlines(t time.Time, deadlines ...*deadline) error {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	if s.closed {
		return s.opError("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		d.resetTimer(t, s)
	}
	return nil
}

// A deadline wakes a stream's blocked calls when it passes.
type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) resetTimer(at time.Time, s *stream) {
	d.at = at
	switch {
	case d.timer == nil && !at.IsZero():
		d.timer = time.AfterFunc(time.Until(at), s.wakeWaiters)
	case !at.IsZero():
		d.timer.Reset(time.Until(at))
	case d.timer != nil:
		d.timer.Stop()
	}
}

func (s *stream) wakeWaiters() {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	s.changed.Broadcast()
}
