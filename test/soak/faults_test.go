//go:build lab && linux

package soak

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// A fault is one kind of failure. inject starts it, and returns a description of its target and a
// function that reverts it and reports whether it had an effect.
type fault struct {
	name   string
	inject func(*cluster) (target string, revert func() (effective bool))
}

// The faults of a round are injected in this order and reverted in reverse order. Therefore no machine
// moves while its site has a fault, and a node restarts only after the network is restored.
var faults = []fault{
	{"node killed", func(w *cluster) (string, func() bool) { return w.killDaemon(w.nodes[1], "rendezvous_clients") }},
	{"relay killed", func(w *cluster) (string, func() bool) { return w.killDaemon(w.relays[1], "relay_allocations") }},
	{"hosts killed", killHosts},
	{"Redis killed", killRedis},
	{"network changed", changeNetwork},
	{"router restarted", restartRouter},
	{"UDP blocked", blockUDP},
	{"node partitioned from Redis", func(w *cluster) (string, func() bool) {
		node := pickRandom(w.random, w.nodes[:])
		return node.name, w.cutSites([]*natlab.Site{node.machine.Site}, []*natlab.Site{w.redis.machine.Site})
	}},
	{"node isolated", func(w *cluster) (string, func() bool) {
		return w.isolateProgram(pickRandom(w.random, w.nodes[:]).program)
	}},
	{"relay isolated", func(w *cluster) (string, func() bool) {
		return w.isolateProgram(pickRandom(w.random, w.relays[:]).program)
	}},
	{"client network isolated", func(w *cluster) (string, func() bool) {
		return w.isolateProgram(pickRandom(w.random, w.groups).program)
	}},
	{"client networks partitioned", partitionClientNetworks},
	{"packet loss", func(w *cluster) (string, func() bool) {
		percent, before := 2+w.random.IntN(19), w.lab.LossDropCount()
		w.lab.SetLoss(float64(percent)/100, w.random.Uint64())
		return fmt.Sprint(percent, "%"), func() bool {
			w.lab.SetLoss(0, 0)
			return w.lab.LossDropCount() > before
		}
	}},
	{"paths degraded", degradePaths},
	{"direct paths delayed", delayDirectPaths},
	{"node starved of CPU", starveNode},
}

// A faultScheduler injects faults in shuffled order, so that all are equally frequent.
type faultScheduler struct {
	w         *cluster
	pending   []int
	effective map[string]int
}

func newFaultScheduler(w *cluster) *faultScheduler {
	return &faultScheduler{w: w, effective: map[string]int{}}
}

// listIneffective returns the names of the faults that have had no effect yet.
func (s *faultScheduler) listIneffective() (names []string) {
	for _, f := range faults {
		if s.effective[f.name] == 0 {
			names = append(names, f.name)
		}
	}
	return names
}

// runRound injects up to four faults at once, and then reverts them.
func (s *faultScheduler) runRound() {
	w := s.w
	if len(s.pending) == 0 {
		s.pending = w.random.Perm(len(faults))
		if names := s.listIneffective(); len(names) > 0 {
			s.pending = slices.DeleteFunc(s.pending, func(i int) bool { return !slices.Contains(names, faults[i].name) })
		}
	}
	size := min(2+w.random.IntN(3), len(s.pending))
	batch := slices.Sorted(slices.Values(s.pending[:size]))
	s.pending = s.pending[size:]
	faultDuration := w.scale.faultDuration/2 + time.Duration(w.random.Int64N(int64(w.scale.faultDuration)))
	if w.scale.length > 0 && w.random.IntN(8) == 0 {
		faultDuration += w.scale.timing.SeatHold // also exceeds the timeout of a link to an unresponsive peer
	}

	reverts, descriptions := make([]func() bool, size), make([]string, size)
	for i, f := range batch {
		var target string
		target, reverts[i] = faults[f].inject(w)
		descriptions[i] = faults[f].name + ": " + target
	}
	w.logf("%d players in sessions; injected for %v: %s", w.countPlaying(), faultDuration.Round(time.Second/10), strings.Join(descriptions, "; "))
	w.monitorFor(faultDuration)
	for i, revert := range slices.Backward(reverts) {
		if revert() {
			s.effective[faults[batch[i]].name]++
		}
	}
	w.monitorFor(w.scale.recoveryTime)
	// On an overloaded machine players rejoin slowly, and further faults would affect none of them.
	w.waitUntil("half the players to rejoin", func() bool { return 2*w.countPlaying() > w.scale.players*len(w.groups) })
}

