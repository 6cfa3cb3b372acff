//go:build lab && linux

package natlab

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"
)

// startMatch starts a game between two new homes.
func startMatch(lab *Lab, server *Server, host, joiner NAT) *Match {
	return server.Host(lab.Site(host).Machine()).Join(lab.Site(joiner).Machine())
}

// expectDirect requires a direct path, and records the time until it was selected.
func expectDirect(t *testing.T, match *Match, target time.Duration) {
	t.Helper()
	recordTime(t, "direct", match.Since(match.ExpectPath(Direct)), target)
}

func TestSameLANWithoutHairpin(t *testing.T) {
	t.Parallel()
	for name, expected := range map[string]Path{"shared": Direct, "isolated": Relay} {
		t.Run(name, func(t *testing.T) {
			lab := New(t)
			house := lab.Site(PortRestricted)
			host, joiner := house.Machine(), house.Machine()
			if expected == Relay {
				house.Router.Isolate()
			}
			match := lab.Server().Host(host).Join(joiner)
			recordTime(t, "first echo", match.FirstEcho(), worstEchoTarget)
			match.ExpectPath(expected)
		})
	}
}

func TestSequentialNATsWithOtherTraffic(t *testing.T) {
	t.Parallel()
	for _, p := range []pair{
		{[]NAT{Sequential}, []NAT{PortRestricted}},
		{[]NAT{Leaky}, []NAT{Sequential}},
		{[]NAT{Sequential}, []NAT{Sequential}},
	} {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			lab := New(t)
			server, elsewhere := lab.Server(), lab.Site(Public)
			server.Machine.Firewall("udp dport 3478")
			host, joiner := lab.Site(p.host[0]).Machine(), lab.Site(p.joiner[0]).Machine()
			go takePorts(t, host.Site.Machine().ListenUDP(netip.AddrPort{}), elsewhere.IPv4, 1)
			go takePorts(t, joiner.Site.Machine().ListenUDP(netip.AddrPort{}), elsewhere.IPv4, 2)
			hosting := server.Host(host)
			// The host's measurement of its NAT becomes stale before the join.
			time.Sleep(3 * time.Second)
			expectDirect(t, hosting.Join(joiner), searchTarget)
		})
	}
}

// takePorts opens about 20 flows a second, at random intervals, until the test ends.
func takePorts(t *testing.T, conn *net.UDPConn, to netip.Addr, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	for port := uint16(1024); t.Context().Err() == nil; port++ {
		_, _ = conn.WriteToUDPAddrPort([]byte{0}, netip.AddrPortFrom(to, port)) // It fails only as the test ends.
		time.Sleep(time.Duration(random.Int64N(int64(100 * time.Millisecond))))
	}
}

// Hole punching cannot connect two random NATs, so a direct path must use the forwarded port.
func TestPortForwardedByHand(t *testing.T) {
	t.Parallel()
	lab := New(t)
	host := lab.Site(Random).Machine()
	host.Site.Router.Rule("prerouting", `iifname "wan" udp dport 40000 dnat ip to %v`, host.IPv4)
	match := lab.Server().Host(host, "--port", "40000", "--no-port-mapping").Join(lab.Site(Random).Machine())
	expectDirect(t, match, easyTarget)
}

func TestRelayOnlySendsNothingToThePeer(t *testing.T) {
	t.Parallel()
	lab := New(t)
	host, joiner := lab.Site(Public).Machine(), lab.Site(FullCone).Machine()
	for router, peer := range map[*Router]*Site{host.Site.Router: joiner.Site, joiner.Site.Router: host.Site} {
		router.NFT("add counter inet lab leaks")
		router.Rule("forward", "ip daddr %v counter name leaks", peer.IPv4)
	}
	match := lab.Server().Host(host).Join(joiner, "--relay-only")
	match.ExpectPath(Relay)
	for _, m := range []*Machine{host, joiner} {
		if counter := m.Site.Router.Run("nft", "list", "counter", "inet", "lab", "leaks"); !strings.Contains(counter, "packets 0 ") {
			t.Errorf("%v sent to its peer:\n%s", m.Site.IPv4, counter)
		}
	}
}
