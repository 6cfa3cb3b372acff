package link

import (
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A pathMTU is the state for a path that may not carry packets of [wire.MaxPacket] bytes, in either
// direction. A link has one only while some part of it is in use, so on a healthy path it has none.
type pathMTU struct {
	search     sizeSearch
	segmenter  segmenter
	reassembly segmentReassembly
	// probeSizeToAck is the size of the peer's largest probe that is not yet acknowledged, or 0.
	probeSizeToAck int
}

var pathMTUPool = sync.Pool{New: func() any { return new(pathMTU) }}

// acquirePathMTU returns l.mtu, taking one from the pool if there is none.
func (l *Link) acquirePathMTU() *pathMTU {
	if l.mtu == nil {
		l.mtu = pathMTUPool.Get().(*pathMTU)
		l.mtu.search = sizeSearch{limit: wire.MaxPacket}
	}
	return l.mtu
}

// releasePathMTU discards l.mtu, which must not be nil, and returns it to the pool.
func (l *Link) releasePathMTU() {
	l.mtu.segmenter.discardFrames()
	l.mtu.reassembly.removeExpired(infiniteDuration, l.limits.Budget)
	l.mtu.probeSizeToAck = 0
	pathMTUPool.Put(l.mtu)
	l.mtu = nil
}

// hasDatagram reports whether packPathMTU has a datagram to send. m may be nil.
func (m *pathMTU) hasDatagram() bool {
	return m != nil && (m.segmenter.isPending() || m.probeSizeToAck != 0 || m.search.hasQueuedProbe())
}

// nextDeadline returns when the next timer of m expires, or 0. m may be nil.
func (m *pathMTU) nextDeadline() instant {
	if m == nil {
		return 0
	}
	return earliestInstant(earliestInstant(m.search.deadline, m.search.holdDownUntil), m.reassembly.expiryDeadline())
}

// packetSizeLimit returns the size of the longest datagram of frames that the link sends. m may be nil.
func (m *pathMTU) packetSizeLimit() int {
	if m == nil {
		return wire.MaxPacket
	}
	return m.search.limit
}

// sizeProbeTimeout returns how long the acknowledgement of a size probe can take.
func (r *rttEstimate) sizeProbeTimeout() time.Duration {
	return r.probeTimeout(maxReliableAckDelay)
}

// packPathMTU runs the timers of l.mtu, which must not be nil. It then appends the next segment,
// probe acknowledgement or probe to buf, or returns nil if there is none.
func (l *Link) packPathMTU(buf []byte) []byte {
	m := l.mtu
	if m.segmenter.isPending() { // first, because segments have consecutive packet numbers
		return l.sealNextSegment(buf)
	}
	m.reassembly.removeExpired(l.now, l.limits.Budget)
	if l.hasEnded() {
		m.search.stopProbing()
	}
	if isBlackHole := m.search.handleTimeout(l.now, l.recovery.rtt.sizeProbeTimeout()); isBlackHole {
		l.restartRecovery(l.recovery.rtt.smoothed) // the losses were not congestion
	}
	switch {
	case m.probeSizeToAck != 0:
		p, header := l.startSizeProbePacket(buf)
		p.buf = wire.SizeProbeAckFrame(m.probeSizeToAck).Append(p.buf)
		m.probeSizeToAck = 0
		return l.sealDatagram(p.buf, len(buf), header, frameSpace)
	case m.search.hasQueuedProbe():
		p, header := l.startSizeProbePacket(buf)
		overhead := len(p.buf) - len(buf) + wire.SealedTagSize
		p.buf = wire.SizeProbeFrame{Size: m.search.dequeueProbe() - overhead}.Append(p.buf)
		return l.sealDatagram(p.buf, len(buf), header, frameSpace)
	case m.search.limit == wire.MaxPacket && m.nextDeadline() == 0:
		l.releasePathMTU()
	}
	return nil
}

// startSizeProbePacket is startPacket for a size probe or its acknowledgement. Loss recovery does
// not track the packet, so its loss does not count as congestion (RFC 8899, section 3).
func (l *Link) startSizeProbePacket(buf []byte) (p packetBuilder, header int) {
	p, header = l.startPacket(buf, l.finish != nil)
	p.buf[header] |= byte(wire.NoAckFlag | wire.SizeProbeFlag)
	return p, header
}

// suspectPacketSize records that a datagram of size bytes may have been lost because of its size.
func (l *Link) suspectPacketSize(size int) {
	if size > wire.BasePacket && size <= l.mtu.packetSizeLimit() {
		l.acquirePathMTU().search.suspectSize(l.now+l.recovery.rtt.sizeProbeTimeout(), size)
	}
}

// VerifyPacketSize has the link probe whether its path carries datagrams of size bytes, or of the
// current limit if that is less. Call it for a datagram that is sent on other paths too, because
// its acknowledgement then shows nothing.
func (l *Link) VerifyPacketSize(size int) {
	l.suspectPacketSize(min(size, l.mtu.packetSizeLimit()))
	if l.mtu != nil {
		l.mtu.search.requireProbe()
	}
}

// IsSizeProbe reports whether datagram, a result of [Link.Pack], belongs to the search for the
// packet size limit. The caller must send it only on the path that it has selected.
func IsSizeProbe(datagram []byte) bool {
	if wire.Type(datagram[0]) == wire.TypeFinish {
		datagram = datagram[wire.FinishSize:]
	}
	return wire.Type(datagram[0])&wire.SizeProbeFlag != 0
}
