package relay

import (
	"net/netip"
	"slices"
)

// A permissionScope is the set of ports at a peer's IP address that a permission covers.
type permissionScope uint8

const (
	scopeNone permissionScope = iota
	// scopeAllocations covers only this relay's allocations, which are reached in process.
	scopeAllocations
	scopeAnyPort
)

// deniedRanges are outside the public Internet, or can route to addresses outside it.
var deniedRanges = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),        // this network
	netip.MustParsePrefix("10.0.0.0/8"),       // private
	netip.MustParsePrefix("100.64.0.0/10"),    // behind a carrier's NAT
	netip.MustParsePrefix("127.0.0.0/8"),      // loopback
	netip.MustParsePrefix("168.63.129.16/32"), // Azure's platform, from inside each machine
	netip.MustParsePrefix("169.254.0.0/16"),   // link-local, and clouds' metadata
	netip.MustParsePrefix("172.16.0.0/12"),    // private
	netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
	netip.MustParsePrefix("192.0.2.0/24"),     // documentation
	netip.MustParsePrefix("192.88.99.0/24"),   // 6to4 relays
	netip.MustParsePrefix("192.168.0.0/16"),   // private
	netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking
	netip.MustParsePrefix("198.51.100.0/24"),  // documentation
	netip.MustParsePrefix("203.0.113.0/24"),   // documentation
	netip.MustParsePrefix("224.0.0.0/4"),      // multicast
	netip.MustParsePrefix("240.0.0.0/4"),      // reserved, and broadcast
	netip.MustParsePrefix("::/96"),            // unspecified, loopback, IPv4-compatible
	netip.MustParsePrefix("64:ff9b::/96"),     // NAT64
	netip.MustParsePrefix("64:ff9b:1::/48"),   // local NAT64
	netip.MustParsePrefix("100::/64"),         // discard
	netip.MustParsePrefix("2001::/32"),        // Teredo
	netip.MustParsePrefix("2001:db8::/32"),    // documentation
	netip.MustParsePrefix("2002::/16"),        // 6to4
	netip.MustParsePrefix("fc00::/7"),         // unique local
	netip.MustParsePrefix("fe80::/10"),        // link-local
	netip.MustParsePrefix("fec0::/10"),        // site-local
	netip.MustParsePrefix("ff00::/8"),         // multicast
}

// scopeForPeer returns the scope that a permission of a for peer would have. The caller holds the
// table's lock.
func (c *controlPlane) scopeForPeer(a *allocation, peer netip.Addr) permissionScope {
	switch {
	case a.user.player && playerRange.Contains(peer):
		return scopeAllocations
	case a.user.player || playerRange.Contains(peer):
		return scopeNone
	case anyPrefixContains(c.allowPeers, peer):
		return scopeAnyPort
	case c.table.perRelayedIP[peer] > 0:
		return scopeAllocations
	case anyPrefixContains(deniedRanges, peer) || c.host.isOwnAddress(peer):
		return scopeNone
	default:
		return scopeAnyPort
	}
}

func anyPrefixContains(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}
