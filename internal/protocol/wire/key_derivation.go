package wire

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
)

// DeriveKey returns the HKDF-SHA256 key of seed for the purpose named by label.
func DeriveKey(seed [32]byte, label string) []byte {
	key, err := hkdf.Key(sha256.New, seed[:], nil, "punchthrough 1 "+label, sha256.Size)
	if err != nil {
		panic(err) // only for lengths that SHA-256 cannot give
	}
	return key
}

// MAC returns the HMAC-SHA256, under key, of fields encoded as a CBOR array.
func MAC(key []byte, fields ...any) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(Encode(fields))
	return h.Sum(nil)
}
