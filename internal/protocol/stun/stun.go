// Package stun encodes and decodes the STUN messages of a TURN client (RFC 8489, RFC 8656).
//
// The SDK uses it in place of pion/stun, which links DTLS, crypto/tls and encoding/gob into every game.
package stun

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha1"
	"crypto/subtle"
	"encoding/binary"
	"net/netip"
	"slices"
)

// A Method is the operation of a message. The methods here fit in the four low bits of the type field.
type Method uint16

// The methods that a TURN client uses.
const (
	MethodBinding     Method = 0x001
	MethodAllocate    Method = 0x003
	MethodRefresh     Method = 0x004
	MethodChannelBind Method = 0x009
)

// A Class is the two class bits of the type field, in their positions.
type Class uint16

// The classes of RFC 8489 §5.
const (
	ClassRequest         Class = 0x0000
	ClassIndication      Class = 0x0010
	ClassSuccessResponse Class = 0x0100
	ClassErrorResponse   Class = 0x0110
)

// An AttrType is the type of an attribute.
type AttrType uint16

// The attributes that a TURN client uses.
const (
	AttrUsername               AttrType = 0x0006
	AttrMessageIntegrity       AttrType = 0x0008
	AttrErrorCode              AttrType = 0x0009
	AttrChannelNumber          AttrType = 0x000c
	AttrLifetime               AttrType = 0x000d
	AttrXORPeerAddress         AttrType = 0x0012
	AttrRealm                  AttrType = 0x0014
	AttrNonce                  AttrType = 0x0015
	AttrXORRelayedAddress      AttrType = 0x0016
	AttrRequestedAddressFamily AttrType = 0x0017
	AttrRequestedTransport     AttrType = 0x0019
	AttrXORMappedAddress       AttrType = 0x0020
)

// The error codes that a TURN client handles.
const (
	CodeUnauthorized           = 401
	CodeAllocMismatch          = 437
	CodeStaleNonce             = 438
	CodeAddrFamilyNotSupported = 440
	CodeWrongCredentials       = 441
)

const (
	headerSize          = 20
	attributeHeaderSize = 4
	magicCookie         = 0x2112a442
	classMask           = uint16(ClassErrorResponse)

	lengthOffset, cookieOffset, idOffset = 2, 4, 8

	familyIPv4, familyIPv6 = 1, 2
)

// A TransactionID matches a response to its request.
type TransactionID [headerSize - idOffset]byte

// NewTransactionID returns a random ID.
func NewTransactionID() TransactionID {
	var id TransactionID
	rand.Read(id[:])
	return id
}

// A Key is the key of the MESSAGE-INTEGRITY attribute.
type Key []byte

// NewLongTermKey returns the key of a long-term credential (RFC 8489 §9.2.2).
func NewLongTermKey(username, realm, password string) Key {
	digest := md5.Sum([]byte(username + ":" + realm + ":" + password))
	return digest[:]
}

// A Message is a well-formed message in its wire format. [NewRequest] and [Parse] return one.
type Message []byte

// NewRequest returns a request with no attributes.
func NewRequest(method Method, id TransactionID) Message {
	header := binary.BigEndian.AppendUint32(nil, uint32(method)<<16)
	header = binary.BigEndian.AppendUint32(header, magicCookie)
	return append(header, id[:]...)
}

// Parse returns the message at the start of packet, which it aliases. It returns false if the header is invalid or
// an attribute is truncated.
func Parse(packet []byte) (Message, bool) {
	if len(packet) < headerSize || binary.BigEndian.Uint32(packet[cookieOffset:]) != magicCookie {
		return nil, false
	}
	size := headerSize + int(binary.BigEndian.Uint16(packet[lengthOffset:]))
	if size > len(packet) {
		return nil, false
	}
	message := Message(packet[:size:size])
	offset := headerSize
	for offset+attributeHeaderSize <= size {
		offset += attributeHeaderSize + padLength(message.valueLength(offset))
	}
	if offset != size {
		return nil, false
	}
	return message, true
}

func padLength(length int) int { return (length + 3) &^ 3 }

// valueLength returns the length of the value of the attribute at offset.
func (m Message) valueLength(offset int) int { return int(binary.BigEndian.Uint16(m[offset+2:])) }

// Method returns the type field without its class bits.
func (m Message) Method() Method { return Method(binary.BigEndian.Uint16(m) &^ classMask) }

// Class returns the class bits of the type field.
func (m Message) Class() Class { return Class(binary.BigEndian.Uint16(m) & classMask) }

// ID returns the transaction ID.
func (m Message) ID() TransactionID { return TransactionID(m[idOffset:headerSize]) }

