//go:build linux

// Libpunch measures what a message costs through the C library, beside the
// same frame loop in Go; or with -csharp, through the C# package beside C:
//
//	make build libpunch
//	go -C bench run ./libpunch ../bin/rendezvousd ../bin/libpunch
//
// Each contender is one process that holds both ends of a direct connection on
// loopback. A frame sends a burst, sleeps, and reads what has come. The figure
// is the process's CPU time for each message delivered. The contenders take
// short turns, and the ratio is the median of those of neighbouring turns.
package main

import (
	_ "embed"
	"flag"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

var (
	rounds   = flag.Int("rounds", 21, "turns that each language takes at each case")
	isCSharp = flag.Bool("csharp", false, "compare C# with C, and not C with Go; needs dotnet")
)

// A player starts one language's frame loop with the arguments URL, IN-SESSION and STYLE.
type player func(args ...string) measure.Process

type workload struct {
	name                string
	inSession           bool
	frames, burst, size int
	channel             punch.Channel
	pauseUS             int
}

var workloads = []workload{
	{"One input a frame", false, 20, 1, 32, punch.Sequenced, 4000},
	{"16 updates a frame", false, 20, 16, 100, punch.Unreliable, 4000},
	{"256 small updates a frame", false, 20, 256, 32, punch.Unreliable, 4000},
	{"64 full packets a frame", false, 20, 64, 1200, punch.Reliable, 4000},
	{"A download", false, 20, 1, 100_000, punch.Reliable, 4000},
	{"Session: 16 updates a frame", true, 20, 16, 100, punch.Unreliable, 4000},
	{"Session: 256 small updates a frame", true, 20, 256, 32, punch.Unreliable, 4000},
	{"Session: 64 reliable events a frame", true, 20, 64, 32, punch.Reliable, 4000},
}

//go:embed c/player.c
var playerSource string

func main() { measure.Main(runBenchmark) }

func runBenchmark() {
	switch args := flag.Args(); {
	case len(args) == 4 && args[0] == "play":
		runPlayer(args[1], args[2] == "true", args[3] == "batches")
	case len(args) == 2 && *rounds > 0:
		compareLanguages(args[0], measure.Must(filepath.Abs(args[1])))
	default:
		log.Fatal("usage: libpunch [-rounds N] [-csharp] RENDEZVOUSD LIBPUNCH-PREFIX")
	}
}

func compareLanguages(rendezvousd, prefix string) {
	cPlayer := measure.Compile(playerSource, "-I"+prefix+"/include", "-L"+prefix+"/lib", "-Wl,-rpath,"+prefix+"/lib", "-lpunch")
	server := measure.Start(exec.Command(rendezvousd, "--listen", "127.0.0.1:0", "--state-dir", measure.TempDir(), "--admin", "", "--log-level", "error"))
	defer server.Kill()
	url := server.Line()

	inC := func(args ...string) measure.Process { return measure.Start(exec.Command(cPlayer, args...)) }
	if *isCSharp {
		inCSharp := buildCSharpPlayer(prefix)
		comparePlayers(inCSharp, inC, url, measure.Row{What: "C# package: CPU a message, µs", Peer: "C", Target: measure.AtMost(1.2).Times()})
		measureEmptyPolls(inCSharp, url)
		return
	}
	inGo := func(args ...string) measure.Process {
		return measure.Start(measure.SelfCommand(append([]string{"play"}, args...)...))
	}
	comparePlayers(inC, inGo, url, measure.Row{What: "C library: CPU a message, µs", Peer: "Go", Target: measure.AtMost(1.25).Times()})
}

// comparePlayers reports row once for each workload and style, with the costs of ours and theirs.
func comparePlayers(ours, theirs player, url string, row measure.Row) {
	for _, w := range workloads {
		for _, style := range []string{"singly", "batches"} {
			args := []string{url, strconv.FormatBool(w.inSession), style}
			theirProcess, ourProcess := theirs(args...), ours(args...)
			var theirCosts, ourCosts []float64
			for range 1 + *rounds {
				theirCosts, ourCosts = append(theirCosts, w.measureCost(theirProcess)), append(ourCosts, w.measureCost(ourProcess))
			}
			theirProcess.Kill()
			ourProcess.Kill()
			theirCosts, ourCosts = theirCosts[1:], ourCosts[1:] // the first turn only warms up
			row.Case = fmt.Sprintf("%s, %d B, %s", w.name, w.size, style)
			row.Ours, row.Theirs, row.Ratio = measure.Median(ourCosts), measure.Median(theirCosts), measure.MedianRatio(ourCosts, theirCosts)
			measure.Report(row)
		}
	}
}

// measureCost has player run w once, and returns the microseconds of CPU for each message.
func (w workload) measureCost(player measure.Process) float64 {
	var nanoseconds, delivered float64
	measure.Must(fmt.Fprintln(player.In, w.frames, w.burst, w.size, uint16(w.channel), w.pauseUS))
	measure.Must(fmt.Sscan(player.Line(), &nanoseconds, &delivered))
	if sent := float64(w.frames * w.burst); delivered < sent/2 {
		measure.Check(fmt.Errorf("%s: only %.0f of %.0f messages arrived", w.name, delivered, sent))
	}
	return nanoseconds / 1000 / delivered
}
