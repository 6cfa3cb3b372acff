package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A probe retransmits for probeTimeout, which outlasts heavy loss, before it concludes that its packet
	// is filtered.
	probeTimeout  = 800 * time.Millisecond
	retryInterval = 80 * time.Millisecond
)

var errClosedByServer = errors.New("the connection was accepted and then closed")

// An outcome is the result of one probe.
type outcome uint8

const (
	untested outcome = iota // not run, or interrupted by totalTimeout
	arrived
	dropped
)

// A socketGroup holds the sockets of one probe. That probe's goroutine owns it.
type socketGroup struct {
	conns    []socket.Conn
	arrivals chan socket.Packet
	// sendErr is the first error from a send.
	sendErr error

	open    context.Context
	end     context.CancelFunc
	readers sync.WaitGroup
}

func newSocketGroup() *socketGroup {
	s := &socketGroup{arrivals: make(chan socket.Packet)}
	s.open, s.end = context.WithCancel(context.Background())
	return s
}

func newStreamGroup(stream socket.Conn) *socketGroup {
	s := newSocketGroup()
	s.addSocket(stream)
	return s
}

func (s *socketGroup) addSocket(conn socket.Conn) {
	s.conns = append(s.conns, conn)
	s.readers.Go(func() {
		defer s.end()
		for batch := socket.NewBatch(1, wire.MaxDatagram); ; {
			if _, err := conn.Read(batch); err != nil {
				return
			}
			select {
			case s.arrivals <- socket.Packet{Data: bytes.Clone(batch[0].Data), Remote: batch[0].Remote}:
			case <-s.open.Done():
				return
			}
		}
	})
}

func (s *socketGroup) close() {
	s.end()
	for _, conn := range s.conns {
		conn.Close()
	}
	s.readers.Wait()
}

func (s *socketGroup) localPort(conn int) uint16 { return s.conns[conn].LocalAddr().Port() }

func (s *socketGroup) sendPacket(conn int, to netip.AddrPort, packet []byte) {
	s.sendErr = cmp.Or(s.sendErr, s.conns[conn].Write([]socket.Packet{{Data: packet, Remote: to}}))
}

// A probe is a pair of callbacks. advance sends the packets that are due and returns its next
// deadline. receive handles a packet and reports whether the probe is complete.
type probe struct {
	advance func(now time.Time) time.Time
	receive func(now time.Time, packet socket.Packet) (done bool)
}

// runProbe runs x until it completes, ctx ends or a socket closes.
func (s *socketGroup) runProbe(ctx context.Context, x probe) error {
	for {
		select {
		case <-time.After(time.Until(x.advance(time.Now()))):
		case packet := <-s.arrivals:
			if x.receive(time.Now(), packet) {
				return nil
			}
		case <-s.open.Done():
			return errClosedByServer
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// runWithTimeout runs x for at most probeTimeout + rtt, and returns its outcome.
func (s *socketGroup) runWithTimeout(ctx context.Context, rtt time.Duration, x probe) outcome {
	probeContext, cancel := context.WithTimeout(ctx, probeTimeout+rtt)
	defer cancel()
	switch err := s.runProbe(probeContext, x); {
	case err == nil:
		return arrived
	case ctx.Err() != nil:
		return untested
	default:
		return dropped
	}
}

// newRetransmitter returns a probe's advance callback, which calls send every retryInterval.
func newRetransmitter(send func()) func(now time.Time) time.Time {
	var due time.Time
	return func(now time.Time) time.Time {
		if !now.Before(due) {
			send()
			due = now.Add(retryInterval)
		}
		return due
	}
}
