package wire

import (
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"time"
)

// These prefixes give domain separation to a result's two signatures.
const (
	resultContext    = "punchthrough result 1"
	resultKeyContext = "punchthrough result key 1"
)

// A Result is the outcome of a round, as voted by its players.
type Result struct {
	Origin SessionOrigin `cbor:"1,keyasint"`
	Round  uint32        `cbor:"2,keyasint"`
	// Decided is in Unix milliseconds.
	Decided int64 `cbor:"3,keyasint"`
	// Disputed is true if no outcome had a majority. Outcome is then empty.
	Disputed bool     `cbor:"4,keyasint,omitzero"`
	Outcome  string   `cbor:"5,keyasint,omitzero"`
	Roster   []Player `cbor:"6,keyasint"`
	// Dissented voted for another outcome, and Absent for none.
	Dissented []MemberID `cbor:"7,keyasint,omitempty"`
	Absent    []MemberID `cbor:"8,keyasint,omitempty"`
}

// A SignedResult is a result that can be verified with only the root key in the server's URL.
type SignedResult struct {
	Result    []byte `cbor:"1,keyasint"`
	Signature []byte `cbor:"2,keyasint"`
	// Key made Signature. The next field is the root key's signature of Key and Expires.
	Key          [ed25519.PublicKeySize]byte `cbor:"3,keyasint"`
	KeySignature []byte                      `cbor:"4,keyasint"`
	// Expires is in Unix seconds. Key is valid only for results decided before then. Zero means never.
	Expires int64 `cbor:"5,keyasint,omitzero"`
}

// A ResultSigner is a working key that the root key has signed.
type ResultSigner struct {
	Key          ed25519.PrivateKey
	KeySignature []byte
	Expires      int64
}

// NewResultSigner signs key with root, valid until expires in Unix seconds. Zero means no expiry.
func NewResultSigner(root, key ed25519.PrivateKey, expires int64) ResultSigner {
	return ResultSigner{key, ed25519.Sign(root, encodeResultKeyClaim(key.Public().(ed25519.PublicKey), expires)), expires}
}

func encodeResultKeyClaim(key ed25519.PublicKey, expires int64) []byte {
	return binary.BigEndian.AppendUint64(append([]byte(resultKeyContext), key...), uint64(expires))
}

// Sign returns result, decided at now, as an encoded [SignedResult].
func (s ResultSigner) Sign(now time.Time, result Result) []byte {
	result.Decided = now.UnixMilli()
	signed := SignedResult{Result: Encode(result), Key: [32]byte(s.Key.Public().(ed25519.PublicKey)), KeySignature: s.KeySignature, Expires: s.Expires}
	signed.Signature = ed25519.Sign(s.Key, append([]byte(resultContext), signed.Result...))
	return Encode(signed)
}

// ErrNotSigned means that a result does not have the server's valid signature.
var ErrNotSigned = errors.New("the result was not signed by this server, or has been changed")

// VerifyResult returns [ErrNotSigned] unless encoded is a [SignedResult] that chains to root. A result
// remains valid after its signing key has expired.
func VerifyResult(root [ed25519.PublicKeySize]byte, encoded []byte) error {
	signed, err := Decode[SignedResult](encoded)
	if err != nil || !ed25519.Verify(root[:], encodeResultKeyClaim(signed.Key[:], signed.Expires), signed.KeySignature) ||
		!ed25519.Verify(signed.Key[:], append([]byte(resultContext), signed.Result...), signed.Signature) {
		return ErrNotSigned
	}
	if result, err := Decode[Result](signed.Result); err != nil || signed.Expires != 0 && result.Decided/1000 >= signed.Expires {
		return ErrNotSigned
	}
	return nil
}

// DecodeUnverifiedResult returns the result in an encoded SignedResult, without checking it.
func DecodeUnverifiedResult(encoded []byte) (Result, error) {
	signed, err := Decode[SignedResult](encoded)
	if err != nil {
		return Result{}, err
	}
	return Decode[Result](signed.Result)
}
