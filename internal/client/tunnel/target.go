package tunnel

import (
	"context"
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A route is one address at which the game may listen.
type route struct {
	address netip.AddrPort
	// acceptsPlayerAddress says that a socket bound to a player's address can reach address.
	acceptsPlayerAddress bool
}

// A target is the routes to one shared port, in the order in which they are tried.
type target []route

// newTarget returns the routes for address. 127.0.0.1 has ::1 as a second route, because a game
// that listens on "localhost" may have bound either.
func newTarget(address netip.AddrPort) target {
	routes := target{{address, canConnect(deriveAddress(Identity{}, 0), address)}}
	alternative := netip.AddrPortFrom(ipv6Loopback, address.Port())
	if address.Addr() == ipv4Loopback && canConnect(ipv6Loopback, alternative) {
		routes = append(routes, route{address: alternative})
	}
	return routes
}

// canConnect reports whether the system has source, and a route from it to destination. It sends nothing.
func canConnect(source netip.Addr, destination netip.AddrPort) bool {
	conn, err := socket.DialUDPConn(context.Background(), "udp", netip.AddrPortFrom(source, 0), destination)
	if err != nil {
		return false
	}
	conn.Close()
	return true
}

// selectSource returns the local address for a socket of the player at playerAddress. The zero
// value leaves the choice to the system.
func (r route) selectSource(playerAddress netip.Addr) netip.AddrPort {
	if !r.acceptsPlayerAddress {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(playerAddress, 0)
}

// explainSharedAddress returns why r does not accept players' addresses.
func (r route) explainSharedAddress() string {
	switch address := r.address.Addr(); {
	case address.Is6():
		return "it listens only on IPv6, which has one loopback address"
	case address.IsLoopback():
		return "this system has no loopback address other than 127.0.0.1"
	}
	return "it does not listen on this machine's loopback interface"
}
