package dedicated

import (
	"cmp"
	"fmt"
	"net"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// setPublicHost copies the host of text, and its port if it has one, to address.
// Blank text changes nothing. configuredPort is Config.Port.
func setPublicHost(address *wire.DedicatedAddress, text string, configuredPort uint16) (err error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil
	}
	if strings.Contains(text, "/") {
		return fmt.Errorf("%q is a URL", text)
	}
	host, port, splitErr := net.SplitHostPort(text)
	if splitErr != nil {
		address.Host, err = wire.ParseHost(strings.Trim(text, "[]"))
		return err
	}
	address.Port, err = wire.ParsePort(port)
	if err != nil {
		return err
	}
	if configuredPort == 0 {
		return fmt.Errorf("%q has a port, but Config.Port is 0", text)
	}
	address.Host, err = wire.ParseHost(host)
	return err
}

// findPublicHost returns an address of e's machine that every player can reach, or "". A public
// IPv6 address beside a private IPv4 one does not count: that is a home network, behind a firewall.
func findPublicHost(e *endpoint.Endpoint) string {
	if bindAddr := e.Sockets().LocalAddr().Addr(); bindAddr.IsLoopback() {
		return bindAddr.String()
	}
	subnets, _ := e.Config().Network.Addrs() // on failure the caller's ErrNoPublicPort says what to do
	publicIPv6, hasIPv4 := "", false
	for _, subnet := range subnets {
		addr := subnet.Addr()
		hasIPv4 = hasIPv4 || addr.Is4()
		if socket.IsPublic(addr) && addr.Is4() {
			return addr.String()
		} else if socket.IsPublic(addr) {
			publicIPv6 = cmp.Or(publicIPv6, addr.String())
		}
	}
	if hasIPv4 {
		return ""
	}
	return publicIPv6
}