// HasID reports whether packet, which need not be valid, carries id where a message has its transaction ID.
func HasID(packet []byte, id TransactionID) bool {
	return len(packet) >= headerSize && Message(packet).ID() == id
}

// findAttribute returns the offset and value of the first attribute of type kind, or 0 and nil. It ignores what
// follows MESSAGE-INTEGRITY, which that attribute does not authenticate.
func (m Message) findAttribute(kind AttrType) (offset int, value []byte) {
	for offset = headerSize; offset < len(m); offset += attributeHeaderSize + padLength(m.valueLength(offset)) {
		switch AttrType(binary.BigEndian.Uint16(m[offset:])) {
		case kind:
			return offset, m[offset+attributeHeaderSize:][:m.valueLength(offset)]
		case AttrMessageIntegrity:
			return 0, nil
		}
	}
	return 0, nil
}

// Attribute returns the value of the first attribute of type kind, or nil if there is none.
func (m Message) Attribute(kind AttrType) []byte {
	_, value := m.findAttribute(kind)
	return value
}

// Add appends an attribute. The caller keeps the message under 64 KiB.
func (m *Message) Add(kind AttrType, value []byte) {
	*m = binary.BigEndian.AppendUint32(*m, uint32(kind)<<16|uint32(len(value)))
	*m = append(*m, value...)
	*m = append(*m, make([]byte, padLength(len(value))-len(value))...)
	binary.BigEndian.PutUint16((*m)[lengthOffset:], uint16(len(*m)-headerSize))
}

// AddUint32 appends an attribute with a four-byte value.
func (m *Message) AddUint32(kind AttrType, value uint32) {
	m.Add(kind, binary.BigEndian.AppendUint32(nil, value))
}

// AddXORAddress appends an attribute in the format of XOR-MAPPED-ADDRESS.
func (m *Message) AddXORAddress(kind AttrType, address netip.AddrPort) {
	ip := address.Addr().Unmap()
	family := uint16(familyIPv6)
	if ip.Is4() {
		family = familyIPv4
	}
	value := binary.BigEndian.AppendUint16(nil, family)
	value = binary.BigEndian.AppendUint16(value, address.Port()^magicCookie>>16)
	m.Add(kind, append(value, m.xorAddress(ip.AsSlice())...))
}

// XORAddress returns the attribute of type kind, which has the format of XOR-MAPPED-ADDRESS. It returns false if
// that is absent or invalid.
func (m Message) XORAddress(kind AttrType) (netip.AddrPort, bool) {
	value := m.Attribute(kind)
	isIPv4 := len(value) == 4+4 && value[1] == familyIPv4
	isIPv6 := len(value) == 4+16 && value[1] == familyIPv6
	if !isIPv4 && !isIPv6 {
		return netip.AddrPort{}, false
	}
	ip, _ := netip.AddrFromSlice(m.xorAddress(value[4:]))
	return netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(value[2:])^magicCookie>>16), true
}

// xorAddress returns ip XOR the magic cookie and transaction ID.
func (m Message) xorAddress(ip []byte) []byte {
	result := make([]byte, len(ip))
	subtle.XORBytes(result, ip, m[cookieOffset:headerSize])
	return result
}

// ErrorCode returns the code and reason phrase of the ERROR-CODE attribute, or 0 and nil if there is none.
func (m Message) ErrorCode() (code int, reason []byte) {
	value := m.Attribute(AttrErrorCode)
	if len(value) < 4 {
		return 0, nil
	}
	return int(value[2]&7)*100 + int(value[3]), value[4:]
}

// Sign appends the MESSAGE-INTEGRITY attribute.
func (m *Message) Sign(key Key) {
	m.Add(AttrMessageIntegrity, m.computeIntegrity(key, len(*m)))
}

// IsSignedWith reports whether the message has a MESSAGE-INTEGRITY attribute that is valid for key.
func (m Message) IsSignedWith(key Key) bool {
	offset, value := m.findAttribute(AttrMessageIntegrity)
	return value != nil && hmac.Equal(value, m.computeIntegrity(key, offset))
}

// computeIntegrity returns the value of a MESSAGE-INTEGRITY attribute at offset (RFC 8489 §14.5).
func (m Message) computeIntegrity(key Key, offset int) []byte {
	signed := slices.Clone(m[:offset])
	binary.BigEndian.PutUint16(signed[lengthOffset:], uint16(offset-headerSize+attributeHeaderSize+sha1.Size))
	mac := hmac.New(sha1.New, key)
	mac.Write(signed)
	return mac.Sum(nil)
}
