//go:build !linux

package socket

import (
	"net/netip"

	"github.com/libp2p/go-netroute"
)

func findRoute(destination netip.Addr) (Route, error) {
	router, err := netroute.New()
	if err != nil {
		return Route{}, err
	}
	_, gatewayIP, sourceIP, err := router.Route(destination.AsSlice())
	gateway, _ := netip.AddrFromSlice(gatewayIP)
	source, _ := netip.AddrFromSlice(sourceIP)
	return Route{gateway.Unmap(), source.Unmap()}, err
}
