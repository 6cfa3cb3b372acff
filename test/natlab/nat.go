//go:build linux

package natlab

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

// A NAT is a kind of router.
type NAT string

// The kinds, by their RFC 4787 mapping and filtering behaviour. FullCone and Restricted pass
// unsolicited packets only to the first machine behind them.
const (
	Public         NAT = "public"          // no translation
	FullCone       NAT = "full-cone"       // endpoint-independent; open
	Restricted     NAT = "restricted"      // endpoint-independent; by address
	PortRestricted NAT = "port-restricted" // endpoint-independent; by address and port
	Leaky          NAT = "leaky"           // as PortRestricted, but an earlier inbound packet occupies the mapping
	Sequential     NAT = "sequential"      // the next port for each destination; by address and port
	Random         NAT = "random"          // a random port for each destination; by address and port
)

// NATs lists every kind, easiest first.
var NATs = []NAT{Public, FullCone, Restricted, PortRestricted, Leaky, Sequential, Random}

// A Sequential NAT counts through these ports and starts again.
const firstSequentialPort, sequentialPorts = 20000, 8192

// A Router forwards between its devices "wan" and "lan". Its rules are in the
// table "inet lab", whose chains prerouting, input, forward and postrouting
// accept by default.
type Router struct {
	*Node
	// WAN is its outer address, and LAN its inner one with the subnet.
	WAN netip.Addr
	LAN netip.Prefix

	ports int // on the bridge "lan"
}

const routerTable = `table inet lab {
	set contacted { type ipv4_addr . inet_service; flags dynamic, timeout; timeout 2m; }
	chain prerouting { type nat hook prerouting priority dstnat; }
	chain input { type filter hook input priority filter; }
	chain forward { type filter hook forward priority filter; }
	chain postrouting { type nat hook postrouting priority srcnat; }
}`

func newRouter(t testing.TB, nat NAT, wan netip.Addr, lan netip.Prefix) *Router {
	t.Helper()
	r := &Router{Node: newNode(t), WAN: wan, LAN: lan}
	r.Sysctl("net.ipv4.ip_forward", 1)
	r.Sysctl("net.ipv6.conf.all.forwarding", 1)
	// Left alone, a bridge's MAC address changes as machines come and go.
	r.IP(`link set lo up
		link add lan address 02:00:00:00:00:01 up type bridge mcast_snooping 0
		address add %v dev lan`, lan)
	r.addRules(nat)
	return r
}

func (r *Router) addRules(nat NAT) {
	r.t.Helper()
	r.NFT("%s\nadd rule inet lab %s", routerTable, strings.Join(nat.buildRules(r.firstMachine()), "\nadd rule inet lab "))
}

// SetNAT turns the router into another kind, and drops every flow. Neither kind may be Public.
func (r *Router) SetNAT(nat NAT) {
	r.t.Helper()
	r.NFT("delete table inet lab")
	r.addRules(nat)
	r.FlushMappings()
}

func (r *Router) firstMachine() netip.Addr { return r.LAN.Addr().Next() }

// buildRules returns the nftables rules of the kind, each prefixed with its chain.
func (n NAT) buildRules(inside netip.Addr) []string {
	const (
		masquerade = `postrouting oifname "wan" meta nfproto ipv4 masquerade`
		// A packet dropped here leaves no conntrack entry to clash with.
		dropUnsolicited = `input iifname "wan" ct state new drop`
		ipv6Firewall    = `forward iifname "wan" meta nfproto ipv6 ct state new drop`
	)
	admit := func(match string) string {
		return fmt.Sprintf(`prerouting iifname "wan" %s dnat ip to %v`, match, inside)
	}
	switch n {
	case Public:
		return []string{"forward accept"}
	case FullCone:
		return []string{ipv6Firewall, dropUnsolicited, masquerade, admit("ip protocol udp")}
	case Restricted:
		return []string{
			ipv6Firewall, dropUnsolicited, masquerade, admit("ip saddr . udp dport @contacted"),
			`forward oifname "wan" update @contacted { ip daddr . udp sport }`,
		}
	case PortRestricted:
		return []string{ipv6Firewall, dropUnsolicited, masquerade}
	case Leaky:
		return []string{ipv6Firewall, masquerade}
	case Sequential:
		var ports strings.Builder
		for i := range sequentialPorts {
			fmt.Fprintf(&ports, "%d:%d,", i, firstSequentialPort+i)
		}
		count := fmt.Sprintf(`postrouting oifname "wan" ip protocol udp masquerade to : numgen inc mod %d map { %s }`,
			sequentialPorts, &ports)
		return []string{ipv6Firewall, dropUnsolicited, count, masquerade}
	case Random:
		return []string{ipv6Firewall, dropUnsolicited, masquerade + " fully-random"}
	}
	panic("unknown NAT " + n)
}

