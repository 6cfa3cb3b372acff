//go:build lab && linux

package natlab

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
)

// These tests verify the lab's own behaviour with plain sockets, so that its results for the product
// can be trusted.

// dropTimeout is how long a test waits before it considers a packet dropped.
const dropTimeout = 20 * Delay

type bareSocket struct {
	t    *testing.T
	conn *net.UDPConn
	// public is its address if the site's NATs keep ports.
	public netip.AddrPort
}

func newBareSocket(t *testing.T, m *Machine, port uint16) bareSocket {
	return bareSocket{t, m.ListenUDP(netip.AddrPortFrom(m.IPv4, port)), netip.AddrPortFrom(m.Site.IPv4, port)}
}

func newBareIPv6Socket(t *testing.T, m *Machine, port uint16) bareSocket {
	addr := netip.AddrPortFrom(m.IPv6, port)
	return bareSocket{t, m.ListenUDP(addr), addr}
}

func (s bareSocket) sendPacket(to netip.AddrPort, size int) {
	s.t.Helper()
	_, err := s.conn.WriteToUDPAddrPort(make([]byte, size), to)
	must(s.t, err)
}

func (s bareSocket) receivePacket(limit time.Duration) (from netip.AddrPort, arrived bool) {
	s.t.Helper()
	must(s.t, s.conn.SetReadDeadline(time.Now().Add(limit)))
	_, from, err := s.conn.ReadFromUDPAddrPort(make([]byte, maxGamePacket))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return from, false
	}
	must(s.t, err)
	return from, true
}

// expectArrival requires that a packet arrives, or that none does if expected is false. It returns the
// packet's source.
func (s bareSocket) expectArrival(what string, expected bool) netip.AddrPort {
	s.t.Helper()
	limit := dropTimeout
	if expected {
		limit = WaitTimeout
	}
	from, arrived := s.receivePacket(limit)
	if arrived != expected {
		s.t.Fatalf("%s: arrived = %v, expected %v", what, arrived, expected)
	}
	return from
}

// observeAddress returns the source address that other sees on a packet from s.
func (s bareSocket) observeAddress(other bareSocket) netip.AddrPort {
	s.t.Helper()
	s.sendPacket(other.public, 1)
	return other.expectArrival("a packet to an open port", true)
}

func TestHarnessNATsMapAndFilter(t *testing.T) {
	t.Parallel()
	const preserved, counting, scattered = "preserved", "counting", "scattered"
	claims := map[NAT]struct {
		ports                   string
		otherPort, otherAddress bool
	}{
		Public:         {preserved, true, true},
		FullCone:       {preserved, true, true},
		Restricted:     {preserved, true, false},
		PortRestricted: {preserved, false, false},
		Leaky:          {preserved, false, false},
		Sequential:     {counting, false, false},
		Random:         {scattered, false, false},
	}
	for _, nat := range NATs {
		t.Run(string(nat), func(t *testing.T) {
			t.Parallel()
			lab, claim := New(t), claims[nat]
			player := newBareSocket(t, lab.Site(nat).Machine(), 4000)
			server, otherHost := lab.Site(Public).Machine(), newBareSocket(t, lab.Site(Public).Machine(), 1000)

			first := newBareSocket(t, server, 1000)
			mapped := player.observeAddress(first)
			if mapped.Addr() != player.public.Addr() || player.observeAddress(first) != mapped {
				t.Fatalf("mapped to %v, expected a steady port of %v", mapped, player.public.Addr())
			}
			seen := []uint16{mapped.Port(), player.observeAddress(newBareSocket(t, server, 1001)).Port(), player.observeAddress(newBareSocket(t, server, 1002)).Port()}
			ports := scattered
			switch {
			case slices.Equal(seen, []uint16{4000, 4000, 4000}):
				ports = preserved
			case seen[1] == seen[0]+1 && seen[2] == seen[0]+2:
				ports = counting
			case seen[0] == seen[1] && seen[1] == seen[2]:
				ports = "changed once"
			}
			if ports != claim.ports {
				t.Errorf("ports %v are %s, expected %s", seen, ports, claim.ports)
			}

			first.sendPacket(mapped, 1)
			player.expectArrival("a reply", true)
			newBareSocket(t, server, 2000).sendPacket(mapped, 1)
			player.expectArrival("from another port", claim.otherPort)
			otherHost.sendPacket(mapped, 1)
			player.expectArrival("from another address", claim.otherAddress)
			if ports == preserved {
				if taken := player.observeAddress(otherHost) != mapped; taken != (nat == Leaky) {
					t.Errorf("an early packet took the mapping: %v", taken)
				}
			}
		})
	}
}

