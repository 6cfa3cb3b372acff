package wire

import (
	"bytes"
	"fmt"
	"net/netip"

	"github.com/fxamacker/cbor/v2"
)

// The decoder's limits exceed what any defined message needs, and bound the cost of a malicious one.
var decoder = must(cbor.DecOptions{
	MaxNestedLevels:  8,
	MaxArrayElements: 8192,
	MaxMapPairs:      1024,
	IndefLength:      cbor.IndefLengthForbidden,
	TagsMd:           cbor.TagsForbidden,
}.DecMode())

// The encoder is deterministic, which tickets and record diffs rely on.
var encoder = must(cbor.CoreDetEncOptions().UserBufferEncMode())

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Encode returns the CBOR encoding of message, which must be built from this package's types.
func Encode(message any) []byte { return must(encoder.Marshal(message)) }

// An Encoder is [Encode] with a reusable buffer. The zero value is ready to use.
type Encoder struct{ buffer bytes.Buffer }

// Encode returns the CBOR encoding of message, which is valid until the next call.
func (e *Encoder) Encode(message any) []byte {
	e.buffer.Reset()
	return must(&e.buffer, encoder.MarshalToBuffer(message, &e.buffer)).Bytes()
}

// Decode parses data as a T and ignores unknown fields. The result shares no memory with data. An error
// matches [ErrMalformed].
func Decode[T any](data []byte) (T, error) {
	var message T
	if err := decoder.Unmarshal(data, &message); err != nil {
		return message, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return message, nil
}

// An Addr is an address in a message: 4 or 16 bytes of IP, then the port.
type Addr struct{ netip.AddrPort }

// MarshalBinary returns the wire encoding, which is empty for the zero Addr.
func (a Addr) MarshalBinary() ([]byte, error) {
	if !a.IsValid() {
		return []byte{}, nil
	}
	return append(a.Addr().AsSlice(), byte(a.Port()>>8), byte(a.Port())), nil
}

// UnmarshalBinary parses data, and converts an IPv4-mapped address to IPv4.
func (a *Addr) UnmarshalBinary(data []byte) error {
	if len(data) == 0 {
		*a = Addr{}
		return nil
	}
	split := max(len(data)-2, 0)
	ip, ok := netip.AddrFromSlice(data[:split])
	if !ok {
		return fmt.Errorf("address length is %d bytes; expected 0, 6 or 18", len(data))
	}
	a.AddrPort = netip.AddrPortFrom(ip.Unmap(), uint16(data[split])<<8|uint16(data[split+1]))
	return nil
}
