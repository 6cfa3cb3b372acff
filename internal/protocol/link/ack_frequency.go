package link

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// An AckFrequencyLimiter reduces the acknowledgements of a steady stream of unreliable messages to one per
// interval. Those messages are never retransmitted, so each further acknowledgement would cost a
// packet and add no information. The zero value requests an acknowledgement of the first packet.
type AckFrequencyLimiter struct{ nextAckRequestAt instant }

// Pack is like [Link.Pack] on l, but unreliable messages within the minimum unreliable rate request
// no acknowledgement. The exceptions are one packet per interval, which measures RTT and loss; a
// packet that is the largest of its interval so far and exceeds [wire.BasePacket], whose loss can
// reveal a smaller MTU; and all packets while reliable data is outstanding.
func (s *AckFrequencyLimiter) Pack(l *Link, now time.Time, interval time.Duration, buf []byte) []byte {
	if datagram := s.PackUnacknowledged(l, now, interval, buf); datagram != nil {
		return datagram
	}
	return l.Pack(now, buf)
}

// PackUnacknowledged is the first step of [AckFrequencyLimiter.Pack]. It appends to buf a datagram of
// unreliable messages, or returns nil if [Link.Pack] must be used.
func (s *AckFrequencyLimiter) PackUnacknowledged(l *Link, now time.Time, interval time.Duration, buf []byte) []byte {
	l.advanceClock(now)
	if l.out.queued == 0 || l.out.unacked > 0 || l.finish != nil || l.mtu.hasDatagram() {
		return nil
	}
	if l.now >= s.nextAckRequestAt {
		s.nextAckRequestAt = l.now + interval
		l.recovery.largestTrackedSize = 0
		return nil
	}
	c := &l.recovery.congestion
	l.out.expireMessages(l.now, l.limits)
	if l.out.queued == 0 || c.minimumRateAllowsAt(l.now) != l.now {
		return nil
	}
	p, header := l.startPacket(buf, false)
	l.writeMessages(&p, true)
	// The size is taken before the ack frame is added, so that equal messages count as equal.
	requestsAck := p.unsegmentedSize() > max(wire.BasePacket, int(l.recovery.largestTrackedSize))
	if !requestsAck {
		p.buf[header] |= byte(wire.NoAckFlag)
	}
	l.acks.writeAck(&p, l.now)
	datagram, sentSize := l.sealFrames(&p, len(buf), header)
	c.chargeMinimumRate(l.now, sentSize)
	if requestsAck {
		l.trackSentPacket(&p)
	}
	return datagram
}

// HasNoAckFlag reports whether the unauthenticated header of datagram has the flag that an [AckFrequencyLimiter]
// sets. datagram must not be empty.
func HasNoAckFlag(datagram []byte) bool {
	const flagged = wire.TypeSealed | wire.NoAckFlag
	return wire.Type(datagram[0]) == flagged
}
