package wire

import (
	"encoding/binary"
	"math"
	"time"
)

// The plaintext of a sealed packet is a sequence of frames. Each has a 16-bit header: five bits of type,
// then eleven for the length of the body.
const (
	frameHeaderSize = 2
	frameLengthBits = 11

	framePing     = 0
	frameAck      = 1
	frameCredit   = 2
	frameClose    = 3
	frameWhole    = 4 // to 7, by kind of channel
	frameFragment = 8 // to 11

	ackFrameFieldsSize      = 4 + 2         // largest, delay
	fragmentFrameFieldsSize = 1 + 4 + 4 + 2 // channel number, sequence, size, index
	ackDelayUnit            = 32 * time.Microsecond

	// FragmentSize is the length of every fragment of a message but the last.
	FragmentSize = MaxSealedPayload - frameHeaderSize - fragmentFrameFieldsSize
	// MaxAckBitmap is the longest [AckFrame.Bitmap].
	MaxAckBitmap = 32
	// MaxCloseReason is the longest [CloseFrame.Reason].
	MaxCloseReason = 256
)

// A FrameKind says which field of an [AnyFrame] is set.
type FrameKind uint8

// The values of [FrameKind]. A frame of an unknown type parses as a ping.
const (
	KindPingFrame FrameKind = iota
	KindAckFrame
	KindCreditFrame
	KindCloseFrame
	KindDataFrame
	KindSizeProbeFrame
	KindSizeProbeAckFrame
	KindSegmentFrame
)

// An AnyFrame is a frame of any kind, parsed. Its slices point into the packet.
type AnyFrame struct {
	Kind   FrameKind
	Ack    AckFrame
	Credit CreditFrame
	Close  CloseFrame
	Data   DataFrame

	SizeProbeAck SizeProbeAckFrame
	Segment      SegmentFrame
}

// Parse parses the first frame of payload into f, and returns the rest of payload.
func (f *AnyFrame) Parse(payload []byte) (rest []byte, err error) {
	if len(payload) < frameHeaderSize {
		return nil, ErrMalformed
	}
	header := binary.BigEndian.Uint16(payload)
	code, end := header>>frameLengthBits, frameHeaderSize+int(header&(1<<frameLengthBits-1))
	if end > len(payload) {
		return nil, ErrMalformed
	}
	body, ok := payload[frameHeaderSize:end], true
	switch {
	case code == frameAck:
		f.Kind, ok = KindAckFrame, f.Ack.parseBody(body)
	case code == frameCredit:
		f.Kind, ok = KindCreditFrame, f.Credit.parseBody(body)
	case code == frameClose:
		f.Kind, f.Close.Reason, ok = KindCloseFrame, body, len(body) <= MaxCloseReason
	case code&^3 == frameWhole:
		f.Kind, ok = KindDataFrame, f.Data.parseWhole(Channel(code&3<<8), body)
	case code&^3 == frameFragment:
		f.Kind, ok = KindDataFrame, f.Data.parseFragment(Channel(code&3<<8), body)
	case code == frameSizeProbe:
		f.Kind = KindSizeProbeFrame
	case code == frameSizeProbeAck:
		f.Kind, ok = KindSizeProbeAckFrame, f.SizeProbeAck.parseBody(body)
	case code == frameSegment:
		f.Kind, ok = KindSegmentFrame, f.Segment.parseBody(body)
	default:
		f.Kind = KindPingFrame
	}
	if !ok {
		return nil, ErrMalformed
	}
	return payload[end:], nil
}

func appendFrameHeader(payload []byte, code uint16, length int) []byte {
	return binary.BigEndian.AppendUint16(payload, code<<frameLengthBits|uint16(length))
}

// A PingFrame elicits an acknowledgement and carries nothing.
type PingFrame struct{}

// Append appends the frame to payload.
func (PingFrame) Append(payload []byte) []byte { return appendFrameHeader(payload, framePing, 0) }

// An AckFrame acknowledges packets that have been received and processed.
type AckFrame struct {
	// Largest is the low 32 bits of the highest such packet's number.
	Largest uint32
	// Delay is how long ago that packet arrived.
	Delay time.Duration
	// Bitmap is a bitmap, lowest bit first: bit i is packet Largest-1-i.
	Bitmap []byte
}

// Acknowledges reports whether f acknowledges the packet numbered Largest - offset.
func (f *AckFrame) Acknowledges(offset uint64) bool {
	i := offset - 1
	return offset == 0 || i/8 < uint64(len(f.Bitmap)) && f.Bitmap[i/8]>>(i%8)&1 != 0
}

// Len returns the length of the encoded frame.
func (f *AckFrame) Len() int { return frameHeaderSize + ackFrameFieldsSize + len(f.Bitmap) }

// Append appends the frame to payload.
func (f *AckFrame) Append(payload []byte) []byte {
	payload = appendFrameHeader(payload, frameAck, f.Len()-frameHeaderSize)
	payload = binary.BigEndian.AppendUint32(payload, f.Largest)
	payload = binary.BigEndian.AppendUint16(payload, uint16(min(f.Delay/ackDelayUnit, math.MaxUint16)))
	return append(payload, f.Bitmap...)
}

