package wire

import (
	"crypto/sha256"
	"encoding/binary"
)

// MaxRelays is how many relays a server can offer.
const MaxRelays = 16

// A RelayGrant holds the address and the credentials for allocating on a TURN server.
type RelayGrant struct {
	// Address is the relay's HOST:PORT, or empty when the server is the relay.
	Address  string `cbor:"1,keyasint,omitzero"`
	Username string `cbor:"2,keyasint"`
	Password string `cbor:"3,keyasint"`
	// TLSPort is the relay's TLS port, or zero.
	TLSPort uint16 `cbor:"4,keyasint,omitzero"`
}

// A RelayID identifies a relay in messages between peers. It is never zero.
type RelayID uint32

// ID returns the relay's identifier, which depends only on g.Address.
func (g RelayGrant) ID() RelayID {
	sum := sha256.Sum256([]byte(g.Address))
	return RelayID(binary.BigEndian.Uint32(sum[:]) | 1)
}

// UnusableRTT is the RTT reported for a relay that is unresponsive, rejects the client or is draining.
const UnusableRTT = 1<<16 - 1

// A RelayRTT is one side's RTT to a relay.
type RelayRTT struct {
	ID     RelayID `cbor:"1,keyasint"`
	Millis uint16  `cbor:"2,keyasint,omitzero"`
}
