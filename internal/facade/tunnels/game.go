package tunnels

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	engine "github.com/punchthrough-net/punchthrough/internal/client/tunnel"
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// This file has what a tunnel knows about the game itself.

func newLoopbackAddress(port uint32) (netip.AddrPort, error) {
	checked, err := facade.ParsePort(port)
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), checked), err
}

// NewSharedPort returns the game's port of protocol on 127.0.0.1.
func NewSharedPort(protocol tunnel.Protocol, port uint32) (tunnel.SharedPort, error) {
	address, err := newLoopbackAddress(port)
	return tunnel.SharedPort{Protocol: protocol, Address: address}, err
}

// FindGamePorts returns the default ports of the popular game with name. Their Address is not set.
func FindGamePorts(name string) (ports []tunnel.LocalPort, err error) {
	preset, err := tunnel.FindGamePreset(name)
	for _, port := range preset.Ports {
		ports = append(ports, tunnel.LocalPort{Protocol: port.Protocol, HostPort: port.Address.Port()})
	}
	return ports, classifyNoGame(err)
}

// classifyNoGame makes err match [facade.ErrNotFound] if it is [tunnel.ErrNoGame].
func classifyNoGame(err error) error {
	if errors.Is(err, tunnel.ErrNoGame) {
		return endpoint.Classify(facade.ErrNotFound, err)
	}
	return err
}

// SetDiscovery sets the LAN discovery addresses of e's later tunnels, each given as ADDRESS:PORT.
func SetDiscovery(e *facade.Endpoint, texts []string) error {
	var addresses []netip.AddrPort
	for _, text := range texts {
		address, err := netip.ParseAddrPort(text)
		if err != nil {
			return facade.AsArgumentError(fmt.Errorf("the discovery address %.64q: %w", text, err))
		}
		addresses = append(addresses, address)
	}
	if err := engine.CheckDiscoveryAddresses(addresses); err != nil {
		return facade.AsArgumentError(err)
	}
	e.TunnelDiscovery.Store(&addresses)
	return nil
}

func loadDiscovery(e *facade.Endpoint) []netip.AddrPort {
	if addresses := e.TunnelDiscovery.Load(); addresses != nil {
		return *addresses
	}
	return nil
}

// FormatInvite returns the invite for serverURL, code and gamePort.
func FormatInvite(serverURL, code string, gamePort uint32) (string, error) {
	port, portErr := facade.ParsePort(gamePort)
	invite, err := tunnel.NewInvite(serverURL, code, port)
	if err := cmp.Or(portErr, err); err != nil {
		return "", facade.AsArgumentError(err)
	}
	return invite.String(), nil
}