func TestHarnessLowTTLPacketsCrossOnlyTheSendersNATs(t *testing.T) {
	t.Parallel()
	for depth := range 3 {
		lab, inner := New(t), slices.Repeat([]NAT{Leaky}, depth)
		a, b := newBareSocket(t, lab.Site(Leaky, inner...).Machine(), 4000), newBareSocket(t, lab.Site(Leaky, inner...).Machine(), 4001)
		// If a's hole-punch packet had reached b's NAT, it would have occupied b's mapping. If it had expired
		// too early, b's packet would occupy a's.
		must(t, ipv4.NewConn(a.conn).SetTTL(4))
		a.sendPacket(b.public, 1)
		b.expectArrival("a hole-punch packet", false)
		if from := b.observeAddress(a); from != b.public {
			t.Errorf("behind %d NATs: seen at %v, expected %v", depth+1, from, b.public)
		}
	}
}

func TestHarnessDelaysCutsAndLoses(t *testing.T) {
	t.Parallel()
	lab := New(t)
	here, there := lab.Site(PortRestricted), lab.Site(Public)
	a, b := newBareSocket(t, here.Machine(), 4000), newBareSocket(t, there.Machine(), 4000)

	var trips []time.Duration
	for range 21 {
		start := time.Now()
		a.observeAddress(b)
		b.observeAddress(a)
		trips = append(trips, time.Since(start))
	}
	recordTime(t, "first round trip", trips[0], noTarget)
	slices.Sort(trips)
	recordTime(t, "median round trip", trips[len(trips)/2], noTarget)
	if trips[0] < 2*Delay {
		t.Errorf("a round trip took only %v", trips[0])
	}

	lab.Cut(here, there)
	a.sendPacket(b.public, 1)
	b.sendPacket(a.public, 1)
	a.expectArrival("across a cut", false)
	b.expectArrival("across a cut", false)
	if severed := lab.CutDropCount(here, there); severed != 2 {
		t.Errorf("the cut counted %d packets, expected 2", severed)
	}
	lab.RemoveCut(here, there)
	a.observeAddress(b)

	lab.SetLoss(0.2, 1)
	const sent = 200
	for range sent {
		a.sendPacket(b.public, 1)
	}
	arrived := 0
	for _, ok := b.receivePacket(WaitTimeout); ok; _, ok = b.receivePacket(dropTimeout) {
		arrived++
	}
	if arrived < 140 || arrived > 180 || lab.LossDropCount() != sent-arrived {
		t.Errorf("%d of %d packets survived 20%% loss, which counted %d", arrived, sent, lab.LossDropCount())
	}
}

func TestHarnessMTU(t *testing.T) {
	t.Parallel()
	lab := New(t)
	narrow := lab.Site(Public)
	a, b := newBareSocket(t, narrow.Machine(), 4000), newBareSocket(t, lab.Site(Public).Machine(), 4000)
	a.sendPacket(b.public, 2000)
	b.expectArrival("fragments on an open path", true)
	narrow.SetMTU(1280)
	for size, fits := range map[int]bool{1252: true, 1253: false, 2000: false} {
		a.sendPacket(b.public, size)
		b.sendPacket(a.public, size)
		a.expectArrival("inwards", fits)
		b.expectArrival("outwards", fits)
	}
}

func TestHarnessForgetsMappings(t *testing.T) {
	t.Parallel()
	lab := New(t)
	home := lab.Site(PortRestricted)
	player, server := newBareSocket(t, home.Machine(), 4000), newBareSocket(t, lab.Site(Public).Machine(), 4000)

	mapped := player.observeAddress(server)
	home.Router.FlushMappings()
	server.sendPacket(mapped, 1)
	player.expectArrival("after a flush", false)

	home.Router.SetMappingTimeout(time.Second)
	player.observeAddress(server)
	time.Sleep(2 * time.Second)
	server.sendPacket(mapped, 1)
	player.expectArrival("after the timeout", false)
}

func TestHarnessHairpinAndIsolation(t *testing.T) {
	t.Parallel()
	house := New(t).Site(FullCone)
	first, second := house.Machine(), house.Machine()
	a, a2, b := newBareSocket(t, first, 4000), newBareSocket(t, first, 4001), newBareSocket(t, second, 4002)

	b.sendPacket(netip.AddrPortFrom(first.IPv4, 4000), 1)
	a.expectArrival("over the LAN", true)
	b.sendPacket(a.public, 1)
	a.expectArrival("without hairpin", false)
	house.Router.Hairpin()
	if from := a2.observeAddress(a); from != a2.public {
		t.Errorf("hairpinned from %v, expected %v", from, a2.public)
	}
	house.Router.Isolate()
	b.sendPacket(netip.AddrPortFrom(first.IPv4, 4000), 1)
	a.expectArrival("when isolated", false)
}

