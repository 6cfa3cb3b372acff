//go:build lab && linux

package natlab

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const serverName = "punch.test"

// dualStackServer runs a server that the players reach by name.
func dualStackServer(lab *Lab, players ...*Machine) *Server {
	m := lab.DualStackSite(Public).Machine()
	for _, player := range append(players, m) {
		player.SetHostsEntry(serverName, m.IPv6, m.IPv4)
	}
	return m.Serve(serverName)
}

// Hole punching cannot connect two random NATs, so a direct path must use IPv6.
func TestIPv6Firewalls(t *testing.T) {
	t.Parallel()
	for name, serve := range map[string]func(*Lab, ...*Machine) *Server{
		"dual-stack-server": dualStackServer,
		"ipv4-server":       func(lab *Lab, _ ...*Machine) *Server { return lab.Server() },
	} {
		t.Run(name, func(t *testing.T) {
			lab := New(t)
			host, joiner := lab.DualStackSite(Random).Machine(), lab.DualStackSite(Random).Machine()
			expectDirect(t, serve(lab, host, joiner).Host(host).Join(joiner), easyTarget)
		})
	}
}

func TestIPv6OnlyConnectsToIPv4Only(t *testing.T) {
	t.Parallel()
	for _, ipv6Role := range []string{"host", "joiner"} {
		t.Run(ipv6Role, func(t *testing.T) {
			lab := New(t)
			host, joiner := lab.IPv6OnlySite().Machine(), lab.Site(PortRestricted).Machine()
			if ipv6Role == "joiner" {
				host, joiner = joiner, host
			}
			match := dualStackServer(lab, host, joiner).Host(host).Join(joiner)
			recordTime(t, "first echo", match.FirstEcho(), worstEchoTarget)
			match.ExpectPath(Relay)
		})
	}
}

// startNAT64 lets an IPv6-only site reach IPv4, and returns the address mapping of a DNS64 resolver.
func startNAT64(t *testing.T, site *Site) (synthesise func(netip.Addr) netip.Addr) {
	// The well-known prefix may not hold the lab's documentation addresses.
	const prefix, pool = "2001:db8:ff64::", "192.168.255.0/24"
	tayga, router := testenv.NeedProgram(t, "tayga"), site.Router
	config := router.WriteFile("tayga.conf",
		fmt.Sprintf("tun-device nat64\nipv4-addr 192.168.255.1\nprefix %s/96\ndynamic-pool %s\n", prefix, pool))
	router.Run(tayga, "--config", config, "--mktun")
	router.IP("link set nat64 up\nroute add %s/96 dev nat64\nroute add %s dev nat64", prefix, pool)
	router.Start(tayga, "--config", config, "--nodetach")
	return func(addr netip.Addr) netip.Addr { return netip.MustParseAddr(prefix + addr.String()) }
}

func TestNAT64(t *testing.T) {
	t.Parallel()
	lab := New(t)
	host, joiner, server := lab.Site(PortRestricted).Machine(), lab.IPv6OnlySite().Machine(), lab.Site(Public).Machine()
	translated := startNAT64(t, joiner.Site)(server.IPv4)
	joiner.SetHostsEntry(serverName, translated)
	host.SetHostsEntry(serverName, server.IPv4)
	server.SetHostsEntry(serverName, server.IPv4)
	hosting := server.Serve(serverName).Host(host)
	joiner.AwaitTCP(netip.AddrPortFrom(translated, 3478))

	match := hosting.Join(joiner)
	recordTime(t, "first echo", match.FirstEcho(), worstEchoTarget)
	recordResult(t, "path", string(match.WaitForStablePath(Direct, Relay).Path), "", true)
}
