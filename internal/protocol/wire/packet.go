// Package wire holds every packet and message format. docs/protocol.md
// describes them for implementers.
//
// One socket carries three protocols, told apart by a packet's first two bits:
//
//	00  STUN
//	01  TURN ChannelData
//	1x  a link packet: type (1 byte), link ID (4), then what the type defines
//
// Integers are big-endian. Control messages are CBOR maps with integer keys.
package wire

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
)

const (
	// MaxDatagram is the largest UDP payload we send: IPv6's smallest MTU,
	// 1,280, less the IP and UDP headers.
	MaxDatagram = 1232
	// MaxPacket is the largest link packet. It leaves room for TURN's header,
	// so that any packet can take any path.
	MaxPacket = MaxDatagram - ChannelHeaderSize
	// HeaderSize is the length of the type and link ID that start a link packet.
	HeaderSize = 5
)

// ErrMalformed is the error for bytes that do not follow their format.
var ErrMalformed = errors.New("malformed packet")

// A Protocol is one of the protocols that share a socket.
type Protocol uint8

// The protocols. An empty packet belongs to none.
const (
	NoProtocol Protocol = iota
	STUN
	ChannelData
	Link
)

// ProtocolOf classifies packet by its first byte, without validating it.
func ProtocolOf(packet []byte) Protocol {
	switch {
	case len(packet) == 0:
		return NoProtocol
	case packet[0] < 0x40:
		return STUN
	case packet[0] < 0x80:
		return ChannelData
	default:
		return Link
	}
}

// A Type is the first byte of a link packet.
type Type uint8

// The link packet types.
const (
	TypeHello     Type = 0x80 // first handshake message
	TypeReply     Type = 0x81 // second
	TypeFinish    Type = 0x82 // third; a sealed packet may follow in the same datagram
	TypeReset     Type = 0x83 // stateless reset: the server has no state for this link
	TypeHolePunch Type = 0x84 // creates a NAT mapping; the receiver ignores it
	// TypeSealed and all above it are encrypted. The low six bits are flags.
	TypeSealed Type = 0xC0
)

// A LinkID identifies a link in both directions. The initiator chooses it at random. Its top bit is set
// between peers and clear between a client and a server, which lets the server recognize the packets to
// forward.
type LinkID uint32

const peerLinkBit LinkID = 1 << 31

// NewServerLinkID returns a random ID for a link to the server.
func NewServerLinkID() LinkID {
	var id [4]byte
	rand.Read(id[:])
	return LinkID(binary.BigEndian.Uint32(id[:])) &^ peerLinkBit
}

// NewPeerLinkID returns a random ID for a link between peers.
func NewPeerLinkID() LinkID { return NewServerLinkID() | peerLinkBit }

// IsPeer reports whether id names a link between peers.
func (id LinkID) IsPeer() bool { return id&peerLinkBit != 0 }

// A Header starts every link packet.
type Header struct {
	Type Type
	Link LinkID
}

// Append appends the header to packet.
func (h Header) Append(packet []byte) []byte {
	return binary.BigEndian.AppendUint32(append(packet, byte(h.Type)), uint32(h.Link))
}

// ParseHeader parses the header of packet. It rejects other protocols, and lengths outside [HeaderSize] to
// [MaxPacket].
func ParseHeader(packet []byte) (Header, error) {
	if len(packet) < HeaderSize || len(packet) > MaxPacket || ProtocolOf(packet) != Link {
		return Header{}, ErrMalformed
	}
	return Header{Type(packet[0]), LinkID(binary.BigEndian.Uint32(packet[1:]))}, nil
}

// A Key is an X25519 public key, which is the long-term identity of an endpoint.
type Key [32]byte

// AppendReset appends to packet a stateless reset for link id. A zero token does not authenticate it, and
// only makes the client send a heartbeat.
func AppendReset(packet []byte, id LinkID, token ResetToken) []byte {
	return append(Header{Type: TypeReset, Link: id}.Append(packet), token[:]...)
}
