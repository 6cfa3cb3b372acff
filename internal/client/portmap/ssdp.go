package portmap

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

const (
	gatewayDevice = "urn:schemas-upnp-org:device:InternetGatewayDevice:"
	// legacyGatewayDevice is from DSL Forum TR-064.
	legacyGatewayDevice = "urn:dslforum-org:device:InternetGatewayDevice:"
	// maxAlternatives bounds the devices that are tried if there is no preferred one.
	maxAlternatives = 4
)

// findSubnet returns the subnet of this machine's address local, or the zero value if it is unknown.
func findSubnet(local netip.Addr) netip.Prefix {
	subnets, _ := socket.System.Addrs() // without a subnet, only the gateway's responses are accepted
	for _, subnet := range subnets {
		if subnet.Addr() == local {
			return subnet
		}
	}
	return netip.Prefix{}
}

// searchSSDP returns the description URLs of gateway devices on subnet: the preferred one as soon as it
// responds, or else the others when the search times out. Each URL's host is an IP address.
func (g gateway) searchSSDP(ctx context.Context, subnet netip.Prefix) ([]*url.URL, error) {
	conn, err := g.listenUDP()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	sendTo := func(to netip.AddrPort) (err error) {
		// Version 2 devices must also respond to a search for version 1.
		const request = "M-SEARCH * HTTP/1.1\r\nHOST: %v\r\nMAN: \"ssdp:discover\"\r\nMX: 1\r\nST: %s1\r\n\r\n"
		for _, deviceType := range []string{gatewayDevice, legacyGatewayDevice} {
			_, err = conn.WriteToUDPAddrPort(fmt.Appendf(nil, request, to, deviceType), to)
		}
		return err
	}
	var alternatives []*url.URL
	handleResponse := func(sender netip.Addr, packet []byte) (*url.URL, error) {
		location, isPreferred, err := g.parseSearchResponse(subnet, sender, packet)
		if err != nil || isPreferred {
			return location, err
		}
		isRepeated := slices.ContainsFunc(alternatives, func(other *url.URL) bool { return other.String() == location.String() })
		if !isRepeated && len(alternatives) < maxAlternatives {
			alternatives = append(alternatives, location)
		}
		return nil, errUnrelated
	}
	preferred, err := retransmitUntilResponse(ctx, conn, handleResponse, func() error {
		// Older routers listen only on the multicast group, to which iOS allows few apps to send.
		_ = sendTo(g.ssdpGroup)
		return sendTo(netip.AddrPortFrom(g.addr, g.ssdpPort))
	})
	switch {
	case err == nil:
		return []*url.URL{preferred}, nil
	case errors.Is(err, errNoResponse) && len(alternatives) > 0:
		return alternatives, nil
	default:
		return nil, err
	}
}

// parseSearchResponse returns the Location of the SSDP response packet from sender. It returns errUnrelated
// unless that is a gateway device's URL, and both its host and sender are g or on subnet. A sender other
// than g may name only itself or g.
//
// isPreferred is true if the sender is g and the device type is the standard one. A router that has both
// types may require a password for the legacy one.
func (g gateway) parseSearchResponse(subnet netip.Prefix, sender netip.Addr, packet []byte) (location *url.URL, isPreferred bool, err error) {
	lines := textproto.NewReader(bufio.NewReader(bytes.NewReader(packet)))
	status, _ := lines.ReadLine()
	header, _ := lines.ReadMIMEHeader() // the headers before an error or a missing final line are sufficient
	isStandard := strings.HasPrefix(header.Get("St"), gatewayDevice)
	location, err = url.Parse(header.Get("Location"))
	if err != nil || !strings.Contains(status, " 200") || !isStandard && !strings.HasPrefix(header.Get("St"), legacyGatewayDevice) {
		return nil, false, errUnrelated
	}
	host, _ := netip.ParseAddr(location.Hostname())
	isOnSubnet := func(addr netip.Addr) bool { return addr == g.addr || subnet.Contains(addr) }
	_, isHTTP := gateway{addr: host}.portOf(location)
	if !isHTTP || !isOnSubnet(sender) || !isOnSubnet(host) || sender != g.addr && host != g.addr && host != sender {
		return nil, false, errUnrelated
	}
	return location, isStandard && sender == g.addr, nil
}
