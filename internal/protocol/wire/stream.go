package wire

import "encoding/binary"

// On a stream, packets follow one another as frames. STUN and ChannelData
// state their own lengths and are framed as RFC 8656 §12.5 says; a link packet
// does not, and gets a prefix:
//
//	00  a STUN message, as it is
//	01  ChannelData, padded with zeros to a multiple of four bytes
//	1x  0x8000|length (2 bytes), then a link packet of that length
const (
	linkPrefixSize = 2
	linkPrefixBit  = 0x8000

	stunHeaderSize = 20
	stunCookie     = 0x2112A442
	stunCookieEnd  = 8
)

// A WebSocket carries the bytes of a stream as binary messages, whose boundaries have no meaning.
const (
	// WebSocketPath is the path of the WebSocket's URL.
	WebSocketPath = "/stream"
	// WebSocketProtocol is the subprotocol that a client must offer.
	WebSocketProtocol = "punch"
	// MaxWebSocketMessage is the size limit of one message, in bytes.
	MaxWebSocketMessage = 128 << 10
)

// A StreamFrame is the layout of one packet on a stream, in bytes.
type StreamFrame struct {
	Prefix, Packet, Padding int
}

// Size is the length of the whole frame.
func (f StreamFrame) Size() int { return f.Prefix + f.Packet + f.Padding }

// ParseStreamFrame returns the layout of the first frame in stream, or the zero value if it needs more bytes. It
// needs at most eight, and none beyond the frame. After an error the stream cannot be resynchronized.
func ParseStreamFrame(stream []byte) (StreamFrame, error) {
	switch protocol := ProtocolOf(stream); {
	case protocol == STUN && len(stream) >= stunCookieEnd:
		length := int(binary.BigEndian.Uint16(stream[2:]))
		if length%4 != 0 || binary.BigEndian.Uint32(stream[4:]) != stunCookie {
			return StreamFrame{}, ErrMalformed
		}
		return StreamFrame{Packet: stunHeaderSize + length}, nil
	case protocol == ChannelData && len(stream) >= ChannelHeaderSize:
		length := int(binary.BigEndian.Uint16(stream[2:]))
		return StreamFrame{Packet: ChannelHeaderSize + length, Padding: -length & 3}, nil
	case protocol == Link && len(stream) >= linkPrefixSize:
		length := int(binary.BigEndian.Uint16(stream) &^ linkPrefixBit)
		if length == 0 {
			return StreamFrame{}, ErrMalformed
		}
		return StreamFrame{Prefix: linkPrefixSize, Packet: length}, nil
	}
	return StreamFrame{}, nil
}

// AppendStreamFrame appends the frame for packet to stream. It rejects a packet that is shorter than its length
// field, which would desynchronize the reader. It omits bytes beyond that length, such as a datagram's
// padding.
func AppendStreamFrame(stream, packet []byte) ([]byte, error) {
	if ProtocolOf(packet) == Link {
		if len(packet) >= linkPrefixBit {
			return stream, ErrMalformed
		}
		stream = binary.BigEndian.AppendUint16(stream, linkPrefixBit|uint16(len(packet)))
		return append(stream, packet...), nil
	}
	frame, err := ParseStreamFrame(packet)
	if err != nil || frame.Packet == 0 || frame.Packet > len(packet) {
		return stream, ErrMalformed
	}
	var padding [3]byte
	return append(append(stream, packet[:frame.Packet]...), padding[:frame.Padding]...), nil
}

// IsSTUNTransaction reports whether packet is a STUN request or response. On a stream its sender does not
// retransmit it (RFC 8489 §6.2.2), so it must not be dropped as an indication may be.
func IsSTUNTransaction(packet []byte) bool {
	const classBits, indication = 0x0110, 0x0010
	return ProtocolOf(packet) == STUN && len(packet) >= stunHeaderSize &&
		binary.BigEndian.Uint16(packet)&classBits != indication
}
