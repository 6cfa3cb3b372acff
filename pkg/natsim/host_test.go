package natsim_test

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func expectError(t *testing.T, what string, got, expected error) {
	t.Helper()
	if !errors.Is(got, expected) {
		t.Errorf("%s: got %v, expected %v", what, got, expected)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestPublicAddressesStayUniqueBeyondDocumentationRanges(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		seen := make(map[netip.Addr]bool)
		for range 2000 {
			addr := internet.Site(natsim.NAT{Kind: natsim.Random}).PublicAddr()
			if seen[addr] || addr.IsPrivate() || !addr.IsGlobalUnicast() {
				t.Fatalf("%v is repeated or not public", addr)
			}
			seen[addr] = true
		}
	})
}

func TestSockets(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		h, loopback := internet.Site().Host(), netip.MustParseAddrPort("127.0.0.1:7")
		local, other := must(h.ListenUDP(loopback)), newPeer(h, 0)
		expectError(t, "same port", errorOf(h.ListenUDP(loopback)), syscall.EADDRINUSE)
		expectError(t, "wildcard over it", errorOf(h.ListenUDP(anyAddr(7))), syscall.EADDRINUSE)
		expectError(t, "foreign address", errorOf(h.ListenUDP(netip.MustParseAddrPort("192.0.2.1:7"))), syscall.EADDRNOTAVAIL)
		expectEqual(t, "open sockets", h.OpenSockets(), 2)

		other.sendTo(netip.AddrPortFrom(h.Addr(), 7), 0) // not the address that local is bound to
		expectError(t, "a batch with a bad packet", other.Write([]natsim.Packet{
			{Remote: netip.MustParseAddrPort("[2001:db8::1]:7")},
			{Remote: loopback, Data: []byte("cut short")},
			{Remote: netip.MustParseAddrPort("[::ffff:127.0.0.1]:7"), Data: []byte("x")},
		}), syscall.ENETUNREACH)
		batch := socket.NewBatch(4, 3)
		expectEqual(t, "packets read", must(local.Read(batch)), 2)
		expectEqual(t, "data", string(batch[0].Data)+string(batch[1].Data), "cutx")
		expectEqual(t, "sender", batch[0].Remote, netip.AddrPortFrom(loopback.Addr(), other.addr().Port()))

		time.AfterFunc(time.Second, func() { local.Close() })
		expectError(t, "read", errorOf(local.Read(batch)), net.ErrClosed)
		expectError(t, "write", local.Write(batch), net.ErrClosed)
		expectEqual(t, "open sockets", h.OpenSockets(), 1)
		expectError(t, "the freed port", errorOf(h.ListenUDP(anyAddr(7))), nil)
	})
}

func TestReceiveQueueIsBounded(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		a := newPeer(internet.Site().Host(), 0)
		idle := must(a.host.ListenUDP(anyAddr(7)))
		for range 5000 {
			a.sendTo(netip.AddrPortFrom(a.host.Addr(), 7))
		}
		time.Sleep(time.Second)
		expectEqual(t, "packets kept", must(idle.Read(socket.NewBatch(5000, 1))), 4096)
	})
}

func TestLookup(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		h := internet.Site().Host()
		internet.Name("play.example", h)
		h.Site().EnableIPv6()
		expectEqual(t, "both families", slices.Equal(must(h.Lookup(t.Context(), "Play.Example.")), []netip.Addr{h.Addr(), h.Addr6()}), true)
		expectEqual(t, "literal", must(h.Lookup(t.Context(), "192.0.2.1"))[0].String(), "192.0.2.1")
		dns, ok := errors.AsType[*net.DNSError](errorOf(h.Lookup(t.Context(), "other.example")))
		expectEqual(t, "unknown name is not found", ok && dns.IsNotFound, true)
	})
}

func TestMoveToChangesAddresses(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		cone := natsim.NAT{Kind: natsim.FullCone}
		player, server := newPeer(internet.Site(cone).Host(), 0), newPeer(internet.Site().Host(), 1)
		bound := must(player.host.ListenUDP(netip.AddrPortFrom(player.host.Addr(), 0)))
		changes := 0
		go player.host.Watch(t.Context(), func() { changes++ })
		private, public := player.addr(), player.observeAddress(t, server)

		cafe := internet.Site(cone)
		player.host.MoveTo(cafe)
		synctest.Wait()
		expectEqual(t, "changes", changes, 1)
		expectEqual(t, "same private address", player.addr() == private, false)
		expectEqual(t, "reached at the old address", server.canReach(player, public), false)
		expectEqual(t, "public address", player.observeAddress(t, server).Addr(), cafe.PublicAddr())
		expectError(t, "socket on the old address", bound.Write([]natsim.Packet{{Remote: server.addr()}}), syscall.EADDRNOTAVAIL)
	})
}

