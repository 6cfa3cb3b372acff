package token

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"

	"github.com/MicahParks/jwkset"
)

const (
	// maxJWKSSize is the size limit of a JWKS in bytes. A key with its certificate takes about 2 KiB.
	maxJWKSSize = 256 << 10
	// maxJWKSKeys is the maximum number of signature keys in a JWKS.
	maxJWKSKeys = 100
	// minRSABits is from RFC 7518 §3.3. maxRSABits bounds the cost of verifying a forged token.
	minRSABits, maxRSABits = 2048, 8192
)

// A signatureKey is a public key from a JWKS. id and algorithm are empty if the JWKS omits them.
type signatureKey struct {
	id, algorithm string
	publicKey     any
}

// parseJWKS returns the signature keys of the JWK Set in document. It skips keys of another type or use
// (RFC 7517 §5), and fails if none remains.
func parseJWKS(document string) ([]signatureKey, error) {
	set, _, err := jwkset.NewSetFromRawJSON([]byte(document), jwkset.JWKReadOptions{})
	if err != nil {
		return nil, errors.New(`the document is not a JWKS; expected a JSON object with a "keys" array, as at an issuer's jwks_uri`)
	}
	entries, _ := set.KeyReadAll(context.Background()) // a Set never fails
	var keys []signatureKey
	for _, entry := range entries {
		if fields := entry.MarshalPublic(); allowsVerification(fields) && isSupportedKey(entry.Key()) {
			keys = append(keys, signatureKey{fields.KID, string(fields.ALG), entry.Key()})
		}
	}
	if len(keys) == 0 || len(keys) > maxJWKSKeys {
		return nil, fmt.Errorf("the JWKS has %d signature keys of type RSA (%d to %d bits), ECDSA or Ed25519; expected from 1 to %d",
			len(keys), minRSABits, maxRSABits, maxJWKSKeys)
	}
	return keys, nil
}

func allowsVerification(fields jwkset.JWKMarshal) bool {
	return (fields.USE == "" || fields.USE == "sig") && (len(fields.KEYOPS) == 0 || slices.Contains(fields.KEYOPS, "verify"))
}

func isSupportedKey(key any) bool {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() >= minRSABits && key.N.BitLen() <= maxRSABits
	case *ecdsa.PublicKey, ed25519.PublicKey:
		return true
	}
	return false
}

// matchesHeader reports whether k may verify a token whose header has keyID, which may be empty, and algorithm.
func (k signatureKey) matchesHeader(keyID, algorithm string) bool {
	return (keyID == "" || k.id == "" || k.id == keyID) && (k.algorithm == "" || k.algorithm == algorithm)
}
