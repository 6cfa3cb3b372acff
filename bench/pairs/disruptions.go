//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/lab"
	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const (
	// disruptedNAT is both players' NAT. Every contender finds a direct path through it.
	disruptedNAT = natlab.PortRestricted
	// steadyTime is how long a game plays on its direct path before the first round's disruption. Each later
	// round plays for phaseStep longer, so that the rounds meet a contender's heartbeat timer in different phases.
	steadyTime, phaseStep = 3 * time.Second, time.Second
	// maxGap exceeds QUIC's idle timeout of 30 s, after which go-libp2p abandons a connection.
	maxGap = 45 * time.Second
	// recoveredEchoCount is how many echoes after a disruption end the measurement of a gap: 3 s of play.
	recoveredEchoCount = int(3 * time.Second / natlab.Tick)
	// A degraded path is measured for sampleTime, from adaptationTime after the condition starts.
	adaptationTime, sampleTime = 10 * time.Second, 5 * time.Second
	// maxUsefulRTT is the RTT from which an echo counts as lost.
	maxUsefulRTT = time.Second
)

// A disruption is a change to the network under a game that has a direct path.
type disruption struct {
	// name selects it on the command line, and description is its case in the table.
	name, description string
	packetSize        int
	apply             func(*natlab.Lab, machines)
	metric            metric
	target            measure.Target
}

// A metric is a figure that is measured on a game whose disruption began at start.
type metric struct {
	name    string
	observe func(game *natlab.Game, start time.Time) float64
}

var (
	gapMetric = metric{fmt.Sprintf("Gap, up to %v: ms", maxGap), func(game *natlab.Game, start time.Time) float64 {
		deadline := start.Add(maxGap)
		packets := waitForPackets(game, deadline, func(l packetLog) bool {
			return len(l.selectSent(start, deadline).listArrivals(maxUsefulRTT)) >= recoveredEchoCount
		})
		return measure.Milliseconds(min(packets.findLongestGap(start, time.Now()), maxGap))
	}}
	deliveryMetric = metric{"Delivered, %", func(game *natlab.Game, start time.Time) float64 {
		return sampleAdaptedPackets(game, start).computeDeliveredPercent(maxUsefulRTT)
	}}
	rttMetric = metric{"Round trip: median, ms", func(game *natlab.Game, start time.Time) float64 {
		return measure.Milliseconds(sampleAdaptedPackets(game, start).computeMedianRTT(maxUsefulRTT))
	}}
)

func sampleAdaptedPackets(game *natlab.Game, start time.Time) packetLog {
	end := start.Add(adaptationTime + sampleTime)
	time.Sleep(time.Until(end.Add(maxUsefulRTT)))
	return packetLog(game.Packets()).selectSent(start.Add(adaptationTime), end)
}

// disruptions has the conditions and the absolute targets of the tests in test/natlab.
var disruptions = []disruption{
	{"cut", "the direct path is cut", 100, func(l *natlab.Lab, m machines) {
		l.Cut(m.host.Site, m.joiner.Site)
	}, gapMetric, halfOfPeer},
	{"joiner-moves", "the joiner changes network", 100, func(l *natlab.Lab, m machines) {
		moveMachine(l, m.joiner)
	}, gapMetric, halfOfPeer},
	{"host-moves", "the host changes network", 100, func(l *natlab.Lab, m machines) {
		moveMachine(l, m.host)
	}, gapMetric, halfOfPeer},
	{"lossy", "the direct path loses 20% each way", 100, func(_ *natlab.Lab, m machines) {
		const rule = "ip saddr %v numgen random mod 100 < 20"
		m.host.Site.DropInbound(rule, m.joiner.Site.IPv4)
		m.joiner.Site.DropInbound(rule, m.host.Site.IPv4)
	}, deliveryMetric, measure.AtLeast(99)},
	{"slow", "direct 300 ms, relayed 100 ms", 100, func(l *natlab.Lab, m machines) {
		l.SetExtraDelay(m.host.Site, m.joiner.Site, 125*time.Millisecond)
	}, rttMetric, halfOfPeer},
	{"policed", "UDP policed to 16 of 45 kB/s", 390, func(_ *natlab.Lab, m machines) {
		m.joiner.Site.DropInbound("meta l4proto udp limit rate over 16 kbytes/second")
	}, deliveryMetric, measure.AtLeast(95)},
	{"mtu", "1,100 bytes, MTU falls to 1,000", 1100, func(_ *natlab.Lab, m machines) {
		m.joiner.Site.SetMTU(1000)
	}, deliveryMetric, measure.AtLeast(99)},
}

// moveMachine moves m to a new site, where its private address differs too.
func moveMachine(l *natlab.Lab, m *natlab.Machine) {
	site := l.Site(disruptedNAT)
	site.Machine() // takes the address that m had
	m.MoveTo(site)
}

// A disruptionTrial is one round of one disruption for one contender. It stores its figure in result.
type disruptionTrial struct {
	contender  *contender
	disruption disruption
	round      int
	result     *float64
}

func (t disruptionTrial) run(l *natlab.Lab) {
	m, game := t.contender.startGame(l, natPair{disruptedNAT, disruptedNAT})
	if !waitForPackets(game, time.Now().Add(natlab.WaitTimeout), packetLog.hasDirectEcho).hasDirectEcho() {
		measure.Check(fmt.Errorf("%s found no direct path between %s NATs within %v", t.contender.name, disruptedNAT, natlab.WaitTimeout))
	}
	game.SetSize(t.disruption.packetSize)
	time.Sleep(steadyTime + time.Duration(t.round)*phaseStep)
	var start time.Time
	withSetupLock(func() {
		start = time.Now()
		t.disruption.apply(l, m)
	})
	*t.result = t.disruption.metric.observe(game, start)
}

// compareDisruptions applies each of selected roundCount times to Punchthrough and to each of peers, and reports the medians.
func compareDisruptions(peers []*contender, selected []disruption, roundCount int) {
	contenders := append([]*contender{punch}, peers...)
	results := make([]map[*contender][]float64, len(selected))
	var trials []disruptionTrial
	for i, d := range selected {
		results[i] = map[*contender][]float64{}
		for _, c := range contenders {
			results[i][c] = make([]float64, roundCount)
			for round := range roundCount {
				trials = append(trials, disruptionTrial{c, d, round, &results[i][c][round]})
			}
		}
	}
	lab.Each(trials, maxConcurrentLabs, disruptionTrial.run)

	details := measure.NewDetails("Disruptions of a direct game", "CASE", "FIGURE", "CONTENDER", "ROUNDS")
	for i, d := range selected {
		for _, c := range contenders {
			details.Add("%s\t%s\t%s\t%.1f", d.description, d.metric.name, c.name, results[i][c])
		}
		for _, peer := range peers {
			measure.Report(measure.Row{
				What: d.metric.name, Case: d.description, Peer: peer.name, Target: d.target,
				Ours: measure.Median(results[i][punch]), Theirs: measure.Median(results[i][peer]),
			})
		}
	}
	details.Print()
}
