package wire

import (
	"crypto/ed25519"
	"encoding/binary"
	"time"
)

// ServerHelloSize is the length to which a client pads its Hello. The server's Reply is never longer, so
// it cannot amplify traffic to a spoofed address.
const ServerHelloSize = 320

// A ServerParameters is the payload of the server's handshake reply.
type ServerParameters struct {
	Certificate Certificate `cbor:"1,keyasint"`
	// ResetToken is the token that authenticates a stateless reset of this link.
	ResetToken ResetToken `cbor:"2,keyasint"`
	// SecondPort is another port on which the server answers STUN, unless a firewall blocks it.
	SecondPort uint16 `cbor:"3,keyasint,omitzero"`
	// StatusCode, if not zero, says why the server will not complete the handshake.
	StatusCode StatusCode `cbor:"4,keyasint,omitzero"`
	// HasLandmarks says that the server is a node of a cluster or has separate relays, and so sends a [LandmarkList] on request.
	HasLandmarks bool `cbor:"20,keyasint,omitzero"`
}

// A ResetToken authenticates a stateless reset. The server derives it from the link ID, so it needs no
// state for the link.
type ResetToken [16]byte

// A Certificate is the root key's signature of the server's working key.
type Certificate struct {
	Signature []byte `cbor:"1,keyasint"`
	// Expires is in Unix seconds; zero is never.
	Expires int64 `cbor:"2,keyasint,omitzero"`
}

// SignCertificate signs key with root, valid until expires in Unix seconds. Zero means no expiry.
func SignCertificate(root ed25519.PrivateKey, key Key, expires int64) Certificate {
	return Certificate{Signature: ed25519.Sign(root, encodeCertificateClaim(key, expires)), Expires: expires}
}

// Verify reports whether c is root's signature of key, and has not expired at now.
func (c Certificate) Verify(now time.Time, root [ed25519.PublicKeySize]byte, key Key) bool {
	return !c.Expired(now) && ed25519.Verify(root[:], encodeCertificateClaim(key, c.Expires), c.Signature)
}

// Expired reports whether c has expired at now.
func (c Certificate) Expired(now time.Time) bool { return c.Expires != 0 && now.Unix() >= c.Expires }

func encodeCertificateClaim(key Key, expires int64) []byte {
	return binary.BigEndian.AppendUint64(append([]byte("punchthrough certificate 1"), key[:]...), uint64(expires))
}
