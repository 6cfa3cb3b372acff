package punch

import (
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/keyfile"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Key is the public name of an endpoint, which no other can claim. A game
// can keep keys to recognise or ban players who have a saved [Identity].
type Key [32]byte

// String gives the key as 52 letters and digits.
func (k Key) String() string { return wire.FormatKey(k) }

// MarshalText gives the key as String does.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what MarshalText wrote, in either case and with any spaces around it.
func (k *Key) UnmarshalText(text []byte) error {
	key, err := wire.ParseKey(strings.TrimSpace(string(text)))
	if err != nil {
		return endpoint.Classify(ErrInvalid, err)
	}
	*k = key
	return nil
}

// An Identity is the secret behind a [Key]. The zero value is none.
type Identity struct{ private *link.Identity }

// NewIdentity returns a random identity.
func NewIdentity() Identity { return Identity{new(link.NewIdentity())} }

// LoadIdentity returns the identity saved in a file, which it creates, readable
// by its owner alone, if there is none.
func LoadIdentity(path string) (Identity, error) {
	seed, _, err := keyfile.Player.Load(path)
	if err != nil {
		return Identity{}, endpoint.Classify(ErrIdentityFile, err)
	}
	return Identity{new(link.IdentityFromSeed(seed))}, nil
}

// Key returns the identity's public key, which is zero for the zero Identity.
func (id Identity) Key() Key {
	if id.private == nil {
		return Key{}
	}
	return Key(id.private.Key())
}

// MarshalBinary gives the secret, for a game that stores it itself. It is not
// MarshalText so that a log line cannot pick it up.
func (id Identity) MarshalBinary() ([]byte, error) {
	if id.private == nil {
		return nil, endpoint.Invalidf("save an identity: it is the zero value; make one with NewIdentity")
	}
	return []byte(keyfile.Player.Format(id.private.Seed())), nil
}

// UnmarshalBinary reads what MarshalBinary wrote.
func (id *Identity) UnmarshalBinary(data []byte) error {
	seed, err := keyfile.Player.Parse(string(data))
	if err != nil {
		return endpoint.Invalidf("read an identity: %w", err)
	}
	id.private = new(link.IdentityFromSeed(seed))
	return nil
}
