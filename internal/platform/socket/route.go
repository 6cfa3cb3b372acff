package socket

import "net/netip"

// Only a default route matches these destinations, which are reserved for documentation.
var documentationIPv4, documentationIPv6 = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")

// A Route is the result of a routing table lookup.
type Route struct {
	// Gateway is the next hop, or the zero value if there is none.
	Gateway netip.Addr
	// Source is this machine's address on the route.
	Source netip.Addr
}

// FindDefaultRoute returns the machine's IPv4 default route. It sends no packet.
func FindDefaultRoute() (Route, error) { return findRoute(documentationIPv4) }

// defaultSources returns the source address of each family's default route.
func defaultSources() (sources []netip.Addr) {
	for _, destination := range []netip.Addr{documentationIPv4, documentationIPv6} {
		if route, err := findRoute(destination); err == nil {
			sources = append(sources, route.Source)
		}
	}
	return sources
}