func TestHarnessFirewalls(t *testing.T) {
	t.Parallel()
	lab := New(t)
	player, server := lab.IPv6OnlySite().Machine(), lab.DualStackSite(Public).Machine()
	if player.IPv4.IsValid() {
		t.Errorf("an IPv6-only machine has %v", player.IPv4)
	}
	server.Firewall("udp dport 3478")
	a, open, closed := newBareIPv6Socket(t, player, 4000), newBareIPv6Socket(t, server, 3478), newBareIPv6Socket(t, server, 3479)

	open.sendPacket(a.public, 1)
	a.expectArrival("unasked, through the IPv6 firewall", false)
	a.observeAddress(open)
	open.observeAddress(a)
	a.sendPacket(closed.public, 1)
	closed.expectArrival("at a closed port", false)

	player.Site.Router.Block("meta l4proto udp")
	a.sendPacket(open.public, 1)
	open.expectArrival("while UDP is blocked", false)
	player.Site.Router.Unblock()
	a.observeAddress(open)
}

func TestHarnessGameSeesAMoveAndAGap(t *testing.T) {
	t.Parallel()
	lab := New(t)
	player, server, elsewhere := lab.Site(Random).Machine(), lab.Site(Public).Machine(), lab.Site(Leaky)
	addr := netip.AddrPortFrom(server.IPv4, GameAddr.Port())
	echo, game := server.Echo(addr), player.Game(addr)
	recordTime(t, "first echo, bare", game.FirstEcho(), noTarget)
	recordTime(t, "gap, undisturbed", game.Gap(func() {}), noTarget)
	recordTime(t, "gap, moving", game.Gap(func() { player.MoveTo(elsewhere) }), noTarget)
	if echo.Players() != 2 {
		t.Errorf("the server saw %d addresses, expected one for each site", echo.Players())
	}
	gap := game.Gap(func() {
		lab.Cut(elsewhere, server.Site)
		time.Sleep(2 * dropTimeout)
		lab.RemoveCut(elsewhere, server.Site)
	})
	if gap < dropTimeout {
		t.Errorf("a cut of %v showed as a gap of %v", 2*dropTimeout, gap)
	}
}

func TestHarnessGameChecksEchoes(t *testing.T) {
	game := Game{packets: []gamePacket{{size: 100}}}
	altered := buildPayload(0, 100)
	altered[99]++
	for _, echo := range [][]byte{nil, altered, buildPayload(0, 99), buildPayload(1, 100), buildPayload(0, 100), buildPayload(0, 100)} {
		game.checkEcho(echo, time.Now())
	}
	if game.corrupt != 4 || game.duplicated != 1 || !game.packets[0].echoed {
		t.Errorf("corrupt = %d, duplicated = %d, echoed = %v; expected 4, 1, true", game.corrupt, game.duplicated, game.packets[0].echoed)
	}
}

func TestHarnessNamesAndNAT64(t *testing.T) {
	t.Parallel()
	lab := New(t)
	player, server := lab.IPv6OnlySite().Machine(), lab.Site(Public).Machine()
	translated := startNAT64(t, player.Site)(server.IPv4)
	server.Echo(netip.AddrPortFrom(server.IPv4, 7))
	player.Game(netip.AddrPortFrom(translated, 7)).Play(10)

	player.SetHostsEntry(serverName, translated)
	lookup := player.Start("getent", "hosts", serverName)
	if lookup.Wait() != 0 || !strings.HasPrefix(lookup.Stdout()[0].Text, translated.String()) {
		t.Errorf("%s resolves to %v, expected %v", serverName, lookup.Stdout(), translated)
	}
}

func TestHarnessProxies(t *testing.T) {
	t.Parallel()
	for _, start := range []func(*testing.T, *Machine) string{startSOCKS, startHTTPProxy} {
		lab := New(t)
		server := lab.Site(Public).Machine()
		web := httptest.NewUnstartedServer(http.NotFoundHandler())
		web.Listener.Close()
		must(t, server.Do(func() (err error) {
			web.Listener, err = net.Listen("tcp", netip.AddrPortFrom(server.IPv4, 443).String())
			return err
		}))
		web.StartTLS()
		t.Cleanup(web.Close)

		player, proxy := proxiedOffice(t, lab, start)
		transport := web.Client().Transport.(*http.Transport)
		transport.DialContext, transport.TLSClientConfig.ServerName = player.Dial, "example.com"
		transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxy) }
		response, err := web.Client().Get(web.URL)
		must(t, err)
		response.Body.Close()
		if player.Site.TCPBytes() == 0 {
			t.Error("the core counted no TCP")
		}

		outside := newBareSocket(t, server, 4000)
		newBareSocket(t, player, 4000).sendPacket(outside.public, 1)
		outside.expectArrival("past the proxy", false)
	}
}
