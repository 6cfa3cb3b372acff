//go:build lab && linux

package natlab

import (
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/portmap"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// mappingProtocols lists, for each protocol, the packets to drop so that the router supports only that
// one. The first byte of a request is its version.
var mappingProtocols = map[string][]string{
	portmap.PCP:    {"udp dport 1900", "udp dport 5351 @th,64,8 0"},
	portmap.NATPMP: {"udp dport 1900", "udp dport 5351 @th,64,8 2"},
	portmap.UPnP:   {"udp dport 5351"},
}

// A mappingHome is a Random NAT whose router runs miniupnpd.
type mappingHome struct {
	*Site
	t      *testing.T
	daemon *Process
}

func newMappingHome(t *testing.T, lab *Lab, dropped ...string) *mappingHome {
	t.Helper()
	h := &mappingHome{Site: lab.Site(Random), t: t}
	// miniupnpd maps nothing on an address reserved for documentation, so this
	// site has an ordinary one. Like the others, it exists only in the lab.
	ordinary := netip.MustParseAddr("198.51.101.2")
	h.Router.IP("address add %v dev wan\naddress delete %v/32 dev wan", ordinary, h.IPv4)
	lab.mu.Lock()
	h.IPv4, h.Router.WAN = ordinary, ordinary
	lab.mu.Unlock()

	h.Router.NFT(`table inet upnp {
		chain miniupnpd {}
		chain prerouting_miniupnpd {}
		chain postrouting_miniupnpd {}
		chain prerouting { type nat hook prerouting priority dstnat - 1; jump prerouting_miniupnpd; }
		chain postrouting { type nat hook postrouting priority srcnat - 1; jump postrouting_miniupnpd; }
	}`)
	for _, match := range dropped {
		h.Router.Rule("input", "%s drop", match)
	}
	h.startDaemon(5000)
	return h
}

func (h *mappingHome) startDaemon(httpPort uint16) {
	h.t.Helper()
	config := h.Router.WriteFile("miniupnpd.conf", fmt.Sprintf(`ext_ifname=wan
listening_ip=lan
http_port=%d
ipv6_disable=yes
enable_natpmp=yes
secure_mode=yes
upnp_table_name=upnp
upnp_nat_table_name=upnp
uuid=00000000-0000-4000-8000-000000000001
allow 1024-65535 192.168.1.0/24 1024-65535
deny 0-65535 0.0.0.0/0 0-65535
`, httpPort))
	h.daemon = h.Router.Start(testenv.NeedProgram(h.t, "miniupnpd"), "-d", "-f", config, "-P", filepath.Join(h.t.TempDir(), "pid"))
	// It opens the port of PCP and NAT-PMP last.
	if !h.daemon.waitUntil(WaitTimeout, func() bool {
		return slices.ContainsFunc(h.daemon.stderr, func(l Line) bool { return strings.Contains(l.Text, "Listening for NAT-PMP/PCP") })
	}) {
		h.t.Fatal("miniupnpd did not start")
	}
}

// expectMappings requires that the kernel forwards expected ports.
func (h *mappingHome) expectMappings(expected int) {
	h.t.Helper()
	rules := h.Router.Run("nft", "list", "chain", "inet", "upnp", "prerouting_miniupnpd")
	if got := strings.Count(rules, "dnat"); got != expected {
		h.t.Fatalf("the router forwards %d ports, expected %d:\n%s", got, expected, rules)
	}
}

func forEachMappingProtocol(t *testing.T, test func(t *testing.T, protocol string, lab *Lab, home *mappingHome)) {
	t.Parallel()
	for protocol, dropped := range mappingProtocols {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			lab := New(t)
			test(t, protocol, lab, newMappingHome(t, lab, dropped...))
		})
	}
}

// Hole punching cannot connect two random NATs, so a direct path must use the port mapping.
func TestPortMappingMakesAGameDirect(t *testing.T) {
	forEachMappingProtocol(t, func(t *testing.T, _ string, lab *Lab, home *mappingHome) {
		host := lab.Server().Host(home.Machine())
		expectDirect(t, host.Join(lab.Site(Random).Machine()), noTarget)
		home.expectMappings(1)
		host.Stop(os.Interrupt)
		home.expectMappings(0)
	})
}

// With a floating gateway address, as under VRRP, the router responds to UPnP from its own address.
func TestPortMappingWhenUPnPRespondsFromAnotherAddress(t *testing.T) {
	t.Parallel()
	lab := New(t)
	home := newMappingHome(t, lab, "udp dport 5351", "ip daddr 192.168.1.254 udp dport 1900")
	home.Router.IP("address add 192.168.1.254/24 dev lan")
	machine := home.Machine()
	machine.IP("route replace default via 192.168.1.254")
	awaitMapping(t, startMapper(machine, "keep"), portmap.UPnP)
	home.expectMappings(1)
}

