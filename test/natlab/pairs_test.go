//go:build lab && linux

package natlab

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

const (
	medianEchoTarget = 200 * time.Millisecond
	worstEchoTarget  = 400 * time.Millisecond
	easyTarget       = 400 * time.Millisecond
	searchTarget     = 8 * time.Second
)

// A difficulty is the traversal technique that a pair needs.
type difficulty int

const (
	easy        difficulty = iota // hole-punch packets and checks to known ports
	prediction                    // guessing a sequential NAT's next port
	search                        // a birthday search, which can fail
	unpunchable                   // needs an unreasonable number of packets
)

// A pair is the NATs in front of two players, each the outermost first.
type pair struct{ host, joiner []NAT }

func (p pair) String() string { return chainName(p.host) + "_" + chainName(p.joiner) }

func chainName(nats []NAT) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(nats), "[]"), " ", "+")
}

func (p pair) rateDifficulty() difficulty {
	rank := func(a, b NAT) int { return slices.Index(NATs, a) - slices.Index(NATs, b) }
	sides := []NAT{slices.MaxFunc(p.host, rank), slices.MaxFunc(p.joiner, rank)}
	easier, harder := slices.MinFunc(sides, rank), slices.MaxFunc(sides, rank)
	switch {
	case rank(easier, Restricted) <= 0 || rank(harder, Leaky) <= 0:
		return easy
	case harder == Sequential:
		return prediction
	case rank(easier, Leaky) <= 0:
		return search
	default:
		return unpunchable
	}
}

// pairsOf returns every ordered pair of kinds, with depth NATs on each side.
func pairsOf(kinds []NAT, depth int) (pairs []pair) {
	for _, host := range kinds {
		for _, joiner := range kinds {
			pairs = append(pairs, pair{slices.Repeat([]NAT{host}, depth), slices.Repeat([]NAT{joiner}, depth)})
		}
	}
	return pairs
}

// An outcome is the result for one pair. Its path is empty if the pair failed to connect.
type outcome struct {
	pair
	path              Path
	firstEcho, onPath time.Duration
}

func TestEveryPair(t *testing.T) {
	outcomes := playPairs(t, pairsOf(NATs, 1), "udp dport 3478")

	grid := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprint(grid, "\nEach cell: path, ms to the first echo / ms to the direct path.\n\nhost \\ joiner")
	for _, joiner := range NATs {
		fmt.Fprintf(grid, "\t%s", joiner)
	}
	for row := range slices.Chunk(outcomes, len(NATs)) {
		fmt.Fprintf(grid, "\n%s", chainName(row[0].host))
		for _, o := range row {
			fmt.Fprintf(grid, "\t%s", o.formatCell())
		}
	}
	fmt.Fprint(grid, "\n\n")
	grid.Flush()
}

func TestPairsWithTheSecondPortOpen(t *testing.T) {
	playPairs(t, pairsOf([]NAT{PortRestricted, Leaky, Sequential, Random}, 1), "udp dport 3478-3479")
}

func TestPairsBehindCarriers(t *testing.T) {
	pairs := append(pairsOf(NATs[1:], 2),
		pair{[]NAT{Random, PortRestricted}, []NAT{PortRestricted, Leaky}},
		pair{[]NAT{FullCone, Leaky}, []NAT{Sequential, Leaky}},
		pair{[]NAT{Leaky, Sequential}, []NAT{Leaky, PortRestricted}},
		pair{[]NAT{Leaky, Leaky, Leaky}, []NAT{Leaky, Leaky, Leaky}},
		pair{[]NAT{Leaky}, []NAT{Leaky, Leaky, Leaky}},
	)
	playPairs(t, pairs, "udp dport 3478")
}

