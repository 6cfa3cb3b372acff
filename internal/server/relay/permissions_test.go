package relay

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/pion/stun/v4"
)

func (p *testClient) expectForbidden(peer netip.AddrPort) {
	p.Helper()
	p.expectCode(stun.CodeForbidden, stun.MethodCreatePermission, peerAddress(peer))
	p.expectCode(stun.CodeForbidden, stun.MethodChannelBind, channelAttribute(0x4444), peerAddress(peer))
}

func TestDenyList(t *testing.T) {
	const denied = `0.0.0.0 10.1.2.3 100.127.255.255 127.0.0.1 168.63.129.16 169.254.0.1 172.31.0.1 192.0.0.8 192.0.2.1 192.88.99.1
		192.168.1.1 198.19.0.1 198.51.100.250 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
		:: ::1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 100::1 2001::1 2001:db8:ffff::1 2002:a00:1::1 fd00::1 fe80::1 fec0::1 ff02::1`
	runSimulation(t, Config{}, func(w *testEnv) {
		clients := map[bool]*testClient{true: w.dialUDP().mustAllocate(), false: w.dialUDP().mustAllocate(overIPv6)}
		for address := range strings.FieldsSeq(denied) {
			peer := netip.AddrPortFrom(netip.MustParseAddr(address), 80)
			clients[peer.Addr().Is4()].expectForbidden(peer)
		}
		for address := range strings.FieldsSeq("1.2.3.4 100.128.0.1 172.32.0.1 2600::1") {
			peer := netip.AddrPortFrom(netip.MustParseAddr(address), 80)
			clients[peer.Addr().Is4()].createPermission(peer)
		}
	})
}

// A mappedPeer spells an IPv4 peer as IPv6, which pion's encoder will not do.
type mappedPeer string

func (p mappedPeer) AddTo(m *stun.Message) error {
	peer := netip.MustParseAddrPort("[::ffff:" + string(p) + "]:80")
	m.Add(stun.AttrXORPeerAddress, appendXORAddress(nil, 0, peer, m.TransactionID)[4:])
	return nil
}

func TestIPv4MappedAddressesDoNotBypassDenyList(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		w.dialUDP().mustAllocate().expectCode(stun.CodeForbidden, stun.MethodCreatePermission, mappedPeer("127.0.0.1"))
		w.dialUDP().mustAllocate(overIPv6).expectCode(stun.CodePeerAddrFamilyMismatch, stun.MethodCreatePermission, mappedPeer("127.0.0.1"))
	})
}

func TestPermissionsAreAllOrNothing(t *testing.T) {
	runSimulation(t, Config{AllowPeers: simulatedRanges}, func(w *testEnv) {
		host, client := w.newPublicHost(), w.dialUDP().mustAllocate()
		peer, address := w.newExternalPeer(host, host.Addr())
		client.expectCode(stun.CodeForbidden, stun.MethodCreatePermission, peerAddress(address), peerAddress(netip.MustParseAddrPort("10.0.0.1:1")))
		client.writePacket(buildSendIndication(address, "hello"))
		peer.expectNoPacket()
	})
}

func TestRelayMachinesOtherPortsAreDenied(t *testing.T) {
	publicIP := netip.MustParseAddr("1.2.3.4")
	runSimulation(t, Config{PublicIP: publicIP}, func(w *testEnv) {
		w.dialUDP().mustAllocate().expectCode(stun.CodeForbidden, stun.MethodChannelBind, channelAttribute(firstChannel), peerAddress(netip.AddrPortFrom(publicIP, port)))
	})
	runSimulation(t, Config{}, func(w *testEnv) {
		service, address := w.newExternalPeer(w.machine, w.machine.Addr())
		defer service.conn.Close()
		client := w.dialUDP().mustAllocate()
		client.createPermission(address) // as it must be, to reach other allocations
		client.expectCode(stun.CodeForbidden, stun.MethodChannelBind, channelAttribute(firstChannel), peerAddress(address))
		client.writePacket(buildSendIndication(address, "hello"))
		service.expectNoPacket()
		w.expectDropped(dropUnreachable, 1)
		service.writeTo(client.relayed, []byte("hello"))
		client.expectNoPacket()
	})
}

func TestOwnAddressesAreDeniedThoughPublic(t *testing.T) {
	own := netip.MustParseAddr("1.2.3.4")
	c := controlPlane{table: &allocationTable{}, host: &hostAddresses{}}
	c.host.addrs.Store(&[]netip.Addr{own})
	assertEqual(t, "own", c.scopeForPeer(&allocation{}, own), scopeNone)
	assertEqual(t, "neighbour", c.scopeForPeer(&allocation{}, own.Next()), scopeAnyPort)
}

func TestPlayerAndOperatorAllocationsAreIsolated(t *testing.T) {
	runSimulation(t, Config{AllowPeers: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}}, func(w *testEnv) {
		player, other := w.dialUDP().asPlayer("a").mustAllocate(), w.dialUDP().mustAllocate()
		player.expectForbidden(other.relayed)
		player.expectForbidden(netip.MustParseAddrPort("1.2.3.4:5"))
		other.expectForbidden(player.relayed)

		player.bindChannel(firstChannel, newPlayerAddress()) // No allocation has this address.
		player.writePacket(buildChannelData(firstChannel, "hello"))
		w.expectDropped(dropUnreachable, 1)
	})
}

func TestSelectBindAddress(t *testing.T) {
	for name, c := range map[string]struct{ publicIP, interfaces, asked, expected string }{
		"public interface":          {"", "10.0.0.1 1.2.3.4", "10.0.0.1", "1.2.3.4 1.2.3.4"},
		"several public":            {"", "1.2.3.4 1.2.3.5", "1.2.3.5", "1.2.3.5 1.2.3.5"},
		"private only":              {"", "10.0.0.1", "127.0.0.1", "127.0.0.1 127.0.0.1"},
		"asked by the other family": {"", "2600::1 10.0.0.1", "2600::1", "10.0.0.1 10.0.0.1"},
		"cloud NAT":                 {"1.2.3.4", "10.0.0.1 10.0.0.2", "10.0.0.2", "10.0.0.2 1.2.3.4"},
		"cloud NAT, local proxy":    {"1.2.3.4", "10.0.0.1", "127.0.0.1", ":: 1.2.3.4"},
		"chosen interface":          {"1.2.3.5", "1.2.3.4 1.2.3.5", "1.2.3.4", "1.2.3.5 1.2.3.5"},
		"no such family":            {"", "2600::1", "2600::1", "invalid IP invalid IP"},
	} {
		var h hostAddresses
		var addrs []netip.Addr
		h.publicIP, _ = netip.ParseAddr(c.publicIP)
		for address := range strings.FieldsSeq(c.interfaces) {
			addrs = append(addrs, netip.MustParseAddr(address))
		}
		h.addrs.Store(&addrs)
		at, _ := h.selectBindAddress(true, netip.MustParseAddr(c.asked))
		assertEqual(t, name, at.bound.String()+" "+at.advertised.String(), c.expected)
	}
}
