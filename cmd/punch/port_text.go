package main

import (
	"fmt"
	"strings"

	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// formatPorts returns ports as text, with consecutive ones as a range. It omits the protocol of a single UDP port.
func formatPorts(ports []tunnel.SharedPort) string {
	if len(ports) == 1 && ports[0].Protocol == tunnel.UDP {
		return ports[0].Address.String()
	}
	return formatPortsWithProtocols(ports)
}

// formatPortsWithProtocols is formatPorts, but always names the protocol.
func formatPortsWithProtocols(ports []tunnel.SharedPort) string {
	var parts []string
	for len(ports) > 0 {
		first, count := ports[0], 1
		for count < len(ports) && ports[count].Protocol == first.Protocol && ports[count].Address.Addr() == first.Address.Addr() &&
			int(ports[count].Address.Port()) == int(first.Address.Port())+count {
			count++
		}
		part := first.Address.String()
		if count > 1 {
			part += fmt.Sprint("-", ports[count-1].Address.Port())
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", part, strings.ToUpper(first.Protocol.String())))
		ports = ports[count:]
	}
	return strings.Join(parts, ", ")
}

func isRelocated(port tunnel.LocalPort) bool { return port.Address.Port() != port.HostPort }

// describeLocalPorts tells a joiner where to connect its game, and which of ports differ from the host's.
func describeLocalPorts(ports []tunnel.LocalPort) string {
	text := fmt.Sprint("Connect your game to ", ports[0].Address)
	if len(ports) == 1 {
		return text
	}
	var unchanged []tunnel.SharedPort
	for _, port := range ports {
		if isRelocated(port) {
			text += fmt.Sprintf("\n  The host's %s port %d is at %v", strings.ToUpper(port.Protocol.String()), port.HostPort, port.Address)
		} else {
			unchanged = append(unchanged, tunnel.SharedPort{Protocol: port.Protocol, Address: port.Address})
		}
	}
	if unchanged != nil {
		text += "\n  As on the host: " + formatPorts(unchanged)
	}
	return text
}