// playPairs requires that all pairs connect, and that every punchable pair goes direct, except for at
// most one birthday search. Each pair has its own server, behind a firewall that passes only opening,
// so that the relay's byte counters cover that pair alone.
func playPairs(t *testing.T, pairs []pair, opening string) []outcome {
	outcomes, names := make([]outcome, len(pairs)), make([]string, len(pairs))
	for i, p := range pairs {
		outcomes[i].pair, names[i] = p, p.String()
	}
	runAll(t, len(pairs), names, func(t *testing.T, i int) { outcomes[i] = pairs[i].playMatch(t, opening) })
	summarizeOutcomes(t, outcomes)
	return outcomes
}

func (p pair) playMatch(t *testing.T, opening string) outcome {
	lab := New(t)
	server := lab.Server()
	server.Machine.Firewall(opening)
	host, joiner := lab.Site(p.host[0], p.host[1:]...).Machine(), lab.Site(p.joiner[0], p.joiner[1:]...).Machine()
	match := server.Host(host).Join(joiner)
	firstEcho := match.FirstEcho()

	limit := 4 * searchTarget
	if p.rateDifficulty() == unpunchable {
		limit = searchTarget
	}
	match.WaitForPath(limit, Direct)
	final := match.WaitForStablePath(Direct, Relay)
	if final.Path == Relay {
		if p.rateDifficulty() < search {
			t.Errorf("relayed, though no search is needed: %s", final.Reason)
		}
		if match.Joiner.Path().Reason == "" || match.Host.Path().Reason == "" {
			t.Error("relayed, and a player is not told why")
		}
	}
	return outcome{p, final.Path, firstEcho, match.Since(final.At)}
}

func (o outcome) formatCell() string {
	switch o.path {
	case Direct:
		return fmt.Sprintf("direct %d/%d", o.firstEcho.Milliseconds(), o.onPath.Milliseconds())
	case Relay:
		return fmt.Sprintf("RELAY %d", o.firstEcho.Milliseconds())
	default:
		return "-"
	}
}

func summarizeOutcomes(t *testing.T, outcomes []outcome) {
	var (
		echoes            []time.Duration
		direct, punchable int
		missed            []pair
		slowest           = map[difficulty]time.Duration{}
	)
	for _, o := range outcomes {
		level := o.rateDifficulty()
		if level != unpunchable {
			punchable++
		}
		if o.path != "" {
			echoes = append(echoes, o.firstEcho)
		}
		if o.path == Direct {
			direct++
			slowest[level] = max(slowest[level], o.onPath)
		}
		if o.path == Relay && level != unpunchable {
			missed = append(missed, o.pair)
		}
	}
	if len(missed) > 1 {
		t.Errorf("chance explains one relayed pair that could be direct, not %v", missed)
	}
	if len(echoes) == 0 {
		return
	}
	recordResult(t, "pairs connected", fmt.Sprint(len(echoes)), fmt.Sprint(len(outcomes)), len(echoes) == len(outcomes))
	recordResult(t, "pairs direct", fmt.Sprint(direct), fmt.Sprint(punchable), direct >= punchable)
	slices.Sort(echoes)
	// The target is for the whole table: a subset may hold only the slow pairs.
	target := noTarget
	if len(echoes) == len(NATs)*len(NATs) {
		target = medianEchoTarget
	}
	recordTime(t, "first echo, median", echoes[len(echoes)/2], target)
	recordTime(t, "first echo, worst", echoes[len(echoes)-1], worstEchoTarget)
	recordSlowest := func(level difficulty, name string, target time.Duration) {
		if took, ok := slowest[level]; ok {
			recordTime(t, "direct, worst "+name, took, target)
		}
	}
	recordSlowest(easy, "easy pair", easyTarget)
	recordSlowest(prediction, "search by prediction", searchTarget)
	recordSlowest(search, "birthday search", searchTarget)
}

func TestHarnessRatesPairs(t *testing.T) {
	var counts [unpunchable + 1]int
	for _, p := range pairsOf(NATs, 1) {
		counts[p.rateDifficulty()]++
	}
	if expected := [...]int{easy: 37, prediction: 5, search: 4, unpunchable: 3}; counts != expected {
		t.Errorf("pairs by difficulty = %v, expected %v", counts, expected)
	}
}
