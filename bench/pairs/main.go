//go:build linux

// Pairs plays a game behind the lab's kernel NATs through Punchthrough, pion/ice, Tailscale and go-libp2p.
// It joins across every pair of NATs, and then disrupts direct games. It needs root, as test/natlab does,
// and builds the peers' programs. docs/performance.md gives the method.
//
//	go run ./pairs
//	go run ./pairs -peers Tailscale -scenarios 'cut|moves' -rounds 1
package main

import (
	"flag"
	"log"
	"net/netip"
	"regexp"
	"slices"

	"github.com/punchthrough-net/punchthrough/bench/internal/lab"
	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

var (
	natCount        = flag.Int("nats", len(natlab.NATs), "how many kinds of NAT to pair")
	roundCount      = flag.Int("rounds", 3, "how many times to apply each disruption")
	peerPattern     = flag.String("peers", "", "run only the peers whose names match this `pattern`")
	scenarioPattern = flag.String("scenarios", "",
		"run only the scenarios that match this `pattern`: joins, cut, joiner-moves, host-moves, lossy, slow, policed, mtu")
)

// maxConcurrentLabs is the number of trials that run at once. They mostly wait.
const maxConcurrentLabs = 12

func main() { measure.Main(runBenchmark) }

func runBenchmark() {
	switch args := flag.Args(); {
	case len(args) == 0 && *natCount > 0 && *natCount <= len(natlab.NATs) && *roundCount > 0:
		compareContenders()
	case len(args) == 2 && args[0] == "serve":
		serveSignaling(args[1])
	case len(args) == 3 && args[0] == "host":
		runHost(setupNamed(args[1]), args[2])
	case len(args) == 4 && args[0] == "join":
		runJoiner(setupNamed(args[1]), args[2], netip.MustParseAddrPort(args[3]))
	default:
		log.Fatalf("pairs takes no arguments, -nats must be 1 to %d, and -rounds at least 1", len(natlab.NATs))
	}
}

func compareContenders() {
	isPeerSelected := measure.Must(regexp.Compile(*peerPattern)).MatchString
	isScenarioSelected := measure.Must(regexp.Compile(*scenarioPattern)).MatchString
	peers := removeIf(listPeers(), func(c *contender) bool { return !isPeerSelected(c.name) })
	selected := removeIf(disruptions, func(d disruption) bool { return !isScenarioSelected(d.name) })
	if len(peers) == 0 || len(selected) == 0 && !isScenarioSelected("joins") {
		log.Fatalf("-peers %q and -scenarios %q leave nothing to compare", *peerPattern, *scenarioPattern)
	}

	// A contender's first game compiles its programs, which must not overlap a measurement.
	lab.Each(append(peers, punch), maxConcurrentLabs, func(c *contender, l *natlab.Lab) {
		_, game := c.startGame(l, natPair{natlab.Public, natlab.Public})
		game.FirstEcho()
	})
	if isScenarioSelected("joins") {
		compareJoins(removeIf(peers, func(c *contender) bool { return c.skipsJoins }), natlab.NATs[:*natCount])
	}
	if len(selected) > 0 {
		compareDisruptions(removeIf(peers, func(c *contender) bool { return c.skipsDisruptions }), selected, *roundCount)
	}
}

// removeIf returns a copy of items without those that satisfy condition.
func removeIf[T any](items []T, condition func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), condition)
}
