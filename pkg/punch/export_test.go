package punch

import "github.com/punchthrough-net/punchthrough/internal/protocol/link"

// NewIdentityWithVersion returns the identity of a release that has only this protocol version.
func NewIdentityWithVersion(version uint16) Identity {
	identity := link.NewIdentity()
	identity.Versions = link.Versions{Min: version, Max: version}
	return Identity{&identity}
}
