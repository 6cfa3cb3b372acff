package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// This file decides which ports punch host shares.

// Validate looks up the game, and requires a port. Kong calls it.
func (c *hostCommand) Validate() (err error) {
	if len(c.Game) > 0 {
		c.preset, err = tunnel.FindGamePreset(strings.Join(c.Game, " "))
	}
	if err != nil {
		return fmt.Errorf("%w; punch games lists those that there are, and --udp and --tcp take any port", err)
	}
	if len(c.listPorts()) == 0 {
		return errors.New("missing flags: --udp=ADDRESS or --tcp=ADDRESS, where the game's server listens; or give a name that punch games lists")
	}
	return nil
}

// listPorts returns the addresses of --udp, --tcp and the preset, UDP before TCP. The first is the
// invite's port. A flag replaces the preset's port that has the same number.
func (c *hostCommand) listPorts() (ports []tunnel.SharedPort) {
	addPorts := func(protocol tunnel.Protocol, flags []gameAddresses) {
		for _, flag := range flags {
			for _, address := range flag.addresses {
				ports = append(ports, tunnel.SharedPort{Protocol: protocol, Address: address})
			}
		}
	}
	addPorts(tunnel.UDP, c.UDP)
	addPorts(tunnel.TCP, c.TCP)
	for _, port := range c.preset.Ports {
		isReplaced := slices.ContainsFunc(ports, func(other tunnel.SharedPort) bool {
			return other.Protocol == port.Protocol && other.Address.Port() == port.Address.Port()
		})
		if !isReplaced {
			ports = append(ports, port)
		}
	}
	slices.SortStableFunc(ports, func(a, b tunnel.SharedPort) int { return cmp.Compare(a.Protocol, b.Protocol) })
	return ports
}

func (c *hostCommand) getInvitePort() uint16 { return c.listPorts()[0].Address.Port() }

// checkPorts rejects port 0, and a port of the game that punch itself would bind.
func (c *hostCommand) checkPorts() error {
	for _, port := range c.listPorts() {
		address := port.Address
		isBoundByPunch := address.Port() == c.Port && (port.Protocol == tunnel.UDP || c.isDirect())
		if address.Port() == 0 {
			return fmt.Errorf("--%v needs the port that the game's server listens on", port.Protocol)
		} else if isBoundByPunch && (address.Addr().IsLoopback() || address.Addr().IsUnspecified()) {
			return fmt.Errorf("--port is punch's own, and the game's server needs that of --%v; choose another", port.Protocol)
		}
	}
	return nil
}

// listDiscoveryAddresses returns those of --discovery, and Minecraft's if a TCP port is shared. It
// omits that if all players are on this machine, because joining a group sends a report to the LAN.
func (c *hostCommand) listDiscoveryAddresses() []netip.AddrPort {
	server, _ := wire.ParseServerURL(extractServerURL(c.Server)) // Run reports an invalid one
	host := cmp.Or(cmdline.TrimAddress(c.PublicHost), server.Host)
	ip, _ := netip.ParseAddr(host)
	isLocal := !c.LAN && (ip.IsLoopback() || strings.EqualFold(host, "localhost"))
	if isLocal || len(listPortNumbers(c.listPorts(), tunnel.TCP)) == 0 {
		return c.Discovery
	}
	return append(slices.Clip(c.Discovery), tunnel.MinecraftDiscovery)
}
