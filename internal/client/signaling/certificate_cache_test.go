package signaling

import (
	"crypto/ed25519"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestCertificateCacheAcceptsOnlyWhatWasSigned(t *testing.T) {
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	root, key := [ed25519.PublicKeySize]byte(private.Public().(ed25519.PublicKey)), wire.Key{1}
	signed := wire.SignCertificate(private, key, 0)
	var cache CertificateCache
	for range 2 {
		if !cache.verifySignature(signed, root, key) {
			t.Error("the valid certificate was rejected")
		}
		for change, isAccepted := range map[string]bool{
			"root":      cache.verifySignature(signed, [ed25519.PublicKeySize]byte{2}, key),
			"key":       cache.verifySignature(signed, root, wire.Key{2}),
			"expiry":    cache.verifySignature(wire.Certificate{Signature: signed.Signature, Expires: 7}, root, key),
			"signature": cache.verifySignature(wire.Certificate{Signature: make([]byte, ed25519.SignatureSize), Expires: signed.Expires}, root, key),
		} {
			if isAccepted {
				t.Errorf("a certificate with another %s was accepted", change)
			}
		}
	}
}
