// Package serverkey derives a rendezvous server's keys from its seed, and
// implements what they protect: tickets, stable codes, session passwords and
// signed results. It does no I/O.
package serverkey

import (
	"crypto/ed25519"
	cryptorand "crypto/rand"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/keyfile"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Seed is a secret from which keys derive. All of a server's keys derive from
// one, so a restarted server has the same identity:
//
//	the server's seed
//	├─ root key         in the URL; signs the keys under the rotating seed
//	├─ rotating seed    Noise, results; each working key has a new one
//	└─ persistent seed  tickets, cookies, resets, stable codes, passwords, relay; a renewal keeps it
//
// A [keyfile.Working] holds the last two, so the root key can stay offline.
type Seed [32]byte

func (s Seed) deriveKey(label string) []byte { return wire.DeriveKey(s, label) }

func (s Seed) deriveRootKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(s.deriveKey("root")) }

func (s Seed) deriveResultKey() ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(s.deriveKey("results"))
}

func (s Seed) deriveIdentity() link.Identity {
	return link.IdentityFromSeed([32]byte(s.deriveKey("noise")))
}

// Root returns the public key in the server's URL.
func (s Seed) Root() [ed25519.PublicKeySize]byte {
	return [ed25519.PublicKeySize]byte(s.deriveRootKey().Public().(ed25519.PublicKey))
}

// Keys returns the keys of a server that holds s itself. They never expire.
func (s Seed) Keys() *Keys {
	return newKeys(s.certifySeeds(Seed(s.deriveKey("lasting")), Seed(s.deriveKey("own")), 0))
}

// IssueWorkingKey returns a working key that is valid until expires. It shares the
// persistent seed of previous, so each accepts what the other has issued. If
// previous is nil, it shares no secret with any other key.
func (s Seed) IssueWorkingKey(previous *Keys, expires time.Time) keyfile.Working {
	var persistentSeed, rotatingSeed Seed
	cryptorand.Read(rotatingSeed[:])
	if previous == nil {
		cryptorand.Read(persistentSeed[:])
	} else {
		persistentSeed = previous.persistentSeed
	}
	return s.certifySeeds(persistentSeed, rotatingSeed, expires.Unix())
}

// certifySeeds signs the keys under both seeds with the root key. expires is in Unix seconds, or zero for never.
func (s Seed) certifySeeds(persistentSeed, rotatingSeed Seed, expires int64) keyfile.Working {
	rootKey, combined := s.deriveRootKey(), rotatingSeed.combineWith(persistentSeed)
	return keyfile.Working{
		Expires: expires, Root: s.Root(), PersistentSeed: persistentSeed, RotatingSeed: rotatingSeed,
		Certificate:  [ed25519.SignatureSize]byte(wire.SignCertificate(rootKey, combined.deriveIdentity().Key(), expires).Signature),
		KeySignature: [ed25519.SignatureSize]byte(wire.NewResultSigner(rootKey, combined.deriveResultKey(), expires).KeySignature),
	}
}

// combineWith derives a seed from s and other, so that the root key's signatures fail if either is corrupted.
func (s Seed) combineWith(other Seed) Seed { return Seed(s.deriveKey("with " + string(other[:]))) }
