package tunnel

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// MaxPorts is how many ports of each protocol a host may share. With that many UDP ports, each
// still has three flows.
const MaxPorts = 64

// A Protocol is a transport protocol. Its value is its encoding in a ports message.
type Protocol uint8

// The protocols.
const (
	UDP Protocol = iota
	TCP
)

// String returns "udp" or "tcp".
func (p Protocol) String() string {
	switch p {
	case UDP:
		return "udp"
	case TCP:
		return "tcp"
	}
	return fmt.Sprintf("Protocol(%d)", uint8(p))
}

// A Port identifies a shared port to a joiner, which does not learn the game's address.
type Port struct {
	Protocol Protocol
	Number   uint16
}

// A SharedPort is an address at which the host's game listens.
type SharedPort struct {
	Protocol Protocol
	Address  netip.AddrPort
}

func (s SharedPort) toPort() Port { return Port{s.Protocol, s.Address.Port()} }

var (
	ipv4Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	ipv6Loopback = netip.IPv6Loopback()
)

// normalizePorts returns ports without repetitions, UDP before TCP and otherwise in their order. An
// unspecified address becomes 127.0.0.1. The first port of the result is the primary port, which an
// invite names.
func normalizePorts(ports []SharedPort) ([]SharedPort, error) {
	var result []SharedPort
	var counts [TCP + 1]int
	for _, port := range ports {
		address := port.Address.Addr().Unmap()
		if address.IsUnspecified() {
			address = ipv4Loopback
		}
		port.Address = netip.AddrPortFrom(address, port.Address.Port())
		index := slices.IndexFunc(result, func(other SharedPort) bool { return other.toPort() == port.toPort() })
		switch {
		case port.Protocol > TCP:
			return nil, fmt.Errorf("the protocol of %v is %v; expected UDP or TCP", port.Address, port.Protocol)
		case !port.Address.IsValid() || port.Address.Port() == 0:
			return nil, fmt.Errorf("the %v address is %v; expected an IP address and a port from 1 to 65535", port.Protocol, port.Address)
		case index >= 0 && result[index] != port:
			return nil, fmt.Errorf("%v and %v have the same %v port, on which a joiner can listen only once", result[index].Address, port.Address, port.Protocol)
		case index >= 0:
			continue
		case counts[port.Protocol] == MaxPorts:
			return nil, fmt.Errorf("too many %v ports are shared; the limit is %d", port.Protocol, MaxPorts)
		}
		counts[port.Protocol]++
		result = append(result, port)
	}
	if len(result) == 0 {
		return nil, errors.New("no port is shared; expected at least one")
	}
	slices.SortStableFunc(result, func(a, b SharedPort) int { return int(a.Protocol) - int(b.Protocol) })
	return result, nil
}

// countUDPPorts returns how many of ports are UDP ports.
func countUDPPorts(ports []Port) (count int) {
	for _, port := range ports {
		if port.Protocol == UDP {
			count++
		}
	}
	return count
}

const (
	// maxFlows is how many of a joiner's sockets are carried to one port at once. A game uses one or
	// two, and another each time it restarts.
	maxFlows = 16
	// flowChannelCount is how many unreliable channels carry flows. The last is typedDatagramChannel.
	flowChannelCount = 255
)

// A channelRange is the unreliable channels of one UDP port, one for each flow.
type channelRange struct{ first, count uint8 }

// getChannelRange returns the channels of the UDP port at index, of portCount. Those of the first
// port do not depend on portCount, so a joiner can use them before it has the host's ports.
func getChannelRange(index, portCount int) channelRange {
	if index == 0 {
		return channelRange{0, maxFlows}
	}
	count := min(maxFlows, (flowChannelCount-maxFlows)/(portCount-1))
	return channelRange{uint8(maxFlows + (index-1)*count), uint8(count)}
}

// findPortIndex returns the index of the UDP port, of portCount, whose range contains channel.
func findPortIndex(channel uint8, portCount int) (index int, ok bool) {
	if channel >= maxFlows && portCount > 1 {
		index = 1 + int((channel-maxFlows)/getChannelRange(1, portCount).count)
		return index, index < portCount
	}
	return 0, channel < maxFlows && portCount > 0
}
