package relay

import (
	"crypto/rand"
	"net/netip"
)

// newPlayerAddress returns a random address in playerRange.
func newPlayerAddress() netip.AddrPort {
	digest := make([]byte, 6)
	rand.Read(digest)
	return toPlayerAddress(digest)
}
