//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/lab"
	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// joinTimeout is how long a contender has to find a direct path. A pair with no echo counts as taking this long.
const joinTimeout = 10 * time.Second

// A joinTrial is one contender's join across one pair of NATs.
type joinTrial struct {
	contender *contender
	nats      natPair

	isConnected, isDirect bool
	// firstEcho and firstDirectEcho are in milliseconds from the start of the game.
	firstEcho, firstDirectEcho float64
}

func (t *joinTrial) run(l *natlab.Lab) {
	_, game := t.contender.startGame(l, t.nats)
	packets := waitForPackets(game, game.StartTime().Add(joinTimeout), packetLog.hasDirectEcho)
	findFirstEcho := func(rttLimit time.Duration) (milliseconds float64, found bool) {
		arrivals := packets.listArrivals(rttLimit)
		if len(arrivals) == 0 {
			return measure.Milliseconds(joinTimeout), false
		}
		return measure.Milliseconds(arrivals[0].Sub(game.StartTime())), true
	}
	t.firstEcho, t.isConnected = findFirstEcho(noRTTLimit)
	t.firstDirectEcho, t.isDirect = findFirstEcho(directRTTLimit)
}

// joinResults are one contender's trials, ordered by the host's NAT and then the joiner's.
type joinResults []*joinTrial

// compareJoins joins across every pair of nats with Punchthrough and with each of peers, which take turns.
func compareJoins(peers []*contender, nats []natlab.NAT) {
	contenders := append([]*contender{punch}, peers...)
	results := map[*contender]joinResults{}
	var trials []*joinTrial
	for _, host := range nats {
		for _, joiner := range nats {
			for _, c := range contenders {
				trial := &joinTrial{contender: c, nats: natPair{host, joiner}}
				trials, results[c] = append(trials, trial), append(results[c], trial)
			}
		}
	}
	lab.Each(trials, maxConcurrentLabs, (*joinTrial).run)

	ours := results[punch]
	conditions := fmt.Sprint(len(ours), " pairs of NATs")
	measure.Report(measure.Row{What: "Direct pairs", Case: conditions, Ours: ours.countDirect(), Target: measure.AtLeast(46)})
	measure.Report(measure.Row{What: "First echo: median, ms", Case: conditions, Ours: measure.Median(ours.listFirstEchoes()), Target: measure.AtMost(200)})
	for _, peer := range peers {
		reportJoins(conditions, ours, results[peer], peer)
	}
	summary := measure.NewDetails(fmt.Sprintf("%s, with a round trip of %v between any two sites", conditions, 2*natlab.Delay),
		"CONTENDER", "DIRECT", "FIRST ECHO, MEDIAN", "WORST")
	for _, c := range contenders {
		results[c].printGrid(c.name, nats)
		echoes := results[c].listFirstEchoes()
		summary.Add("%s\t%.0f\t%.0f ms\t%.0f ms", c.name, results[c].countDirect(), measure.Median(echoes), slices.Max(echoes))
	}
	summary.Print()
}

func reportJoins(conditions string, ours, theirs joinResults, peer *contender) {
	ourRelayedCount, theirRelayedCount := float64(len(ours))-ours.countDirect(), float64(len(theirs))-theirs.countDirect()
	measure.Report(measure.Row{
		What: "Pairs with no direct path", Case: conditions, Peer: peer.name,
		Ours: ourRelayedCount, Theirs: theirRelayedCount, Target: measure.AtMost(theirRelayedCount / 2),
	})
	measure.Report(measure.Row{
		What: "First echo: median, ms", Case: conditions, Peer: peer.name, Target: peer.joinTarget,
		Ours: measure.Median(ours.listFirstEchoes()), Theirs: measure.Median(theirs.listFirstEchoes()),
	})
	var ourTimes, theirTimes []float64
	for i := range ours {
		if ours[i].isDirect && theirs[i].isDirect {
			ourTimes, theirTimes = append(ourTimes, ours[i].firstDirectEcho), append(theirTimes, theirs[i].firstDirectEcho)
		}
	}
	if len(ourTimes) > 0 {
		measure.Report(measure.Row{
			What: "First direct echo: median, ms", Case: fmt.Sprint(len(ourTimes), " pairs direct for both"), Peer: peer.name, Target: peer.joinTarget,
			Ours: measure.Median(ourTimes), Theirs: measure.Median(theirTimes),
		})
	}
}

func (r joinResults) countDirect() (count float64) {
	for _, trial := range r {
		if trial.isDirect {
			count++
		}
	}
	return count
}

func (r joinResults) listFirstEchoes() (milliseconds []float64) {
	for _, trial := range r {
		milliseconds = append(milliseconds, trial.firstEcho)
	}
	return milliseconds
}

func (r joinResults) printGrid(name string, nats []natlab.NAT) {
	columns := []string{`HOST \ JOINER`}
	for _, nat := range nats {
		columns = append(columns, string(nat))
	}
	grid := measure.NewDetails(name+": ms to the first echo / to the first direct echo", columns...)
	for row := range slices.Chunk(r, len(nats)) {
		cells := []string{string(row[0].nats.host)}
		for _, trial := range row {
			cells = append(cells, trial.formatCell())
		}
		grid.Add("%s", strings.Join(cells, "\t"))
	}
	grid.Print()
}

func (t *joinTrial) formatCell() string {
	switch {
	case t.isDirect:
		return fmt.Sprintf("%.0f / %.0f", t.firstEcho, t.firstDirectEcho)
	case t.isConnected:
		return fmt.Sprintf("%.0f / relayed", t.firstEcho)
	}
	return "no echo"
}
