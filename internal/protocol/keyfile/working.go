package keyfile

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Working key lets a server act for a root key that it does not hold. Its line is
//
//	punchthrough-working-key 1 EXPIRES ROOT LASTING OWN CERTIFICATE ENDORSEMENT
//
// EXPIRES is in RFC 3339 and the rest in base32, each signature as two words.
type Working struct {
	// Expires is in Unix seconds.
	Expires int64
	Root    [ed25519.PublicKeySize]byte
	// PersistentSeed is the persistent seed, which a renewal keeps. Own is the rotating seed, which it
	// replaces.
	PersistentSeed, RotatingSeed [32]byte
	// Certificate and KeySignature are the root's signatures of the two key pairs that derive from
	// Own.
	Certificate, KeySignature [ed25519.SignatureSize]byte
}

// binaryFields returns the 32-byte fields that follow the expiry, as slices of w.
func (w *Working) binaryFields() [][]byte {
	return [][]byte{w.Root[:], w.PersistentSeed[:], w.RotatingSeed[:], w.Certificate[:32], w.Certificate[32:], w.KeySignature[:32], w.KeySignature[32:]}
}

// Format returns the line that holds w.
func (w Working) Format() string {
	words := []string{working.fileTag(), version, time.Unix(w.Expires, 0).UTC().Format(time.RFC3339)}
	for _, part := range w.binaryFields() {
		words = append(words, wire.FormatKey([32]byte(part)))
	}
	return strings.Join(words, " ") + "\n"
}

// IsWorking reports whether text has the tag of a working key. It does not validate text.
func IsWorking(text string) bool { return strings.Contains(text, working.fileTag()) }

// ParseWorking parses text, which has the form of [Working.Format], as [Kind.Parse] does. It
// verifies no signature.
func ParseWorking(text string) (w Working, err error) {
	parts := w.binaryFields()
	words, err := working.splitFields(text, 1+len(parts))
	if err != nil {
		return Working{}, err
	}
	expires, err := time.Parse(time.RFC3339, words[0])
	w.Expires = expires.Unix()
	if err != nil || w.Expires <= 0 || expires.UTC().Year() > 9999 {
		return Working{}, errors.New("its third word is not a time of expiry")
	}
	for i, part := range parts {
		key, err := wire.ParseKey(words[1+i])
		if err != nil {
			return Working{}, fmt.Errorf("word %d: %w", 4+i, err)
		}
		copy(part, key[:])
	}
	return w, nil
}
