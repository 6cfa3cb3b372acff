//go:build lab && linux

package natlab

import (
	"fmt"
	"regexp"
	"testing"
	"time"
)

func TestServerAtPlayersHome(t *testing.T) {
	t.Parallel()
	cases := []struct {
		name, masquerade string
		outside          NAT
		isHost           bool
		target           time.Duration
	}{
		{"host", "masquerade", PortRestricted, true, easyTarget},
		{"joiner", "masquerade", Leaky, false, easyTarget},
		{"host_through_proxy", "masquerade fully-random", PortRestricted, true, easyTarget},
		{"host_and_sequential_joiner", "masquerade fully-random", Sequential, true, searchTarget},
	}
	var names []string
	for _, c := range cases {
		names = append(names, c.name)
	}
	runAll(t, len(cases), names, func(t *testing.T, i int) {
		lab, c := New(t), cases[i]
		home, outside := lab.Site(PortRestricted), lab.Site(c.outside)
		serverMachine := home.Machine()
		home.Router.Rule("prerouting", "ip daddr %v meta l4proto { tcp, udp } th dport 3478 dnat ip to %v", home.IPv4, serverMachine.IPv4)
		home.Router.Rule("postrouting", `oifname "lan" ip saddr %v ct status dnat %s`, home.Router.LAN.Masked(), c.masquerade)
		// Port mapping rightly asks the router, on the ports of PCP and SSDP.
		outside.Router.NFT("add counter inet lab misdirected")
		outside.Router.Rule("input", `iifname "lan" udp dport != { 5351, 1900 } counter name misdirected`)
		host, joiner := home.Machine(), outside.Machine()
		if !c.isHost {
			host, joiner = joiner, host
		}
		match := serverMachine.Serve(home.IPv4.String()).Host(host).Join(joiner)
		recordTime(t, "first echo", match.FirstEcho(), worstEchoTarget)
		expectDirect(t, match, c.target)

		counter := outside.Router.Run("nft", "list", "counter", "inet", "lab", "misdirected")
		packetCount := regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(counter)[1]
		recordResult(t, fmt.Sprintf("packets to the %v player's own router", c.outside), packetCount, "0", packetCount == "0")
		if packetCount != "0" {
			t.Errorf("the outside player sent %s packets to its own router", packetCount)
		}
	})
}
