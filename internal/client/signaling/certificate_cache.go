package signaling

import (
	"bytes"
	"crypto/ed25519"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A CertificateCache holds the last certificate whose signature was valid, so that clients which share it verify that
// once. The zero value is empty, and a nil cache verifies every time. It is not safe for concurrent use.
type CertificateCache struct {
	root        [ed25519.PublicKeySize]byte
	key         wire.Key
	certificate *wire.Certificate
}

// verifySignature reports whether root has signed certificate for key. It does not check the expiry.
func (c *CertificateCache) verifySignature(certificate wire.Certificate, root [ed25519.PublicKeySize]byte, key wire.Key) bool {
	if c != nil && c.certificate != nil && c.root == root && c.key == key &&
		c.certificate.Expires == certificate.Expires && bytes.Equal(c.certificate.Signature, certificate.Signature) {
		return true
	}
	isValid := certificate.Verify(time.Time{}, root, key)
	if isValid && c != nil {
		*c = CertificateCache{root, key, &certificate}
	}
	return isValid
}
