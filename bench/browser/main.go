//go:build linux

// Browser compares the npm package with PeerJS in Chromium, and counts the pairs of NATs across which two
// browsers connect directly. It needs root, as test/natlab does, and Node.js. docs/performance.md gives the method.
//
//	go run ./browser
package main

import (
	"flag"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/lab"
	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

var (
	roundCount   = flag.Int("rounds", 9, "how many joins to time for each library")
	lossDuration = flag.Duration("time", 30*time.Second, "how long to send under loss, for each library and kind of message; 0 skips that")
	natCount     = flag.Int("nats", len(natlab.NATs), "how many kinds of NAT to pair")
)

const (
	// searchTime allows three attempts at ICE.
	searchTime = 11 * time.Second
	// icePairCount is the number of the 49 pairs that pion/ice connects directly in the benchmark pairs.
	icePairCount = 37
)

func main() {
	measure.Main(func() {
		if *roundCount < 1 || *lossDuration != 0 && *lossDuration < time.Second || *natCount < 0 || *natCount > len(natlab.NATs) {
			log.Fatalf("expected -rounds of at least 1, -time of 0 or at least 1s, and -nats from 0 to %d", len(natlab.NATs))
		}
		files := buildSite()
		lab.Run(func(t testing.TB) {
			c := newComparison(t, files)
			c.compareFirstEchoes()
			if *lossDuration > 0 {
				c.compareDelays(true)
				c.compareDelays(false)
			}
		})
		if *natCount > 0 {
			lab.Run(countDirectPairs)
		}
	})
}

func countDirectPairs(t testing.TB) {
	l := natlab.New(t)
	server, hosts, joiners := l.Server(), natlab.ChromiumPool{Lab: l}, natlab.ChromiumPool{Lab: l}
	details := measure.NewDetails("Two Chromiums behind each pair of NATs", "HOST", "JOINER", "PATH")
	directCount := 0
	for _, hostNAT := range natlab.NATs[:*natCount] {
		for _, joinerNAT := range natlab.NATs[:*natCount] {
			lab.Run(func(t testing.TB) {
				hostSite, joinerSite := hosts.Select(hostNAT), joiners.Select(joinerNAT)
				host := hostSite.Launch(t, server.URL)
				match := natlab.EchoMatch{Host: host, Joiner: joinerSite.Launch(t, server.URL, host.WaitForValue("code"))}
				match.Play(1)
				if match.WaitForPath(searchTime, natlab.Direct) {
					directCount++
				}
				match.Play(10)
				_, status := match.Statuses()
				details.Add("%s\t%s\t%s", hostNAT, joinerNAT, status)
			})
		}
	}
	details.Print()
	measure.Report(measure.Row{
		What: "Direct pairs of browsers", Case: fmt.Sprint(*natCount**natCount, " pairs of NATs"),
		Ours: float64(directCount), Target: measure.AtLeast(icePairCount),
	})
}