// Rule puts an nftables rule first in one of the router's chains.
func (r *Router) Rule(chain, format string, args ...any) {
	r.t.Helper()
	r.NFT("insert rule inet lab %s %s", chain, fmt.Sprintf(format, args...))
}

// Block drops the outgoing packets that match an nftables expression, until
// [Router.Unblock].
func (r *Router) Block(match string) {
	r.t.Helper()
	r.NFT("add table inet block\nadd chain inet block forward { type filter hook forward priority filter; }\n"+
		`add rule inet block forward oifname "wan" %s drop`, match)
}

// Unblock lifts every [Router.Block].
func (r *Router) Unblock() {
	r.t.Helper()
	r.NFT("delete table inet block")
}

// Hairpin lets the first machine reach its own ports at the external address.
func (r *Router) Hairpin() {
	r.t.Helper()
	r.Rule("prerouting", `iifname "lan" ip daddr %v ip protocol udp dnat ip to %v`, r.WAN, r.firstMachine())
	r.Rule("postrouting", `oifname "lan" ip saddr %v ct status dnat snat ip to %v`, r.LAN.Masked(), r.WAN)
	r.IP("link set port1 type bridge_slave hairpin on")
}

// Isolate stops the machines now on the LAN from reaching each other, as guest
// Wi-Fi does.
func (r *Router) Isolate() {
	r.t.Helper()
	for port := range r.ports {
		r.IP("link set port%d type bridge_slave isolated on", port+1)
	}
}

// SetMappingTimeout makes the router expire a UDP flow that is idle for timeout, in whole seconds. The
// kernel's default is 30 s, or 120 s for an established flow.
func (r *Router) SetMappingTimeout(timeout time.Duration) {
	r.t.Helper()
	r.Sysctl("net.netfilter.nf_conntrack_udp_timeout", int(timeout.Seconds()))
	r.Sysctl("net.netfilter.nf_conntrack_udp_timeout_stream", int(timeout.Seconds()))
}

// FlushMappings drops every flow, as a reboot does.
func (r *Router) FlushMappings() {
	r.t.Helper()
	r.Run("conntrack", "--flush")
	r.NFT("flush set inet lab contacted")
}

// connectDevice creates device in n, connects it to the LAN and returns its host number there. The
// router is host 1.
func (r *Router) connectDevice(n *Node, device string) (host int) {
	r.t.Helper()
	r.ports++
	r.IP("link add port%d master lan up type veth peer name %s netns %s", r.ports, device, descriptorPath(n.namespace))
	n.IP("link set lo up\nlink set %s up", device)
	return r.ports + 1
}

// assignAddress gives device the address of host number host on gateway's subnet, and the default
// route.
func (n *Node) assignAddress(device string, gateway netip.Prefix, host int) netip.Addr {
	n.t.Helper()
	addr := gateway.Masked().Addr()
	for range host {
		addr = addr.Next()
	}
	if !gateway.Contains(addr.Next()) {
		n.t.Fatalf("no room for another machine in %v", gateway.Masked())
	}
	n.IP("address add %v/%d dev %s\nroute add default via %v", addr, gateway.Bits(), device, gateway.Addr())
	return addr
}