func (f *AckFrame) parseBody(body []byte) bool {
	if len(body) < ackFrameFieldsSize || len(body) > ackFrameFieldsSize+MaxAckBitmap {
		return false
	}
	f.Largest = binary.BigEndian.Uint32(body)
	f.Delay = time.Duration(binary.BigEndian.Uint16(body[4:])) * ackDelayUnit
	f.Bitmap = body[ackFrameFieldsSize:]
	return true
}

// A CreditFrame raises the flow-control limits, which are running totals modulo 2³² below which the peer
// may start reliable messages. Element 0 is for whole messages, and element 1 for fragmented ones.
type CreditFrame [2]uint32

// Append appends the frame to payload.
func (f CreditFrame) Append(payload []byte) []byte {
	payload = appendFrameHeader(payload, frameCredit, 8)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(payload, f[0]), f[1])
}

func (f *CreditFrame) parseBody(body []byte) bool {
	if len(body) != 8 {
		return false
	}
	*f = CreditFrame{binary.BigEndian.Uint32(body), binary.BigEndian.Uint32(body[4:])}
	return true
}

// A CloseFrame ends a link.
type CloseFrame struct{ Reason []byte }

// Append appends the frame to payload.
func (f CloseFrame) Append(payload []byte) []byte {
	return append(appendFrameHeader(payload, frameClose, len(f.Reason)), f.Reason...)
}

// A DataFrame is a whole message, or one fragment of a message that exceeds a packet.
type DataFrame struct {
	Channel Channel
	// Sequence counts the channel's messages. A whole unreliable one has none.
	Sequence uint32
	// Size is the length of the entire message.
	Size int
	// Index says which fragment Data is. It is 0 for a whole message.
	Index int
	Data  []byte
}

func wholeFrameFieldsSize(ch Channel) int {
	if ch.IsReliable() {
		return 1 + 4
	}
	return 1
}

// FragmentCount returns the number of frames that a message of size bytes takes.
func FragmentCount(ch Channel, size int) int {
	if size <= MaxSealedPayload-frameHeaderSize-wholeFrameFieldsSize(ch) {
		return 1
	}
	return (size-1)/FragmentSize + 1
}

// NewDataFrame returns frame number index of message.
func NewDataFrame(ch Channel, sequence uint32, message []byte, index int) DataFrame {
	f := DataFrame{ch, sequence, len(message), index, message}
	if FragmentCount(ch, len(message)) > 1 {
		f.Data = message[index*FragmentSize : min((index+1)*FragmentSize, len(message))]
	}
	return f
}

// IsWhole reports whether Data is the entire message.
func (f *DataFrame) IsWhole() bool { return len(f.Data) == f.Size }

// Len returns the length of the encoded frame.
func (f *DataFrame) Len() int {
	if f.IsWhole() {
		return frameHeaderSize + wholeFrameFieldsSize(f.Channel) + len(f.Data)
	}
	return frameHeaderSize + fragmentFrameFieldsSize + len(f.Data)
}

// Append appends the frame to payload.
func (f *DataFrame) Append(payload []byte) []byte {
	code := uint16(frameFragment)
	if f.IsWhole() {
		code = frameWhole
	}
	payload = appendFrameHeader(payload, code|uint16(f.Channel>>8), f.Len()-frameHeaderSize)
	payload = append(payload, f.Channel.Number())
	if f.Channel.IsReliable() || !f.IsWhole() {
		payload = binary.BigEndian.AppendUint32(payload, f.Sequence)
	}
	if !f.IsWhole() {
		payload = binary.BigEndian.AppendUint32(payload, uint32(f.Size))
		payload = binary.BigEndian.AppendUint16(payload, uint16(f.Index))
	}
	return append(payload, f.Data...)
}

func (f *DataFrame) parseWhole(kind Channel, body []byte) bool {
	fields := wholeFrameFieldsSize(kind)
	if len(body) < fields {
		return false
	}
	*f = DataFrame{Channel: kind.Numbered(body[0]), Size: len(body) - fields, Data: body[fields:]}
	if kind.IsReliable() {
		f.Sequence = binary.BigEndian.Uint32(body[1:])
	}
	return FragmentCount(kind, f.Size) == 1
}

func (f *DataFrame) parseFragment(kind Channel, body []byte) bool {
	if len(body) < fragmentFrameFieldsSize {
		return false
	}
	*f = DataFrame{
		Channel:  kind.Numbered(body[0]),
		Sequence: binary.BigEndian.Uint32(body[1:]),
		Size:     int(int32(binary.BigEndian.Uint32(body[5:]))), // 2³¹ and above is negative on every architecture
		Index:    int(binary.BigEndian.Uint16(body[9:])),
		Data:     body[fragmentFrameFieldsSize:],
	}
	count := FragmentCount(kind, f.Size)
	return count > 1 && f.Index < count && len(f.Data) == min(FragmentSize, f.Size-f.Index*FragmentSize)
}
