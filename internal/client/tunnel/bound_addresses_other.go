//go:build !linux

package tunnel

import (
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// listBoundAddresses returns an address of this machine at which port is in use, if there is one. It
// binds each address for an instant. The unspecified addresses come last, because they may count as
// in use when any other is.
func listBoundAddresses(port Port) ([]netip.Addr, error) {
	subnets, err := socket.System.Addrs()
	candidates := []netip.Addr{ipv4Loopback, ipv6Loopback}
	for _, subnet := range subnets {
		candidates = append(candidates, subnet.Addr())
	}
	for _, ip := range append(candidates, netip.IPv4Unspecified(), netip.IPv6Unspecified()) {
		if !canBind(port.Protocol, netip.AddrPortFrom(ip, port.Number)) && canBind(port.Protocol, netip.AddrPortFrom(ip, 0)) {
			return []netip.Addr{ip}, nil
		}
	}
	return nil, err
}
