package wire

import "encoding/binary"

const (
	// SealedHeaderSize is the length of a sealed packet's unencrypted header.
	SealedHeaderSize = HeaderSize + 4
	// SealedTagSize is the length of the Poly1305 tag that ends it.
	SealedTagSize = 16
	// MaxSealedPayload is the most plaintext that one packet holds.
	MaxSealedPayload = MaxPacket - SealedHeaderSize - SealedTagSize

	controlDatagramFlag Type = 0x01
	// NoAckFlag in a packet's type is [SealedHeader.NoAck].
	NoAckFlag Type = 0x02
)

// A SealedHeader starts an encrypted packet, and is its associated data.
type SealedHeader struct {
	Link LinkID
	// IsControlDatagram is true if the plaintext is a control datagram and not frames. Control datagrams have their own
	// packet numbers and keys.
	IsControlDatagram bool
	// NoAck is true if the sender does not track the packet, so it needs no acknowledgement.
	NoAck bool
	// Number is the low 32 bits of the packet number.
	Number uint32
}

// Append appends the header to packet.
func (h SealedHeader) Append(packet []byte) []byte {
	header := Header{TypeSealed, h.Link}
	if h.IsControlDatagram {
		header.Type |= controlDatagramFlag
	}
	if h.NoAck {
		header.Type |= NoAckFlag
	}
	return binary.BigEndian.AppendUint32(header.Append(packet), h.Number)
}

// ParseSealedHeader parses the header of packet, which must be long enough to hold a tag.
func ParseSealedHeader(packet []byte) (SealedHeader, error) {
	h, err := ParseHeader(packet)
	if err != nil || h.Type < TypeSealed || len(packet) < SealedHeaderSize+SealedTagSize {
		return SealedHeader{}, ErrMalformed
	}
	return SealedHeader{h.Link, h.Type&controlDatagramFlag != 0, h.Type&NoAckFlag != 0, binary.BigEndian.Uint32(packet[HeaderSize:])}, nil
}

// ExpandPacketNumber returns the packet number closest to near whose low 32
// bits are low.
func ExpandPacketNumber(low uint32, near uint64) uint64 {
	if number := int64(near) + int64(int32(low-uint32(near))); number >= 0 {
		return uint64(number)
	}
	return uint64(low)
}
