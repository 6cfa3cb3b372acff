//go:build lab && linux

package soak

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// listPlayerSites returns the sites of the player groups and of the tunnel, in random order.
func (w *cluster) listPlayerSites() []*natlab.Site {
	sites := []*natlab.Site{w.tunnel.host.machine.Site, w.tunnel.joiner.machine.Site}
	for _, c := range w.groups {
		sites = append(sites, c.machine.Site)
	}
	w.random.Shuffle(len(sites), func(i, j int) { sites[i], sites[j] = sites[j], sites[i] })
	return sites
}

// degradePaths gives each of three sites one condition: loss on its direct paths, a UDP policer, or the
// loss of all large UDP packets. The fault is effective if a packet was dropped.
func degradePaths(w *cluster) (string, func() bool) {
	sites := w.listPlayerSites()
	var addresses []string
	for _, site := range sites {
		addresses = append(addresses, site.IPv4.String())
	}
	conditions := []string{
		fmt.Sprintf("ip saddr { %s } numgen random mod 100 < 20", strings.Join(addresses, ", ")),
		"meta l4proto udp limit rate over 16 kbytes/second",
		"meta l4proto udp meta length > 1000",
	}
	sites = slices.DeleteFunc(sites, func(site *natlab.Site) bool { return site.Router == nil })[:len(conditions)]
	restores := make([]func(), len(sites))
	for i, site := range sites {
		restores[i] = site.DropInbound("%s counter", conditions[i])
	}
	return fmt.Sprintf("%v lossy, %v policed, %v limited in size", sites[0].IPv4, sites[1].IPv4, sites[2].IPv4), func() (hasDropped bool) {
		for i, site := range sites {
			hasDropped = hasDropped || !strings.Contains(site.Router.Run("nft", "list", "table", "inet", "degrade"), "packets 0 ")
			restores[i]()
		}
		return hasDropped
	}
}

// delayDirectPaths makes the direct paths of three sites slower than the relayed ones. The fault is
// effective if a player used a direct path meanwhile.
func delayDirectPaths(w *cluster) (string, func() bool) {
	sites, before := w.listPlayerSites(), w.sumCounts()[ticksDirect]
	setDelay := func(delay time.Duration) {
		for i, a := range sites[:3] {
			for _, b := range sites[i+1:] {
				w.lab.SetExtraDelay(a, b, delay)
			}
		}
	}
	setDelay(125 * time.Millisecond)
	return fmt.Sprint(sites[0].IPv4, sites[1].IPv4, sites[2].IPv4), func() bool {
		setDelay(0)
		return w.sumCounts()[ticksDirect] > before
	}
}

// starveNode lets the first node run for 10 ms in every 100, as a t2.micro's CPU quota does. The fault is
// effective if the node had clients.
func starveNode(w *cluster) (string, func() bool) {
	node := w.nodes[0]
	clientCount := w.fetchMetrics(node).Sum("rendezvous_clients")
	ctx, cancel := context.WithCancel(w.t.Context())
	var starving sync.WaitGroup
	starving.Go(func() {
		for ctx.Err() == nil {
			node.Signal(syscall.SIGSTOP)
			time.Sleep(90 * time.Millisecond)
			node.Signal(syscall.SIGCONT)
			time.Sleep(10 * time.Millisecond)
		}
	})
	return node.name, func() bool {
		cancel()
		starving.Wait()
		return clientCount > 0
	}
}
