// Package lan connects players on one network without a rendezvous server. A host
// runs its own signaling server with an ephemeral key. Other players discover it
// by broadcast, and then use it like any server.
package lan

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A host binds the first free port in this range, and a client queries all of them. Ports are not shared,
// since operating systems differ in which socket receives a packet for a shared port.
const firstPort, lastPort = 23478, 23485

// URLKeyword is the server URL that selects the local network.
const URLKeyword = "lan"

// IsURLKeyword reports whether text is [URLKeyword], ignoring case and surrounding whitespace.
func IsURLKeyword(text string) bool { return strings.EqualFold(strings.TrimSpace(text), URLKeyword) }

// RestrictNetwork returns network, or the system's if that is nil, without the TCP that a
// host on a LAN does not serve. It fails if relayOnly is set.
func RestrictNetwork(network socket.Network, relayOnly bool) (socket.Network, error) {
	if relayOnly {
		return nil, errors.New("a LAN has no relay, so a player cannot be relay-only there")
	}
	return udpOnly{cmp.Or[socket.Network](network, socket.System)}, nil
}

type udpOnly struct{ socket.Network }

func (udpOnly) DialTCP(context.Context, netip.AddrPort) (net.Conn, error) {
	return nil, errors.New("a host on a LAN takes only UDP")
}

// subnets are a machine's IPv4 addresses with their prefix lengths.
type subnets []netip.Prefix

// listSubnets returns the IPv4 subnets of network, or loopback if it has none, so that players on one
// machine can still connect.
func listSubnets(network socket.Network) (subnets, error) {
	prefixes, err := network.Addrs()
	prefixes = slices.DeleteFunc(prefixes, func(p netip.Prefix) bool { return !p.Addr().Is4() })
	if len(prefixes) == 0 {
		return subnets{netip.MustParsePrefix("127.0.0.1/32")}, err
	}
	return prefixes, err
}

func (s subnets) containsAddr(addr netip.Addr) bool {
	return addr.IsLoopback() || slices.ContainsFunc(s, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// broadcastAddrs returns the directed broadcast address of each subnet. Unlike 255.255.255.255, these need
// no default route and cover every interface.
func (s subnets) broadcastAddrs() (all []netip.Addr) {
	for _, subnet := range s {
		if addr := socket.BroadcastAddr(subnet); !slices.Contains(all, addr) {
			all = append(all, addr)
		}
	}
	return all
}

func wildcardAddr(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.IPv4Unspecified(), port)
}

func formatURL(at netip.AddrPort, root [32]byte) string {
	return wire.ServerURL{Host: at.Addr().String(), Port: at.Port(), Root: root}.String()
}
