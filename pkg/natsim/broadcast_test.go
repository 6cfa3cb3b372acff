package natsim_test

import (
	"net/netip"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func TestBroadcastReachesOnlyItsLAN(t *testing.T) {
	for _, isolate := range []bool{false, true} {
		runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
			nat := natsim.NAT{Kind: natsim.FullCone, Isolate: isolate}
			home := internet.Site(nat)
			sender, neighbour, otherPort := newPeer(home.Host(), 4000), newPeer(home.Host(), 4000), newPeer(home.Host(), 4001)
			otherSite := newPeer(internet.Site(nat).Host(), 4000)
			sender.sendTo(netip.MustParseAddrPort("192.168.1.255:4000"), 1)

			packets := neighbour.receiveAll()
			expectEqual(t, "the neighbour received it", len(packets) == 1 && packets[0].Remote == sender.addr(), !isolate)
			expectEqual(t, "copies for the sender", len(sender.receiveAll()), 1)
			expectEqual(t, "copies for others", len(otherPort.receiveAll())+len(otherSite.receiveAll()), 0)
		})
	}
}
