package serverkey

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
	"github.com/punchthrough-net/punchthrough/internal/protocol/keyfile"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Keys are the keys that a running server uses. They are immutable.
type Keys struct {
	root           [ed25519.PublicKeySize]byte
	persistentSeed Seed
	identity       link.Identity
	certificate    wire.Certificate
	resultSigner   wire.ResultSigner
	secrets        acceptor.Secrets

	ticketKey, codeKey, passwordKey []byte
}

func newKeys(working keyfile.Working) *Keys {
	persistentSeed := Seed(working.PersistentSeed)
	combined := Seed(working.RotatingSeed).combineWith(persistentSeed)
	return &Keys{
		root:           working.Root,
		persistentSeed: persistentSeed,
		identity:       combined.deriveIdentity(),
		certificate:    wire.Certificate{Signature: working.Certificate[:], Expires: working.Expires},
		resultSigner:   wire.ResultSigner{Key: combined.deriveResultKey(), KeySignature: working.KeySignature[:], Expires: working.Expires},
		codeKey:        persistentSeed.deriveKey("codes"),
		ticketKey:      persistentSeed.deriveKey("tickets"),
		passwordKey:    persistentSeed.deriveKey("passwords"),
		secrets:        acceptor.NewSecrets(persistentSeed),
	}
}

// ParseKeys parses text as a server key or a working key. It accepts a working key that has expired.
func ParseKeys(text string) (*Keys, error) {
	if !keyfile.IsWorking(text) {
		seed, err := keyfile.Server.Parse(text)
		if err != nil {
			return nil, err
		}
		return Seed(seed).Keys(), nil
	}
	working, err := keyfile.ParseWorking(text)
	if err != nil {
		return nil, err
	}
	k, lastValid := newKeys(working), time.Unix(working.Expires-1, 0)
	if !k.certificate.Verify(lastValid, k.root, k.identity.Key()) || wire.VerifyResult(k.root, k.SignResult(lastValid, wire.Result{})) != nil {
		return nil, errors.New("it has been changed since its root signed it")
	}
	return k, nil
}

// Root returns the public key in the server's URL.
func (k *Keys) Root() [ed25519.PublicKeySize]byte { return k.root }

// Expires returns when clients stop accepting these keys, or the zero time for never.
func (k *Keys) Expires() time.Time {
	if k.certificate.Expires == 0 {
		return time.Time{}
	}
	return time.Unix(k.certificate.Expires, 0).UTC()
}

// SeedFingerprint returns a public fingerprint of the persistent seed. Keys with the
// same fingerprint accept each other's tickets.
func (k *Keys) SeedFingerprint() string {
	return hex.EncodeToString(k.persistentSeed.deriveKey("lineage")[:4])
}

// RelaySecret returns the secret that is shared with the built-in relay.
func (k *Keys) RelaySecret() string { return hex.EncodeToString(k.persistentSeed.deriveKey("relay")) }

// Identity returns the server's static Noise key pair.
func (k *Keys) Identity() link.Identity { return k.identity }

// Certificate returns the root key's signature of [Keys.Identity].
func (k *Keys) Certificate() wire.Certificate { return k.certificate }

// Secrets returns the secrets for stateless resets and address validation.
func (k *Keys) Secrets() *acceptor.Secrets { return &k.secrets }

// SignResult returns result encoded and signed at time now.
func (k *Keys) SignResult(now time.Time, result wire.Result) []byte {
	return k.resultSigner.Sign(now, result)
}

// StableCode returns the code that is derived from owner, game and the session's name.
func (k *Keys) StableCode(owner wire.Key, game wire.Game, name string) wire.Code {
	return wire.NewCodeFrom(rand.NewChaCha8([32]byte(wire.MAC(k.codeKey, owner, game, name))))
}
