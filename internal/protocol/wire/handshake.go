package wire

import (
	"encoding/binary"
	"fmt"
)

// A handshake packet is a [Header] and one message of Noise XX. The payloads of
// the first two messages start with a [VersionRange]; the third has none.
const (
	handshakeKeySize   = len(Key{})
	handshakeRangeSize = 4

	// MinHelloSize is the length of a Hello without padding.
	MinHelloSize = HeaderSize + handshakeKeySize + handshakeRangeSize
	// MinReplySize is the length of a Reply with no application payload.
	MinReplySize = HeaderSize + 2*handshakeKeySize + handshakeRangeSize + 2*SealedTagSize
	// FinishSize is the length of a Finish, without the sealed packet that may follow it.
	FinishSize = HeaderSize + handshakeKeySize + 2*SealedTagSize
)

// HandshakePrologue returns the Noise prologue, which ties a handshake to this
// protocol and to one link.
func HandshakePrologue(id LinkID) []byte {
	return binary.BigEndian.AppendUint32([]byte("punchthrough link"), uint32(id))
}

// ParseHandshake returns the link ID and the Noise message of packet, whose type must be expected.
func ParseHandshake(packet []byte, expected Type) (LinkID, []byte, error) {
	h, err := ParseHeader(packet)
	switch {
	case err != nil || h.Type != expected:
	case expected == TypeHello && len(packet) >= MinHelloSize, expected == TypeReply && len(packet) >= MinReplySize:
		return h.Link, packet[HeaderSize:], nil
	case expected == TypeFinish && len(packet) >= FinishSize:
		return h.Link, packet[HeaderSize:FinishSize], nil
	}
	return 0, nil, ErrMalformed
}

// A VersionRange is the inclusive range of protocol versions that one side supports.
type VersionRange struct{ Min, Max uint16 }

// Append appends the range to payload.
func (r VersionRange) Append(payload []byte) []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(payload, r.Min), r.Max)
}

// ParseVersionRange parses the range at the start of payload, and returns the rest of payload.
func ParseVersionRange(payload []byte) (VersionRange, []byte, error) {
	if len(payload) < handshakeRangeSize {
		return VersionRange{}, nil, ErrMalformed
	}
	r := VersionRange{binary.BigEndian.Uint16(payload), binary.BigEndian.Uint16(payload[2:])}
	return r, payload[handshakeRangeSize:], nil
}

// Negotiate returns the highest version in both r and other, and false if there is none.
func (r VersionRange) Negotiate(other VersionRange) (uint16, bool) {
	version := min(r.Max, other.Max)
	return version, version >= max(r.Min, other.Min)
}

// String returns "1" or "1 to 3".
func (r VersionRange) String() string {
	if r.Min == r.Max {
		return fmt.Sprint(r.Min)
	}
	return fmt.Sprintf("%d to %d", r.Min, r.Max)
}
