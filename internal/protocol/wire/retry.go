package wire

import (
	"encoding/binary"
	"time"
)

// An overloaded server responds to a Hello with a [Retry], and the client then sends a [HelloWithCookie]. Neither
// is encrypted.
const (
	TypeRetry           Type = 0x87
	TypeHelloWithCookie Type = 0x88

	// RetrySize is much less than the size of any Hello, so a Retry cannot amplify traffic.
	RetrySize = HeaderSize + len(Cookie{}) + 2
	// QueuedRetrySize is the size of a Retry with a queue position.
	QueuedRetrySize = RetrySize + 4
	// MaxRetryBackoff is the longest backoff that a Retry can impose.
	MaxRetryBackoff = 10 * time.Second

	cookiePrefixSize = HeaderSize + len(Cookie{}) + 1
)

// A Retry tells the client to send a [HelloWithCookie] with Cookie after a backoff.
type Retry struct {
	Link    LinkID
	Cookie  Cookie
	Backoff time.Duration
	// QueuePosition is 1 for the client that is admitted next, and zero if the client is not queued.
	// A queued client may receive its Reply during the backoff.
	QueuePosition uint32
}

// Append appends r to packet: the header, the cookie, the backoff as 2 bytes of milliseconds, and
// QueuePosition as 4 bytes unless it is zero.
func (r Retry) Append(packet []byte) []byte {
	packet = append(Header{TypeRetry, r.Link}.Append(packet), r.Cookie[:]...)
	packet = binary.BigEndian.AppendUint16(packet, uint16(r.Backoff.Milliseconds()))
	if r.QueuePosition == 0 {
		return packet
	}
	return binary.BigEndian.AppendUint32(packet, r.QueuePosition)
}

// ParseRetry parses packet, and clamps the backoff to [MaxRetryBackoff].
func ParseRetry(packet []byte) (Retry, error) {
	h, err := ParseHeader(packet)
	if err != nil || h.Type != TypeRetry || len(packet) < RetrySize {
		return Retry{}, ErrMalformed
	}
	backoff := time.Duration(binary.BigEndian.Uint16(packet[RetrySize-2:])) * time.Millisecond
	retry := Retry{Link: h.Link, Cookie: Cookie(packet[HeaderSize:]), Backoff: min(backoff, MaxRetryBackoff)}
	if len(packet) >= QueuedRetrySize {
		retry.QueuePosition = binary.BigEndian.Uint32(packet[RetrySize:])
	}
	return retry, nil
}

// A HelloWithCookie repeats a Hello with the Cookie of a [Retry], which validates the sender's address.
type HelloWithCookie struct {
	Cookie Cookie
	Flags  HelloFlags
	Hello  []byte
}

// HelloFlags tell a busy server which clients to admit first. It ignores the bits that it does not know.
type HelloFlags uint8

// The bits of [HelloFlags].
const (
	// HelloPlaying says that the client has a game in progress.
	HelloPlaying HelloFlags = 1 << iota
	// HelloReturning says that the client has had a link to the server before.
	HelloReturning
	// HelloInterrupted says that a peer of the client is unresponsive, so its game waits for the server.
	HelloInterrupted
)

// Append appends the packet: a header with the Hello's link ID, the cookie,
// the flags, and the whole Hello.
func (h HelloWithCookie) Append(packet []byte) []byte {
	packet = append(append(packet, byte(TypeHelloWithCookie)), h.Hello[1:HeaderSize]...)
	return append(append(append(packet, h.Cookie[:]...), byte(h.Flags)), h.Hello...)
}

// ParseHelloWithCookie parses packet. The result's Hello aliases packet.
func ParseHelloWithCookie(packet []byte) (HelloWithCookie, error) {
	h, err := ParseHeader(packet)
	if err != nil || h.Type != TypeHelloWithCookie || len(packet) < cookiePrefixSize {
		return HelloWithCookie{}, ErrMalformed
	}
	hello := packet[cookiePrefixSize:]
	if id, _, err := ParseHandshake(hello, TypeHello); err != nil || id != h.Link {
		return HelloWithCookie{}, ErrMalformed
	}
	return HelloWithCookie{Cookie(packet[HeaderSize:]), HelloFlags(packet[cookiePrefixSize-1]), hello}, nil
}