func TestIPv6FirewallsArePunched(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		hard := natsim.NAT{Kind: natsim.Random}
		a, b, server := newPeer(internet.Site(hard).Host(), 0), newPeer(internet.Carrier(hard).Site(hard).Host(), 0), newPeer(internet.Site().Host(), 1)
		for _, p := range []*peer{a, b, server} {
			p.host.Site().EnableIPv6()
		}
		expectEqual(t, "public host", a.canReach(server, server.addr6()), true)
		expectEqual(t, "first packet", a.canReach(b, b.addr6()), false)
		expectEqual(t, "its answer", b.canReach(a, a.addr6()), true)
		expectEqual(t, "second packet", a.canReach(b, b.addr6()), true)

		a.host.Site().DisableIPv4()
		expectEqual(t, "addresses", slices.Equal(must(a.host.Addrs()), []netip.Prefix{netip.PrefixFrom(a.host.Addr6(), 64)}), true)
		expectError(t, "IPv4", a.Write([]natsim.Packet{{Remote: server.addr()}}), syscall.ENETUNREACH)
	})
}

func TestTapAndInject(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		a, b := newPeer(internet.Site(natsim.NAT{Kind: natsim.Random}).Host(), 0), newPeer(internet.Site().Host(), 1)
		var seen []natsim.Datagram
		stop := internet.Tap(func(d natsim.Datagram) {
			seen = append(seen, d)
			if len(seen) == 1 {
				a.sendTo(b.addr(), 2)
			}
		})
		data := []byte{1}
		a.Write([]natsim.Packet{{Data: data, Remote: b.addr(), TTL: 30}})
		data[0] = 0
		internet.Inject(seen[0])
		stop()
		a.sendTo(b.addr(), 3)

		expectEqual(t, "packets tapped", len(seen), 2)
		expectEqual(t, "first has its host, ends and TTL", seen[0].Host == a.host && seen[0].From == a.addr() && seen[0].To == b.addr() && seen[0].TTL == 30, true)
		var got []byte
		for _, p := range b.receiveAll() {
			got = append(got, p.Data...)
		}
		expectEqual(t, "received", string(got), "\x01\x02\x01\x03")
	})
}

func TestCloseUnblocksAllCallsOnRealTime(t *testing.T) {
	defer goleak.VerifyNone(t)
	internet := natsim.New(1)
	h, unassigned := internet.Site().Host(), netip.MustParseAddrPort("192.0.2.1:1")
	udp, tcp := must(h.ListenUDP(anyAddr(1))), must(h.ListenTCP(anyAddr(1)))
	stream := must(h.DialTCP(t.Context(), netip.AddrPortFrom(h.Addr(), 1)))
	must(tcp.Accept())
	calls := []func() error{
		func() error { return errorOf(udp.Read(socket.NewBatch(1, 1))) },
		func() error { return errorOf(tcp.Accept()) },
		func() error { return errorOf(stream.Read(make([]byte, 1))) },
		func() error { return errorOf(h.DialTCP(t.Context(), unassigned)) },
	}
	ended := make(chan error)
	for _, call := range calls {
		go func() { ended <- call() }()
	}
	go h.Watch(t.Context(), func() {})
	internet.Close()
	for range calls {
		expectError(t, "blocked call", <-ended, net.ErrClosed)
	}
	expectError(t, "new socket", errorOf(h.ListenUDP(anyAddr(0))), net.ErrClosed)
	internet.Close()
}

// newRoundTrip returns a function that echoes one packet through two NATs.
func newRoundTrip(internet *natsim.Internet) func() {
	home := internet.Site(natsim.NAT{Kind: natsim.Random}, natsim.NAT{Kind: natsim.Leaky})
	home.SetConditions(natsim.Conditions{Jitter: time.Millisecond, BitsPerSecond: 1e7})
	server := internet.Site().Host()
	near, far := must(home.Host().ListenUDP(anyAddr(0))), must(server.ListenUDP(anyAddr(1)))
	out, in := []natsim.Packet{{Data: make([]byte, 100), Remote: netip.AddrPortFrom(server.Addr(), 1)}}, socket.NewBatch(1, 100)
	return func() {
		near.Write(out)
		must(far.Read(in))
		far.Write(in)
		must(near.Read(in))
	}
}

func TestPacketsAllocateNothing(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		expectEqual(t, "allocations per round trip", testing.AllocsPerRun(1000, newRoundTrip(internet)), 0)
	})
}
