package acceptor

import (
	"crypto/hmac"
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// ResetSize is the length of a stateless reset, and so the minimum length of a packet that may be
// answered with one.
const ResetSize = wire.HeaderSize + len(wire.ResetToken{})

// Secrets holds the keys from which a server computes reset tokens and address cookies, so that it
// stores neither.
type Secrets struct{ resetKey, cookieKey []byte }

// NewSecrets derives the keys from seed, so a server that restarts with the same seed can reset its
// earlier links.
func NewSecrets(seed [32]byte) Secrets {
	return Secrets{wire.DeriveKey(seed, "resets"), wire.DeriveKey(seed, "cookies")}
}

// ResetToken returns the token that authenticates a reset of link id. It depends on node, so that
// one cluster node cannot reset a link that another holds.
func (s Secrets) ResetToken(node string, id wire.LinkID) wire.ResetToken {
	return wire.ResetToken(wire.MAC(s.resetKey, node, id))
}

// AppendReset appends to packet a stateless reset, which tells the client that node has no state
// for link id.
func (s Secrets) AppendReset(packet []byte, node string, id wire.LinkID) []byte {
	return wire.AppendReset(packet, id, s.ResetToken(node, id))
}

// ValidateAddress validates from, a new source address of link id; isStream says which transport it uses.
// It returns nil if presented is the cookie for that address, and otherwise an encoded control
// message that carries the cookie.
func (s Secrets) ValidateAddress(id wire.LinkID, from netip.AddrPort, isStream bool, presented wire.Cookie) []byte {
	cookie := wire.Cookie(wire.MAC(s.cookieKey, id, wire.Addr{AddrPort: from}, isStream))
	if hmac.Equal(cookie[:], presented[:]) {
		return nil
	}
	return wire.Encode(wire.ServerControlDatagram{Challenge: &cookie})
}
