package link

import (
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A link keeps up to maxIncompletePackets packets whose segments have not all arrived, each for
	// incompletePacketTTL.
	maxIncompletePackets = 32
	incompletePacketTTL  = time.Second
)

// A frameBuffer holds the frames of a packet that is sent or received in segments.
type frameBuffer = [wire.MaxSealedPayload]byte

var frameBufferPool = sync.Pool{New: func() any { return new(frameBuffer) }}

// A segmenter holds a packet that exceeds the path's limit until all its segments are sent.
type segmenter struct {
	frames                 *frameBuffer // nil if no segment is pending
	size, nextIndex, count int
	// packetType is the packet's first byte, whose flags every segment repeats.
	packetType byte
}

func (s *segmenter) isPending() bool { return s.frames != nil }

func (s *segmenter) discardFrames() {
	if s.isPending() {
		frameBufferPool.Put(s.frames)
		s.frames = nil
	}
}

// sealFrames encrypts p, whose header is at p.buf[header] and whose datagram begins at p.buf[start].
// If p exceeds the path's limit, the result has its first segment, and Pack returns the others next.
// size is the sum of the datagrams' lengths.
func (l *Link) sealFrames(p *packetBuilder, start, header int) (datagram []byte, size int) {
	if l.mtu != nil && p.hasData {
		l.mtu.search.onDataSent(l.now)
	}
	if len(p.buf) <= p.pathLimit {
		datagram = l.sealDatagram(p.buf, start, header, frameSpace)
		p.datagramSize = uint16(len(datagram) - start)
		return datagram, int(p.datagramSize)
	}
	// p has no Finish: the limit is reduced only after a packet from the peer.
	frames, capacity := p.buf[header+wire.SealedHeaderSize:], l.mtu.packetSizeLimit()-wire.SegmentOverhead
	count := (len(frames) + capacity - 1) / capacity
	s := &l.mtu.segmenter
	*s = segmenter{frames: frameBufferPool.Get().(*frameBuffer), size: len(frames), count: count, packetType: p.buf[header]}
	copy(s.frames[:], frames)
	p.datagramSize = uint16((s.size+count-1)/count + wire.SegmentOverhead)
	return l.sealNextSegment(p.buf[:start]), s.size + count*wire.SegmentOverhead
}

// sealNextSegment appends the next pending segment to buf as a datagram.
func (l *Link) sealNextSegment(buf []byte) []byte {
	s, start := &l.mtu.segmenter, len(buf)
	buf = l.keys.appendHeader(buf, l.id, frameSpace)
	buf[start] = s.packetType
	frame := wire.NewSegmentFrame(s.frames[:s.size], s.nextIndex, s.count)
	buf = frame.Append(buf)
	s.nextIndex++
	if s.nextIndex == s.count {
		s.discardFrames()
	}
	return l.sealDatagram(buf, start, start, frameSpace)
}

// An incompletePacket collects the segments of one packet. None can arrive twice, because each has
// its own packet number.
type incompletePacket struct {
	number                     uint64 // of the first segment
	frames                     *frameBuffer
	size, count, receivedCount int
	expiresAt                  instant
	// isInOrder is true if no segment arrived after a gap in the packet numbers.
	isInOrder bool
}

// A segmentReassembly holds the incomplete packets, oldest first. All but one are charged to the
// link's Budget, so that a link still makes progress when that is exhausted.
type segmentReassembly struct{ packets []incompletePacket }

// addSegment stores segment, which arrived in packet number. If that completes a packet, addSegment
// removes and returns it, and the caller must return its frames to frameBufferPool.
func (r *segmentReassembly) addSegment(now instant, number uint64, segment *wire.SegmentFrame, isInOrder bool, budget *Budget) (incompletePacket, bool) {
	first := number - uint64(segment.Index)
	i := slices.IndexFunc(r.packets, func(p incompletePacket) bool { return p.number == first })
	if i < 0 {
		for len(r.packets) == maxIncompletePackets || len(r.packets) > 0 && !budget.reserveBytes(len(frameBuffer{}), false) {
			frameBufferPool.Put(r.removePacket(0, budget).frames)
		}
		i = len(r.packets)
		r.packets = append(r.packets, incompletePacket{
			number: first, frames: frameBufferPool.Get().(*frameBuffer), size: segment.TotalSize, count: segment.Count,
			expiresAt: now + incompletePacketTTL, isInOrder: true,
		})
	}
	p := &r.packets[i]
	if segment.TotalSize != p.size || segment.Count != p.count {
		return incompletePacket{}, false
	}
	start, _ := segment.Bounds()
	copy(p.frames[start:], segment.Data)
	p.receivedCount++
	p.isInOrder = p.isInOrder && isInOrder
	if p.receivedCount < p.count {
		return incompletePacket{}, false
	}
	return r.removePacket(i, budget), true
}

// removePacket removes and returns the packet at index.
func (r *segmentReassembly) removePacket(index int, budget *Budget) incompletePacket {
	p := r.packets[index]
	r.packets = slices.Delete(r.packets, index, index+1)
	if len(r.packets) > 0 {
		budget.releaseBytes(len(frameBuffer{}))
	}
	return p
}

// expiryDeadline returns when the oldest packet expires, or 0 if there is none.
func (r *segmentReassembly) expiryDeadline() instant {
	if len(r.packets) == 0 {
		return 0
	}
	return r.packets[0].expiresAt
}

// removeExpired discards the packets that have expired at now.
func (r *segmentReassembly) removeExpired(now instant, budget *Budget) {
	for len(r.packets) > 0 && r.packets[0].expiresAt <= now {
		frameBufferPool.Put(r.removePacket(0, budget).frames)
	}
}

// receiveSegment handles segment, the only frame of p. The packet that it completes is processed
// under the number of its first segment, unless it is malformed or below the replay window.
func (l *Link) receiveSegment(p *openedPacket, segment *wire.SegmentFrame) {
	complete, ok := l.acquirePathMTU().reassembly.addSegment(l.now, p.number, segment, p.isInOrder, l.limits.Budget)
	if !ok {
		return
	}
	defer frameBufferPool.Put(complete.frames)
	whole := openedPacket{
		number: complete.number, payload: complete.frames[:complete.size], size: complete.size + complete.count*wire.SegmentOverhead,
		isInOrder: complete.isInOrder, noAck: p.noAck, isReassembled: true,
	}
	if !l.keys.receive[frameSpace].seen.isTooOld(whole.number) && l.isWellFormed(&whole) {
		l.receivePacket(&whole)
	}
}
