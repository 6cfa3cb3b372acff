package socket

import (
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/net/ipv4"
)

var (
	// LimitedBroadcast is the broadcast address of whichever subnet a datagram is sent on.
	LimitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})
	// AllHosts is the multicast group of which every machine is a member.
	AllHosts = netip.AddrFrom4([4]byte{224, 0, 0, 1})
)

// BroadcastAddr returns the directed broadcast address of the IPv4 subnet own, or own's address if the subnet
// has none.
func BroadcastAddr(own netip.Prefix) netip.Addr {
	if !own.Addr().Is4() || own.Bits() >= 31 {
		return own.Addr()
	}
	ip := own.Addr().As4()
	binary.BigEndian.PutUint32(ip[:], binary.BigEndian.Uint32(ip[:])|^uint32(0)>>own.Bits())
	return netip.AddrFrom4(ip)
}

// ListenForBroadcasts returns sockets that receive the datagrams for port at destinations, which are
// IPv4 broadcast addresses and multicast groups. It joins the groups on the default interface. It
// skips a destination that another program has bound exclusively. Outside Linux the sockets also
// receive unicast datagrams.
func ListenForBroadcasts(port uint16, destinations []netip.Addr) (conns []*net.UDPConn) {
	for _, address := range selectBindAddresses(destinations) {
		conn, err := listenShared(netip.AddrPortFrom(address, port))
		if err == nil {
			conns = append(conns, conn)
		}
	}
	for _, group := range destinations {
		if len(conns) > 0 && group.IsMulticast() && group != AllHosts {
			// One socket's membership makes the interface accept the group. It fails on a machine with no route.
			_ = ipv4.NewPacketConn(conns[0]).JoinGroup(nil, &net.UDPAddr{IP: group.AsSlice()})
		}
	}
	return conns
}