// killDaemon kills d. The fault is effective if the gauge named metric was positive before the kill.
func (w *cluster) killDaemon(d *daemon, metric string) (string, func() bool) {
	var gaugeValue int
	w.pollUntil(w.scale.faultDuration, func() bool {
		gaugeValue = w.fetchMetrics(d).Sum(metric)
		return gaugeValue > 0
	})
	w.killProgram(d.program)
	return fmt.Sprint(gaugeValue, " ", metric), func() bool {
		w.startProgram(d.program)
		return gaugeValue > 0
	}
}

func killHosts(w *cluster) (string, func() bool) {
	killable := slices.DeleteFunc(slices.Clone(w.groups), func(c *playerGroup) bool { return !c.killable })
	c := pickRandom(w.random, killable)
	w.pollUntil(w.scale.faultDuration, func() bool { return c.loadReport().Hosts > 0 })
	w.killProgram(c.program)
	hosts := c.loadReport().Hosts
	return fmt.Sprint(hosts, " in ", c.name), func() bool {
		w.startProgram(c.program)
		c.sendSignal(playSignal)
		return hosts > 0
	}
}

func killRedis(w *cluster) (string, func() bool) {
	w.killProgram(w.redis)
	return "with all its data", func() bool {
		detected := strings.Contains(w.fetchMetrics(w.nodes[0]).Text, `daemon_warning{kind="redis_down"} 1`)
		w.startProgram(w.redis)
		return detected
	}
}

// pickGroupBehindNAT returns a random group that is behind a NAT and is not killable.
func (w *cluster) pickGroupBehindNAT() *playerGroup {
	return pickRandom(w.random, slices.DeleteFunc(slices.Clone(w.groups), func(c *playerGroup) bool { return c.nats[0] == natlab.Public || c.killable }))
}

// changeNetwork moves a group's machine to a roaming site. Reverting moves it back.
func changeNetwork(w *cluster) (string, func() bool) {
	// A machine that moves back gets a new address. FullCone and Restricted pass unsolicited packets
	// only to their first machine, so only the NAT kinds that treat all machines alike are used.
	c := pickRandom(w.random, slices.DeleteFunc(slices.Clone(w.groups), func(c *playerGroup) bool {
		return c.killable || slices.Contains([]natlab.NAT{natlab.Public, natlab.FullCone, natlab.Restricted}, c.nats[0])
	}))
	original, roamingSite := c.machine.Site, pickRandom(w.random, w.roamingSites)
	roamingSite.Router.FlushMappings()
	c.machine.MoveTo(roamingSite)
	return c.name, func() bool {
		c.machine.MoveTo(original)
		return hasFlows(roamingSite.Router)
	}
}

func restartRouter(w *cluster) (string, func() bool) {
	c := w.pickGroupBehindNAT()
	router := c.machine.Site.Routers[0]
	hadFlows := hasFlows(router)
	router.FlushMappings()
	return c.name, func() bool { return hadFlows }
}

func hasFlows(r *natlab.Router) bool { return strings.TrimSpace(r.Run("conntrack", "--count")) != "0" }

// blockUDP blocks UDP at a group's router. The fault is effective if the site then had TCP traffic.
func blockUDP(w *cluster) (string, func() bool) {
	c := w.pickGroupBehindNAT()
	site := c.machine.Site
	before := site.TCPBytes()
	site.Router.Block("meta l4proto udp")
	return c.name, func() bool {
		site.Router.Unblock()
		return site.TCPBytes() > before
	}
}

// partitionClientNetworks partitions half the client networks from the rest. All still reach the service.
func partitionClientNetworks(w *cluster) (string, func() bool) {
	var sides [2][]*natlab.Site
	shuffled := w.random.Perm(len(w.groups))
	for i, c := range shuffled {
		sides[i*2/len(shuffled)] = append(sides[i*2/len(shuffled)], w.groups[c].machine.Site)
	}
	return fmt.Sprint("groups ", shuffled[:len(sides[0])]), w.cutSites(sides[0], sides[1])
}

func (w *cluster) isolateProgram(p *program) (string, func() bool) {
	return p.name, w.cutSites([]*natlab.Site{p.machine.Site}, w.sites)
}

// cutSites partitions sideA from sideB. The fault is effective if the partition dropped a packet.
func (w *cluster) cutSites(sideA, sideB []*natlab.Site) (revert func() bool) {
	applyToPairs := func(change func(a, b *natlab.Site)) (dropCount int) {
		for _, a := range sideA {
			for _, b := range sideB {
				change(a, b)
				dropCount += w.lab.CutDropCount(a, b)
			}
		}
		return dropCount
	}
	before := applyToPairs(w.lab.Cut)
	return func() bool { return applyToPairs(w.lab.RemoveCut) > before }
}
