//go:build linux

package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/internal/testing/firstrelease"
)

const (
	moduleRoot = ".."
	// linkingTime lets the last sessions choose their standbys and link to them.
	linkingTime = 2 * time.Second
)

// compareJoins reports the CPU time of binary for each player who connects and joins, beside that of
// the first release. Each server gets the punchload of its own release, and they run alternately on core.
func compareJoins(binary string, core int) {
	source, releasedPrograms, currentPrograms := measure.TempDir(), measure.TempDir(), measure.TempDir()
	measure.Check(os.Setenv("CGO_ENABLED", "0")) // the container has no C library
	measure.Check(firstrelease.ExtractSource(moduleRoot, source))
	measure.Check(firstrelease.BuildPrograms(source, releasedPrograms, "./cmd/rendezvousd", "./cmd/punchload"))
	measure.Check(firstrelease.BuildPrograms(moduleRoot, currentPrograms, "./cmd/punchload"))

	var ours, theirs []float64
	for round := range *roundCount {
		theirs = append(theirs, measureJoins(filepath.Join(releasedPrograms, "rendezvousd"), filepath.Join(releasedPrograms, "punchload"), core))
		ours = append(ours, measureJoins(binary, filepath.Join(currentPrograms, "punchload"), core))
		log.Printf("round %d: %.0f µs a player, and %.0f µs with the first release", round+1, ours[round], theirs[round])
	}
	measure.Report(measure.Row{
		What: "Daemon: CPU to connect and join, µs a player", Case: fmt.Sprint(*joinerCount, " players in sessions of ", *size),
		Ours: measure.Median(ours), Peer: "commit " + firstrelease.Commit[:7], Theirs: measure.Median(theirs),
		Ratio: measure.MedianRatio(ours, theirs), Target: measure.AtMost(0.55).Times(),
	})
}

// measureJoins starts the program rendezvousd on core, and returns its CPU time in
// microseconds for each player that the program punchload puts on it.
func measureJoins(rendezvousd, punchload string, core int) float64 {
	n := newNode(rendezvousd, core)
	n.startServer()
	defer n.killServer()
	before := n.readUsage()

	generator := exec.Command(punchload, "--server", n.url.String(), "--players", strconv.Itoa(*joinerCount),
		"--session-size", strconv.Itoa(*size), "--playing", "50", "--rate", strconv.Itoa(*rate), "--hold", "10s")
	generator.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	progress := bufio.NewScanner(measure.Must(generator.StderrPipe()))
	measure.Check(generator.Start())
	defer measure.Process{Cmd: generator}.Kill()

	allJoined, lastLine := fmt.Sprintf(" %d of %[1]d in,", *joinerCount), ""
	for !strings.Contains(lastLine, allJoined) {
		if !progress.Scan() {
			measure.Check(fmt.Errorf("%s ended before all players had joined: %s", punchload, lastLine))
		}
		lastLine = progress.Text()
	}
	time.Sleep(linkingTime)
	return measure.Microseconds(n.readUsage().cpu-before.cpu) / float64(*joinerCount)
}
