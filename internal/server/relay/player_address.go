package relay

import (
	"encoding/binary"
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// playerRange holds players' relayed addresses. It is in the reserved class E,
// which the Internet does not route.
var playerRange = netip.MustParsePrefix("240.0.0.0/5")

// selectPlayerAddress returns a free address for the Allocate request r, derived from its user and its addresses.
// After a restart of the relay both peers get their addresses back, so their game resumes without waiting for the
// signaling server to pass new ones.
func (t *allocationTable) selectPlayerAddress(r *request) netip.AddrPort {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for attempt := 0; ; attempt++ {
		address := toPlayerAddress(wire.MAC([]byte(r.secret), "relayed address", r.user.name, r.client.remote.String(), r.client.local.String(), attempt))
		if t.byRelayed[address] == nil {
			return address
		}
	}
}

// toPlayerAddress maps the first 6 bytes of digest to one of 2^42 addresses in playerRange.
func toPlayerAddress(digest []byte) netip.AddrPort {
	ip := [4]byte{240 | digest[0]&7, digest[1], digest[2], digest[3]}
	return netip.AddrPortFrom(netip.AddrFrom4(ip), 1<<15|binary.BigEndian.Uint16(digest[4:]))
}
