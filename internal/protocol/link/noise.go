package link

import (
	"errors"
	"io"

	"github.com/cloudflare/circl/dh/x25519" //nolint:staticcheck // Protocol version 1 specifies X25519, and shipped games speak no other.
	"github.com/flynn/noise"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A keyPair is an X25519 key pair. X25519 is most of the server's CPU cost per client, and CIRCL's
// implementation takes two thirds of the time of crypto/ecdh.
type keyPair struct{ secret, public x25519.Key }

func newKeyPair(secret x25519.Key) *keyPair {
	pair := &keyPair{secret: secret}
	x25519.KeyGen(&pair.public, &pair.secret)
	return pair
}

var errLowOrder = errors.New("the public key has a low order")

// A cachingDH is the X25519 [noise.DHFunc] of one side of one handshake.
//
// flynn/noise cannot roll back a message that fails: it keeps the wrong cipher key. Each further
// attempt therefore uses a new Noise state and replays the earlier messages. cachingDH makes the
// replay exact by fixing the ephemeral key, and cheap by caching the shared secrets.
type cachingDH struct {
	// keys are the private keys. Noise holds only their indexes.
	keys [2]*keyPair
	// cachedSecrets holds the first three results, which is all that a valid handshake computes.
	cachedSecrets []sharedSecret
}

type sharedSecret struct {
	keyIndex byte
	public   wire.Key
	shared   []byte
}

const (
	staticKey = iota
	ephemeralKey
)

func newCachingDH(self Identity) *cachingDH {
	return &cachingDH{keys: [2]*keyPair{self.private, NewIdentity().private}}
}

// newNoiseState returns the initial Noise state of link id, for the initiator or the responder.
func (c *cachingDH) newNoiseState(id wire.LinkID, initiator bool) *noise.HandshakeState {
	state, err := noise.NewHandshakeState(noise.Config{
		CipherSuite:   noise.NewCipherSuite(c, noise.CipherChaChaPoly, noise.HashSHA256),
		Pattern:       noise.HandshakeXX,
		Initiator:     initiator,
		Prologue:      wire.HandshakePrologue(id),
		StaticKeypair: c.noiseKeyPair(staticKey),
	})
	if err != nil {
		panic(err) // only a pre-shared key can be invalid, and none is used
	}
	return state
}

func (c *cachingDH) noiseKeyPair(index byte) noise.DHKey {
	return noise.DHKey{Private: []byte{index}, Public: c.keys[index].public[:]}
}

func (c *cachingDH) GenerateKeypair(io.Reader) (noise.DHKey, error) {
	return c.noiseKeyPair(ephemeralKey), nil
}
func (c *cachingDH) DHLen() int     { return len(wire.Key{}) }
func (c *cachingDH) DHName() string { return "25519" }

func (c *cachingDH) DH(private, public []byte) ([]byte, error) {
	for _, p := range c.cachedSecrets {
		if p.keyIndex == private[0] && p.public == wire.Key(public) {
			return p.shared, nil
		}
	}
	var shared x25519.Key
	if !x25519.Shared(&shared, &c.keys[private[0]].secret, (*x25519.Key)(public)) {
		return nil, errLowOrder
	}
	if len(c.cachedSecrets) < 3 {
		c.cachedSecrets = append(c.cachedSecrets, sharedSecret{private[0], wire.Key(public), shared[:]})
	}
	return shared[:], nil
}
