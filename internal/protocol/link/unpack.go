package link

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Unpack decrypts datagram in place and processes its frames. For a control datagram it returns the
// payload, a subslice of datagram. A nil error means that datagram is authenticated and not a
// replay. The errors are [wire.ErrMalformed], [ErrForged], [ErrReplayed] and, after Release,
// [ErrClosed]; none changes the link's state.
func (l *Link) Unpack(now time.Time, datagram []byte) (control []byte, err error) {
	if l.released {
		return nil, ErrClosed
	}
	sealed := datagram
	id, _, err := wire.ParseHandshake(datagram, wire.TypeFinish)
	hasFinish := err == nil && id == l.id
	if hasFinish {
		sealed = datagram[wire.FinishSize:]
	}
	header, err := wire.ParseSealedHeader(sealed)
	if err != nil || header.Link != l.id {
		return nil, wire.ErrMalformed
	}
	p, err := l.keys.openPacket(header, sealed)
	if err != nil {
		return nil, err
	}
	if !l.isWellFormed(&p) {
		return nil, wire.ErrMalformed
	}

	l.advanceClock(now)
	p.size, p.isInOrder, p.noAck = len(datagram), p.number == l.keys.receive[p.space].seen.next, header.NoAck
	l.keys.commitPacket(&p)
	l.finish = nil
	l.traffic.packetsReceived++
	l.traffic.bytesReceived += uint64(len(datagram))
	if hasFinish {
		l.acks.scheduleImmediateAck(l.now)
	}
	if header.IsControlDatagram {
		return p.payload, nil
	}
	l.receivePacket(&p)
	l.in.expirePartials(l.now, l.limits)
	return nil, nil
}

// receivePacket processes the frames of the well-formed packet p and schedules its acknowledgement.
func (l *Link) receivePacket(p *openedPacket) {
	policy := l.receiveFrames(p)
	if policy == ackNever || p.noAck {
		return
	}
	if !p.isInOrder || l.hasEnded() {
		policy = ackImmediately // so that the peer can retransmit what is missing, or finish closing
	}
	l.acks.recordPacket(l.now, p.number, p.size, policy)
}

// isWellFormed validates all of p before any of its frames takes effect.
func (l *Link) isWellFormed(p *openedPacket) bool {
	if p.space == controlSpace {
		return len(p.payload) > 0 && len(p.payload) <= MaxControlDatagram
	}
	var f wire.AnyFrame
	hasAck := false
	for rest := p.payload; len(rest) > 0; {
		isFirst := len(rest) == len(p.payload)
		var err error
		rest, err = f.Parse(rest)
		if err != nil {
			return false
		}
		switch f.Kind {
		case wire.KindAckFrame:
			if hasAck || l.highestAcked(&f.Ack) >= l.keys.send[frameSpace].next {
				return false
			}
			hasAck = true
		case wire.KindDataFrame:
			if f.Data.Size > l.limits.maxMessageSize(f.Data.Channel) {
				return false
			}
		case wire.KindSegmentFrame:
			return isFirst && len(rest) == 0 && !p.isReassembled && uint64(f.Segment.Index) <= p.number
		case wire.KindSizeProbeFrame:
			if p.isReassembled {
				return false
			}
		}
	}
	return true
}

// highestAcked returns the full packet number of ack.Largest.
func (l *Link) highestAcked(ack *wire.AckFrame) uint64 {
	return wire.ExpandPacketNumber(ack.Largest, l.keys.send[frameSpace].next)
}

// receiveFrames processes the frames of the well-formed packet p and returns how soon to
// acknowledge it. The result is ackNever if p is not ack-eliciting or one of its frames was not
// accepted.
func (l *Link) receiveFrames(p *openedPacket) ackPolicy {
	var f wire.AnyFrame
	policy, accepted := ackNever, true
	for rest := p.payload; len(rest) > 0; {
		rest, _ = f.Parse(rest)
		policy = max(policy, ackPolicyOf(&f))
		switch f.Kind {
		case wire.KindAckFrame:
			l.receiveAck(&f.Ack, l.highestAcked(&f.Ack))
		case wire.KindCreditFrame:
			l.out.raiseCredit(f.Credit)
		case wire.KindCloseFrame:
			accepted = l.receiveClose(f.Close.Reason) && accepted
		case wire.KindDataFrame:
			accepted = l.in.handleDataFrame(&f.Data, p.number, l.now, l.limits) && accepted
		case wire.KindSizeProbeFrame:
			m := l.acquirePathMTU()
			m.probeSizeToAck = max(m.probeSizeToAck, p.size)
		case wire.KindSizeProbeAckFrame:
			l.acquirePathMTU().search.handleProbeAck(l.now, l.recovery.rtt.sizeProbeTimeout(), int(f.SizeProbeAck))
		case wire.KindSegmentFrame:
			l.receiveSegment(p, &f.Segment)
		}
	}
	if !accepted {
		return ackNever
	}
	return policy
}

func ackPolicyOf(f *wire.AnyFrame) ackPolicy {
	switch {
	case f.Kind == wire.KindAckFrame, f.Kind == wire.KindSegmentFrame:
		return ackNever
	case f.Kind == wire.KindDataFrame && !f.Data.Channel.IsReliable():
		return ackDelayed
	default:
		return ackSoon
	}
}
