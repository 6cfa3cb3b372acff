package wire

import (
	"errors"
	"fmt"
	"slices"
)

// This file has the formats specific to dedicated servers. They share the handshake, resets and heartbeats
// with the rendezvous server.

// An AdmissionRequest is a client's first reliable message to a dedicated server. The server's first is a [Status],
// whose zero value admits the client. All later messages belong to the game.
type AdmissionRequest struct {
	Game     Game     `cbor:"1,keyasint,omitzero"`
	Password Password `cbor:"2,keyasint,omitzero"`
}

// DirectSegment follows the key in a dedicated server's address. No code has its length.
const DirectSegment = "direct"

// A DedicatedAddress says where a dedicated server is and which key it must
// prove: punch://HOST:PORT/KEY/direct.
type DedicatedAddress struct {
	Host string
	Port uint16
	Key  Key
}

// ParseDedicatedAddress parses text, which may have the surroundings that [CutServerURL] ignores.
func ParseDedicatedAddress(text string) (DedicatedAddress, error) {
	server, rest, err := CutServerURL(text)
	switch {
	case err != nil:
		err = errors.Unwrap(err)
	case len(rest) == 0:
		err = errors.New("it ends at the key, as a rendezvous server's URL does")
	case !slices.Equal(rest, []string{DirectSegment}):
		err = errors.New("it does not end in /" + DirectSegment)
	default:
		return DedicatedAddress{server.Host, server.Port, server.Root}, nil
	}
	return DedicatedAddress{}, fmt.Errorf("bad address: %w; use the whole of the dedicated server's, punch://HOST:PORT/KEY/direct", err)
}

// URL returns the address without its last segment.
func (a DedicatedAddress) URL() ServerURL { return ServerURL{Host: a.Host, Port: a.Port, Root: a.Key} }

// String formats the address.
func (a DedicatedAddress) String() string { return a.URL().FormatWithSegments(DirectSegment) }
