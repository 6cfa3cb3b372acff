package link

import (
	"crypto/rand"
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Versions is a range of protocol versions, both ends included.
type Versions = wire.VersionRange

// A VersionError reports that two ends have no protocol version in common.
type VersionError struct{ Ours, Theirs Versions }

func (e *VersionError) Error() string {
	older := "the other side"
	if e.Ours.Max < e.Theirs.Max {
		older = "this side"
	}
	return fmt.Sprintf("this side speaks protocol version %v and the other %v; update %s", e.Ours, e.Theirs, older)
}

// An Identity is an endpoint's private key with the protocol versions that it supports. The zero
// value is not usable.
type Identity struct {
	private *keyPair
	// Versions is the range that the endpoint offers in handshakes. The constructors set it to the
	// versions that this package implements.
	Versions Versions
}

// NewIdentity returns a random identity.
func NewIdentity() Identity {
	var seed [32]byte
	rand.Read(seed[:])
	return IdentityFromSeed(seed)
}

// IdentityFromSeed returns the identity whose X25519 private key is seed.
func IdentityFromSeed(seed [32]byte) Identity {
	return Identity{newKeyPair(seed), Versions{Min: 1, Max: 1}}
}

// Key returns the public key.
func (id Identity) Key() wire.Key { return wire.Key(id.private.public) }

// Seed returns the secret from which [IdentityFromSeed] restores the identity.
func (id Identity) Seed() [32]byte { return id.private.secret }
