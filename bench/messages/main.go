//go:build linux

// Messages measures the CPU time of an unreliable message, from one game's send
// to the other's receive, beside quic-go's datagrams, pion's data channels and
// bare UDP. docs/performance.md gives the method.
//
//	go run ./messages
//	go run ./messages -cases 64x60x100 -cpuprofile cpu.out
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

var (
	cases   = flag.String("cases", "4x60x100,16x128x20,64x60x100,37x47x333,23x90x871,128x20x1200", "each as PEERSxHERTZxBYTES")
	rounds  = flag.Int("rounds", 7, "turns that each contender takes at each case")
	length  = flag.Duration("turn", 500*time.Millisecond, "length of a turn")
	profile = flag.String("cpuprofile", "", "write a profile of the SDK's last case to this `file`")
	role    = flag.String("play", "", "be the host and peers of this `contender`")
	server  = flag.String("server", "", "with -play, the rendezvous server's `URL`")
)

var contenders = [...]string{"punch", "quic-go", "pion", "UDP"}

// A shape is a game's traffic.
type shape struct{ peers, hertz, size int }

func parseShape(text string) (s shape) {
	if _, err := fmt.Sscanf(text, "%dx%dx%d", &s.peers, &s.hertz, &s.size); err != nil || s.peers < 1 || s.size < 1 || s.size > 1200 || s.ticksPerTurn() < 1 {
		log.Fatalf("case %q: want PEERSxHERTZxBYTES, with 1 to 1200 bytes and at least one tick in a turn", text)
	}
	return s
}

func (s shape) ticksPerTurn() int { return int(length.Seconds() * float64(s.hertz)) }

// An outcome is the measurement of one turn.
type outcome struct {
	Microseconds float64 // for each message sent
	Delivered    float64 // the share of them
}

func main() { measure.Main(runBenchmark) }

func runBenchmark() {
	if *role != "" {
		runContender(*role, parseShape(*cases))
		return
	}
	if *rounds < 1 {
		log.Fatal("-rounds must be positive")
	}
	rendezvous := punchtest.NewServer()
	defer rendezvous.Close()
	details := measure.NewDetails("µs of CPU for each unreliable message, at both ends together",
		"PEERS", "HZ", "BYTES", "WAYS", "punch", "quic-go", "pion", "UDP", "punch/better", "punch/UDP", "LEAST DELIVERED")
	for text := range strings.SplitSeq(*cases, ",") {
		s := parseShape(text)
		var games [len(contenders)]game
		for i, name := range contenders {
			games[i] = startGame(name, text, rendezvous.URL)
		}
		for ways := 2; ways > 0; ways-- {
			compareContenders(details, games, s, ways)
		}
		for _, g := range games {
			g.Finish()
		}
	}
	details.Print()
}

// compareContenders adds one row. The ratios are medians of those within each round.
func compareContenders(details *measure.Details, games [len(contenders)]game, s shape, ways int) {
	var costs [len(contenders)][]float64
	var better []float64
	delivered, lost := 1.0, 0.0
	for round := range *rounds {
		for i := range games {
			i = (i + round) % len(games)
			o := games[i].runTurn(ways)
			costs[i], delivered = append(costs[i], o.Microseconds), min(delivered, o.Delivered)
			if i == 0 {
				lost += (1 - o.Delivered) / float64(*rounds)
			}
		}
		better = append(better, min(costs[1][round], costs[2][round]))
	}
	ours, quic, pion, udp := measure.Median(costs[0]), measure.Median(costs[1]), measure.Median(costs[2]), measure.Median(costs[3])
	toBetter, toUDP := measure.MedianRatio(costs[0], better), measure.MedianRatio(costs[0], costs[3])
	details.Add("%d\t%d\t%d\t%d\t%.1f\t%.1f\t%.1f\t%.1f\t%.2f\t%.2f\t%.1f%%", s.peers, s.hertz, s.size, ways,
		ours, quic, pion, udp, toBetter, toUDP, 100*delivered)

	row := measure.Row{
		What: "Unreliable message: CPU, µs", Case: fmt.Sprintf("%d peers, %d Hz, %d B, %d-way", s.peers, s.hertz, s.size, ways),
		Ours: ours, Peer: "quic-go", Theirs: min(quic, pion), Ratio: toBetter, Lost: lost, Target: measure.AtMost(0.5).Times(),
	}
	if pion < quic {
		row.Peer = "pion data channel"
	}
	// Either target will do, so the second shows only where it alone is met.
	bare := row
	bare.Peer, bare.Theirs, bare.Ratio, bare.Target = "bare UDP", udp, toUDP, measure.AtMost(1.2).Times()
	if !row.Met() && bare.Met() {
		row = bare
	}
	measure.Report(row)
}

// A game is the process that holds one contender's host and peers.
type game struct {
	measure.Process
	outcomes *json.Decoder
}

func startGame(name, shape, url string) game {
	command := measure.SelfCommand(append(os.Args[1:], "-play", name, "-cases", shape, "-server", url)...)
	// With a second thread, the scheduler's spinning would dominate the differences.
	command.Env = append(os.Environ(), "GOMAXPROCS=1")
	process := measure.Start(command)
	g := game{process, json.NewDecoder(process.Out)}
	g.runTurn(2) // to warm up
	return g
}

func (g game) runTurn(ways int) (o outcome) {
	measure.Must(fmt.Fprintln(g.In, ways))
	measure.Check(g.outcomes.Decode(&o))
	return o
}

// runContender runs a turn for each line of standard input. In each tick the host sends every peer a
// message. With two ways, every peer sends one half a tick later.
func runContender(name string, s shape) {
	// ackDrainTime includes a turn's last acknowledgements, which a link delays by up to 60 ms.
	const ackDrainTime = 70 * time.Millisecond
	star, message := stars[name](s.peers), make([]byte, s.size)
	if name == contenders[0] && *profile != "" {
		measure.Check(pprof.StartCPUProfile(measure.Must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	for turns, ways := json.NewDecoder(os.Stdin), 0; turns.Decode(&ways) == nil; {
		before, received, step := measure.CPUTime(measure.Self), 0, 0
		for range measure.Ticks(ways*s.hertz, ways*s.ticksPerTurn()) {
			step++
			if step%2 == 0 && ways == 2 {
				star.sendToHost(message)
				continue
			}
			received += star.drainMessages()
			star.sendToPeers(message)
		}
		time.Sleep(ackDrainTime)
		received += star.drainMessages()
		sent := float64(ways * s.ticksPerTurn() * s.peers)
		measure.Check(json.NewEncoder(os.Stdout).Encode(outcome{measure.Microseconds(measure.CPUTime(measure.Self)-before) / sent, float64(received) / sent}))
	}
}
