package tunnel

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// ErrNoGame means that no program listens at any shared address.
var ErrNoGame = errors.New("no game is listening")

// CheckGame returns an error that matches ErrNoGame if every shared address is on this machine and
// free. The error names another address or protocol on which a shared port is in use, if there is
// one. It sends the game nothing.
func (h *Host) CheckGame() error {
	var hint string
	for index, port := range h.shared {
		bound, err := listBoundAddresses(port.toPort())
		isRoute := func(ip netip.Addr) bool {
			return ip.IsUnspecified() || slices.ContainsFunc(h.targets[index], func(r route) bool { return r.address.Addr() == ip })
		}
		isRemote := !canBind(UDP, netip.AddrPortFrom(port.Address.Addr(), 0))
		if err != nil || isRemote || slices.ContainsFunc(bound, isRoute) {
			return nil //nolint:nilerr // A game that cannot be seen is assumed to listen.
		}
		if len(bound) > 0 && hint == "" {
			hint = fmt.Sprintf("; a program listens at %v instead, so share that address", netip.AddrPortFrom(bound[0], port.Address.Port()))
		}
	}
	primary := h.shared[0]
	otherPort := Port{TCP - primary.Protocol, primary.Address.Port()}
	if hint == "" && IsPortInUse(otherPort) {
		hint = fmt.Sprintf("; a program listens on that port for %v instead, so share that", otherPort.Protocol)
	}
	return fmt.Errorf("%w at %v (%v)%s", ErrNoGame, primary.Address, primary.Protocol, hint)
}

// IsPortInUse reports whether a program is seen to listen on port at any address of this machine.
func IsPortInUse(port Port) bool {
	bound, _ := listBoundAddresses(port)
	return len(bound) > 0
}

func canBind(protocol Protocol, address netip.AddrPort) bool {
	var b binding
	_, err := b.addSocket(protocol, address)
	b.closeSockets()
	return err == nil
}
