package tunnel

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A broadcastSubscription asks for the datagrams to port at destinations. socket.LimitedBroadcast
// also stands for the broadcast address of each of the machine's subnets.
type broadcastSubscription struct {
	port         uint16
	destinations []netip.Addr
	// handle is called from several goroutines, and must not retain the datagram.
	handle func(socket.Packet)
}

// listenForOwnBroadcasts serves subscriptions with the broadcasts and multicasts that programs on
// this machine send, until ctx ends. It drops those from other machines, so that the LAN gains no
// access to the tunnel. The sockets are open when it returns, and follow the machine's addresses.
func listenForOwnBroadcasts(ctx context.Context, workers *sync.WaitGroup, subscriptions []broadcastSubscription) {
	if len(subscriptions) == 0 {
		return
	}
	closeSockets := func() {}
	var listenedSubnets []netip.Prefix
	openSockets := func(subnets []netip.Prefix) {
		closeSockets()
		socketsCtx, cancel := context.WithCancel(ctx)
		closeSockets, listenedSubnets = cancel, subnets
		for _, subscription := range subscriptions {
			subscription.openSockets(socketsCtx, workers, subnets)
		}
	}
	openSockets(listOwnSubnets())
	workers.Go(func() {
		socket.System.Watch(ctx, func() {
			if subnets := listOwnSubnets(); !slices.Equal(subnets, listenedSubnets) {
				openSockets(subnets)
			}
		})
	})
}

// listOwnSubnets returns the machine's IPv4 addresses with their subnets, other than loopback ones.
func listOwnSubnets() []netip.Prefix {
	subnets, _ := socket.System.Addrs() // without them, only datagrams from loopback addresses are accepted
	return slices.DeleteFunc(subnets, func(subnet netip.Prefix) bool { return !subnet.Addr().Is4() })
}

// openSockets serves s until ctx ends, on a machine whose addresses are subnets.
func (s broadcastSubscription) openSockets(ctx context.Context, workers *sync.WaitGroup, subnets []netip.Prefix) {
	destinations := slices.Clone(s.destinations)
	for _, subnet := range subnets {
		broadcast := socket.BroadcastAddr(subnet)
		if slices.Contains(destinations, socket.LimitedBroadcast) && broadcast != subnet.Addr() && !slices.Contains(destinations, broadcast) {
			destinations = append(destinations, broadcast)
		}
	}
	handleIfOwn := func(datagram socket.Packet) {
		source := datagram.Remote.Addr()
		if source.IsLoopback() || slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Addr() == source }) {
			s.handle(datagram)
		}
	}
	for _, udp := range socket.ListenForBroadcasts(s.port, destinations) {
		if conn, err := wrapGameSocket(udp, nil); err == nil {
			workers.Go(func() { readDiscoveryDatagrams(ctx, conn, handleIfOwn) })
		}
	}
}
