package wire

import "encoding/binary"

// This file has the frames with which a link finds a path's packet size limit and keeps within it.

const (
	frameSizeProbe    = 12
	frameSizeProbeAck = 13
	frameSegment      = 14

	segmentFrameFieldsSize = 1 + 1 + 2 // index, count, total length

	// BasePacket is the packet size that every path must carry: an MTU of 576 bytes, less the IPv4
	// and UDP headers and the 36 bytes that a TURN indication adds.
	BasePacket = 576 - 28 - 36
	// SegmentOverhead is how much longer a packet with a [SegmentFrame] is than the frame's Data.
	SegmentOverhead = SealedHeaderSize + frameHeaderSize + segmentFrameFieldsSize + SealedTagSize
	// MaxSegments is how many packets of BasePacket bytes hold [MaxSealedPayload] bytes.
	MaxSegments = 3

	// SizeProbeFlag in a packet's type marks a packet with a [SizeProbeFrame] or a
	// [SizeProbeAckFrame]. Receivers need not read it.
	SizeProbeFlag Type = 0x04
)

// A SizeProbeFrame pads a packet, and asks the receiver for a [SizeProbeAckFrame].
type SizeProbeFrame struct {
	// Size is the length of the encoded frame. It is at least that of a frame header.
	Size int
}

// Append appends the frame to payload.
func (f SizeProbeFrame) Append(payload []byte) []byte {
	padding := max(f.Size-frameHeaderSize, 0)
	return append(appendFrameHeader(payload, frameSizeProbe, padding), make([]byte, padding)...)
}

// A SizeProbeAckFrame is the length of a received datagram that had a [SizeProbeFrame].
type SizeProbeAckFrame uint16

// Append appends the frame to payload.
func (f SizeProbeAckFrame) Append(payload []byte) []byte {
	return binary.BigEndian.AppendUint16(appendFrameHeader(payload, frameSizeProbeAck, 2), uint16(f))
}

func (f *SizeProbeAckFrame) parseBody(body []byte) bool {
	if len(body) != 2 {
		return false
	}
	*f = SizeProbeAckFrame(binary.BigEndian.Uint16(body))
	return *f <= MaxPacket
}

// A SegmentFrame carries part of the frames of a packet that is too long for its path. The Count
// segments are sent in packets with consecutive numbers, each as the only frame.
type SegmentFrame struct {
	Index, Count int
	// TotalSize is the sum of the lengths of all segments' Data.
	TotalSize int
	Data      []byte
}

// NewSegmentFrame returns the segment at index of the count segments of frames. Its Data aliases frames.
func NewSegmentFrame(frames []byte, index, count int) SegmentFrame {
	f := SegmentFrame{Index: index, Count: count, TotalSize: len(frames)}
	start, end := f.Bounds()
	f.Data = frames[start:end]
	return f
}

// Bounds returns the offsets at which Data starts and ends within the TotalSize bytes.
func (f *SegmentFrame) Bounds() (start, end int) {
	return f.TotalSize * f.Index / f.Count, f.TotalSize * (f.Index + 1) / f.Count
}

// Append appends the frame to payload.
func (f *SegmentFrame) Append(payload []byte) []byte {
	payload = appendFrameHeader(payload, frameSegment, segmentFrameFieldsSize+len(f.Data))
	payload = binary.BigEndian.AppendUint16(append(payload, byte(f.Index), byte(f.Count)), uint16(f.TotalSize))
	return append(payload, f.Data...)
}

func (f *SegmentFrame) parseBody(body []byte) bool {
	if len(body) < segmentFrameFieldsSize {
		return false
	}
	*f = SegmentFrame{int(body[0]), int(body[1]), int(binary.BigEndian.Uint16(body[2:])), body[segmentFrameFieldsSize:]}
	if f.Count < 2 || f.Count > MaxSegments || f.Index >= f.Count || f.TotalSize > MaxSealedPayload {
		return false
	}
	start, end := f.Bounds()
	return len(f.Data) == end-start
}
