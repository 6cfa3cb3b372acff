package relay

import (
	"crypto/subtle"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/pion/stun/v4"
)

// The data plane encodes its STUN messages (RFC 8489 §5, §14) by appending, because pion's
// attribute types allocate.

const (
	stunHeaderSize      = 20
	attributeHeaderSize = 4
	magicCookie         = 0x2112A442
	familyIPv4          = 1
	familyIPv6          = 2
)

type transactionID = [stun.TransactionIDSize]byte

// decodeMessage decodes packet into m, which then aliases it, and reports whether packet is exactly
// one valid STUN message.
func decodeMessage(m *stun.Message, packet []byte) bool {
	// Checking the header first avoids the cost of pion's error formatting for invalid packets.
	if !stun.IsMessage(packet) || stunHeaderSize+int(binary.BigEndian.Uint16(packet[2:])) != len(packet) {
		return false
	}
	m.Raw = packet
	return m.Decode() == nil && (!m.Contains(stun.AttrFingerprint) || stun.Fingerprint.Check(m) == nil)
}

// maxUnknownAttributes keeps a 420 response to an unvalidated address short.
const maxUnknownAttributes = 8

// appendUnknownAttributes appends to b, in the format of UNKNOWN-ATTRIBUTES, the
// comprehension-required attributes of m that are neither in known nor for authentication.
func appendUnknownAttributes(b []byte, m *stun.Message, known ...stun.AttrType) []byte {
	for _, attribute := range m.Attributes {
		if t := attribute.Type; t.Required() && !slices.Contains(known, t) && !isAuthAttribute(t) && len(b) < 2*maxUnknownAttributes {
			b = binary.BigEndian.AppendUint16(b, uint16(t))
		}
	}
	return b
}

// isAuthAttribute reports whether t authenticates a message or checks its integrity.
func isAuthAttribute(t stun.AttrType) bool {
	switch t {
	case stun.AttrUsername, stun.AttrRealm, stun.AttrNonce,
		stun.AttrMessageIntegrity, stun.AttrMessageIntegritySHA256, stun.AttrFingerprint:
		return true
	default:
		return false
	}
}

// appendBindingResponse appends to b the response to request, with mapped as the reflexive address.
// It includes status unless that is nil.
func appendBindingResponse(b []byte, request *stun.Message, mapped netip.AddrPort, status []byte) []byte {
	start, id := len(b), request.TransactionID
	if unknown := appendUnknownAttributes(make([]byte, 0, 2*maxUnknownAttributes), request, stun.AttrPriority, stun.AttrUseCandidate); len(unknown) > 0 {
		b = appendHeader(b, stun.BindingError, id)
		b = appendAttribute(b, stun.AttrErrorCode, []byte{0, 0, 4, 20})
		b = appendAttribute(b, stun.AttrUnknownAttributes, unknown)
	} else {
		b = appendHeader(b, stun.BindingSuccess, id)
		b = appendXORAddress(b, stun.AttrXORMappedAddress, mapped, id)
	}
	if status != nil {
		b = appendAttribute(b, attrStatus, status)
	}
	if !request.Contains(stun.AttrFingerprint) {
		setLength(b[start:])
		return b
	}
	end := len(b)
	b = appendAttribute(b, stun.AttrFingerprint, make([]byte, 4))
	setLength(b[start:])
	binary.BigEndian.PutUint32(b[len(b)-4:], stun.FingerprintValue(b[start:end]))
	return b
}

func appendDataIndication(b []byte, peer netip.AddrPort, payload []byte) []byte {
	var id transactionID
	binary.BigEndian.PutUint64(id[:], rand.Uint64())
	binary.BigEndian.PutUint32(id[8:], rand.Uint32())
	start := len(b)
	b = appendHeader(b, stun.NewType(stun.MethodData, stun.ClassIndication), id)
	b = appendXORAddress(b, stun.AttrXORPeerAddress, peer, id)
	b = appendAttribute(b, stun.AttrData, payload)
	setLength(b[start:])
	return b
}

// appendHeader appends a header with type t and id to b. setLength fills in its length.
func appendHeader(b []byte, t stun.MessageType, id transactionID) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(t.Value())<<16)
	return append(binary.BigEndian.AppendUint32(b, magicCookie), id[:]...)
}

func setLength(message []byte) {
	binary.BigEndian.PutUint16(message[2:], uint16(len(message)-stunHeaderSize))
}

func appendAttribute(b []byte, t stun.AttrType, value []byte) []byte {
	var padding [3]byte
	b = binary.BigEndian.AppendUint32(b, uint32(t)<<16|uint32(len(value)))
	return append(append(b, value...), padding[:-len(value)&3]...)
}

func appendXORAddress(b []byte, t stun.AttrType, address netip.AddrPort, id transactionID) []byte {
	ip := address.Addr().As16()
	family, octets := byte(familyIPv6), ip[:]
	if address.Addr().Is4() {
		family, octets = familyIPv4, ip[12:]
	}
	xorAddress(octets, id)
	port := address.Port() ^ magicCookie>>16
	value := [20]byte{0, family, byte(port >> 8), byte(port)}
	return appendAttribute(b, t, append(value[:4], octets...))
}

// parseXORAddress decodes value from the message with id. Like pion, it returns an IPv4-mapped
// address as IPv4, so that this encoding cannot bypass a rule.
func parseXORAddress(value []byte, id transactionID) (netip.AddrPort, bool) {
	if (len(value) != 4+4 || value[1] != familyIPv4) && (len(value) != 4+16 || value[1] != familyIPv6) {
		return netip.AddrPort{}, false
	}
	var memory [16]byte
	octets := append(memory[:0], value[4:]...)
	xorAddress(octets, id)
	ip, _ := netip.AddrFromSlice(octets)
	return netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(value[2:])^magicCookie>>16), true
}

// xorAddress converts octets, an IP address in the message with id, to or from its XOR form in
// place.
func xorAddress(octets []byte, id transactionID) {
	var key [16]byte
	binary.BigEndian.PutUint32(key[:], magicCookie)
	copy(key[4:], id[:])
	subtle.XORBytes(octets, octets, key[:])
}
