package wire

import (
	"crypto/ed25519"
	"crypto/sha256"
)

// The packet types of LAN discovery. Their link ID field holds the requester's nonce.
const (
	TypeDiscoveryQuery    Type = 0x85
	TypeDiscoveryResponse Type = 0x86
)

// A DiscoveryPacket is a LAN discovery request or response. Both have the same size, so a response cannot amplify
// traffic.
type DiscoveryPacket struct {
	Header
	// Root is the root key of the host's signaling server. It is zero in a request.
	Root [ed25519.PublicKeySize]byte
	// Tag is a hash of the code or game that is requested, so that a code is never broadcast.
	Tag [8]byte
}

// DiscoveryPacketSize is the length of a [DiscoveryPacket].
const DiscoveryPacketSize = HeaderSize + len(DiscoveryPacket{}.Root) + len(DiscoveryPacket{}.Tag)

// WithSubject returns b with the tag of subject, which is a [Code] or a [Game].
func (b DiscoveryPacket) WithSubject(subject any) DiscoveryPacket {
	sum := sha256.Sum256(Encode([]any{"punchthrough lan 1", b.Type, b.Link, b.Root, subject}))
	copy(b.Tag[:], sum[:])
	return b
}

// Append appends b to packet.
func (b DiscoveryPacket) Append(packet []byte) []byte {
	return append(append(b.Header.Append(packet), b.Root[:]...), b.Tag[:]...)
}

// ParseDiscoveryPacket parses the start of packet, and ignores any further bytes.
func ParseDiscoveryPacket(packet []byte) (b DiscoveryPacket, err error) {
	b.Header, err = ParseHeader(packet)
	if err != nil || len(packet) < DiscoveryPacketSize || b.Type != TypeDiscoveryQuery && b.Type != TypeDiscoveryResponse {
		return DiscoveryPacket{}, ErrMalformed
	}
	copy(b.Root[:], packet[HeaderSize:])
	copy(b.Tag[:], packet[HeaderSize+len(b.Root):])
	return b, nil
}
