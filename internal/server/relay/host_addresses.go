package relay

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// hostAddresses tracks the IP addresses of the machine that the relay runs on.
type hostAddresses struct {
	network  socket.Network
	log      *zap.Logger
	publicIP netip.Addr
	addrs    atomic.Pointer[[]netip.Addr]
}

func newHostAddresses(config Config) (*hostAddresses, error) {
	h := &hostAddresses{network: config.Network, log: config.Log, publicIP: config.PublicIP.Unmap()}
	if h.publicIP.IsUnspecified() || h.publicIP.IsMulticast() || playerRange.Contains(h.publicIP) {
		return nil, fmt.Errorf("%s cannot be a machine's public address", h.publicIP)
	}
	if config.PlayersOnly {
		return h, nil // Players' allocations use none of the machine's addresses.
	}
	if err := h.refreshAddresses(); err != nil {
		return nil, err
	}
	if !h.publicIP.IsValid() && !slices.ContainsFunc(*h.addrs.Load(), socket.IsPublic) {
		h.log.Warn("no public address is known: clients can reach each other, but peers on the Internet need --public-ip")
	}
	return h, nil
}

func (h *hostAddresses) refreshAddresses() error {
	subnets, err := h.network.Addrs()
	if err != nil {
		return fmt.Errorf("list this machine's addresses: %w", err)
	}
	addrs := make([]netip.Addr, len(subnets))
	for i, subnet := range subnets {
		addrs[i] = subnet.Addr()
	}
	h.addrs.Store(&addrs)
	return nil
}

// watchAddresses keeps the address list current until ctx is done.
func (h *hostAddresses) watchAddresses(ctx context.Context) {
	h.network.Watch(ctx, func() {
		if err := h.refreshAddresses(); err != nil {
			h.log.Warn("keeping the old list of addresses", zap.Error(err))
		}
	})
}

func (h *hostAddresses) isOwnAddress(addr netip.Addr) bool {
	return addr == h.publicIP || slices.Contains(*h.addrs.Load(), addr)
}

// A bindAddress is the IP address that an allocation's socket binds to, and the one advertised to
// peers.
type bindAddress struct{ bound, advertised netip.Addr }

// selectBindAddress chooses the addresses of an IPv4 allocation, or an IPv6 one if ipv4 is false,
// for a client whose request arrived at requestIP. It prefers a public address, then requestIP. It
// returns false if the machine has no address of that family.
func (h *hostAddresses) selectBindAddress(ipv4 bool, requestIP netip.Addr) (bindAddress, bool) {
	addrs := slices.DeleteFunc(append([]netip.Addr{requestIP}, *h.addrs.Load()...), func(addr netip.Addr) bool {
		return !addr.IsValid() || addr.IsUnspecified() || addr.Is4() != ipv4
	})
	if h.publicIP.IsValid() && h.publicIP.Is4() == ipv4 {
		switch {
		case slices.Contains(addrs, h.publicIP):
			return bindAddress{h.publicIP, h.publicIP}, true
		case len(addrs) > 0 && !addrs[0].IsLoopback():
			return bindAddress{addrs[0], h.publicIP}, true
		default: // The routing table chooses the source address.
			return bindAddress{netip.IPv6Unspecified(), h.publicIP}, true
		}
	}
	if len(addrs) == 0 {
		return bindAddress{}, false
	}
	best := addrs[max(0, slices.IndexFunc(addrs, socket.IsPublic))]
	return bindAddress{best, best}, true
}
