package socket

import "net/netip"

// carrierGrade is the range between a home's NAT and its carrier's (RFC 6598).
var carrierGrade = netip.MustParsePrefix("100.64.0.0/10")

// IsPublic reports whether addr is a globally routable unicast address.
func IsPublic(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !carrierGrade.Contains(addr)
}