func TestPortMappingTurnedOff(t *testing.T) {
	t.Parallel()
	lab := New(t)
	home := newMappingHome(t, lab)
	home.Router.NFT("add counter inet lab asked")
	home.Router.Rule("input", `iifname "lan" ip saddr != %v udp dport { 1900, 5351 } counter name asked`, home.Router.LAN.Addr())
	lab.Server().Host(home.Machine(), "--no-port-mapping").Join(lab.Site(Random).Machine()).ExpectPath(Relay)
	home.expectMappings(0)
	if counter := home.Router.Run("nft", "list", "counter", "inet", "lab", "asked"); !strings.Contains(counter, "packets 0 ") {
		t.Errorf("the router was asked:\n%s", counter)
	}
}

func TestPortMappingOfTakenPortSurvivesRouterRestart(t *testing.T) {
	forEachMappingProtocol(t, func(t *testing.T, protocol string, lab *Lab, home *mappingHome) {
		neighbour, machine := home.Machine(), home.Machine()
		otherHost, game := newBareSocket(t, lab.Site(Public).Machine(), 1), newBareSocket(t, machine, mappedPort)
		first := startMapper(neighbour, "keep")
		taken := awaitMapping(t, first, protocol)
		second := startMapper(machine, "keep")
		external := awaitMapping(t, second, protocol)
		if taken != netip.AddrPortFrom(home.IPv4, mappedPort) || external == taken {
			t.Fatalf("two machines were given %v and %v", taken, external)
		}
		otherHost.sendPacket(external, 1)
		game.expectArrival("an unsolicited packet", true)
		first.Stop(os.Interrupt)
		home.expectMappings(1)

		home.daemon.Stop(syscall.SIGKILL)
		home.Router.NFT("flush chain inet upnp miniupnpd\nflush chain inet upnp prerouting_miniupnpd\nflush chain inet upnp postrouting_miniupnpd")
		home.Router.FlushMappings()
		home.expectMappings(0)
		home.startDaemon(5001)
		restarted := time.Now()
		for arrived := false; !arrived; _, arrived = game.receivePacket(time.Second) {
			if time.Since(restarted) > time.Minute+WaitTimeout {
				t.Fatal("the mapping did not come back")
			}
			otherHost.sendPacket(external, 1)
		}
		recordTime(t, "mapped again", time.Since(restarted), 65*time.Second)

		stopping := time.Now()
		second.Stop(os.Interrupt)
		recordTime(t, "removed", time.Since(stopping), 500*time.Millisecond)
		home.expectMappings(0)
	})
}

func TestPortMappingProbe(t *testing.T) {
	t.Parallel()
	lab := New(t)
	home := newMappingHome(t, lab)
	for expected, site := range map[string]*Site{
		"[NAT-PMP PCP UPnP] <nil>":                  home.Site,
		"[] the router at 192.168.1.1 maps no port": lab.Site(Random),
		"[] " + portmap.ErrNoRouter.Error():         lab.Site(Public),
	} {
		probe := startMapper(site.Machine(), "probe")
		probe.Wait()
		if got := probe.Stdout()[0].Text; !strings.HasPrefix(got, expected) {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
	home.expectMappings(0)
}

const (
	mapperVariable = "NATLAB_MAPPER"
	mappedPort     = 40000
)

// startMapper runs [TestPortMappingProgram] on a machine, since only a process
// of its own keeps all its goroutines in the namespace.
func startMapper(m *Machine, mode string) *Process {
	m.Env = []string{mapperVariable + "=" + mode}
	return m.Start("/proc/self/exe", "-test.run=^TestPortMappingProgram$")
}

func awaitMapping(t *testing.T, mapper *Process, protocol string) netip.AddrPort {
	t.Helper()
	if !mapper.awaitStdout(WaitTimeout, func(lines []Line) bool { return len(lines) > 0 }) {
		t.Fatal("no port was mapped")
	}
	line := mapper.Stdout()[0].Text
	external, err := netip.ParseAddrPort(strings.TrimPrefix(line, protocol+" "))
	if err != nil {
		t.Fatalf("got %q, expected a mapping by %s", line, protocol)
	}
	return external
}

func TestPortMappingProgram(t *testing.T) {
	switch os.Getenv(mapperVariable) {
	case "keep":
		ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt)
		defer stop()
		portmap.Maintain(ctx, mappedPort, nil, func(m portmap.Mapping) { fmt.Println(m.Protocol, m.External) })
	case "probe":
		mappings, err := portmap.Probe(t.Context())
		var protocols []string
		for _, m := range mappings {
			protocols = append(protocols, m.Protocol)
		}
		fmt.Println(protocols, err)
	default:
		t.Skip("other tests run this inside the lab")
	}
}
