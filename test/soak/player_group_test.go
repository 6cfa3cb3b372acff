//go:build lab && linux

package soak

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// A playerGroup is the test's handle on a process of players, which runs [TestPlayerGroupProcess].
type playerGroup struct {
	*program
	clientNetwork
	reportFile string
	// signalCount is the number of signals sent to the process.
	signalCount int
}

const (
	groupConfigVariable = "SOAK_GROUP"
	// playSignal starts a group's players. On stopSignal each player checks that its game is consistent, and leaves.
	playSignal, stopSignal = syscall.SIGUSR1, syscall.SIGUSR2
	// failurePrefix starts a line on a group's standard error that fails the test.
	failurePrefix = "failure: "
)

// A groupConfig is the configuration of a group's process, passed as JSON in [groupConfigVariable].
type groupConfig struct {
	URL, ReportFile string
	Players         int
	RelayOnly       bool
	// PrefersHosting makes the players more likely than others to be hosts.
	PrefersHosting bool
	Seed           uint64
	Timing         timing
}

type timing struct {
	// Tick is the time between a player's moves, and MeanSession the mean time in a session.
	Tick, MeanSession, SeatHold time.Duration
}

// A report is a group's status. The group's process writes the latest to its ReportFile.
type report struct {
	// SignalsHandled is the number of signals that the process has finished handling.
	SignalsHandled int
	// Playing counts the players who are in a session with others, and Hosts those of them who host.
	Playing, Hosts int
	Counts         map[string]int
	// Usage is set while the players are stopped.
	Usage usage
}

func (w *cluster) addGroup(name string, clientNetwork clientNetwork, url string) {
	c := &playerGroup{program: w.addProgram(name, clientNetwork.nats...), clientNetwork: clientNetwork}
	w.resolveService(c.machine)
	sharedEnv := c.machine.Env
	c.launch = func() *natlab.Process {
		c.reportFile, c.signalCount = filepath.Join(w.t.TempDir(), "report"), 0
		w.reportFiles = append(w.reportFiles, c.reportFile)
		groupConfig := groupConfig{url, c.reportFile, w.scale.players, clientNetwork.relayOnly, clientNetwork.killable, w.random.Uint64(), w.scale.timing}
		c.machine.Env = append([]string{groupConfigVariable + "=" + string(must(json.Marshal(groupConfig)))}, sharedEnv...)
		// Lower the players' priority, because production servers do not share their cores with players.
		return c.machine.Start("nice", must(os.Executable()), "-test.run=^TestPlayerGroupProcess$")
	}
	c.isReady = func() bool { return c.loadReport().Counts != nil }
	w.startProgram(c.program)
	w.groups = append(w.groups, c)
}

func (c *playerGroup) sendSignal(signal os.Signal) {
	c.signalCount++
	c.Signal(signal)
}

func (c *playerGroup) loadReport() report { return readReport(c.reportFile) }

// readReport returns the report in file, or the zero value if file does not exist yet.
func readReport(file string) (r report) {
	if text, err := os.ReadFile(file); !os.IsNotExist(err) {
		panicOnError(err)
		panicOnError(json.Unmarshal(text, &r))
	}
	return r
}

// sumCounts returns the sum of each counter over all group processes, including killed ones.
func (w *cluster) sumCounts() map[string]int {
	totals := map[string]int{}
	for _, file := range w.reportFiles {
		for name, count := range readReport(file).Counts {
			totals[name] += count
		}
	}
	return totals
}

// listZeroCounters returns the [requiredCounters] that are still 0.
func (w *cluster) listZeroCounters() []string {
	totals := w.sumCounts()
	return slices.DeleteFunc(slices.Clone(requiredCounters), func(name string) bool { return totals[name] > 0 })
}

// startPlayers starts the players of every group, and waits until they are in games.
func (w *cluster) startPlayers() {
	for _, c := range w.groups {
		c.sendSignal(playSignal)
	}
	w.waitForGames()
}

// waitForGames waits until every group receives chat, and more than two thirds of the players are in a session with others.
func (w *cluster) waitForGames() {
	received := make([]int, len(w.groups))
	for i, c := range w.groups {
		received[i] = c.loadReport().Counts[chatReceived]
	}
	for i, c := range w.groups {
		w.waitUntil(c.name+" to play", func() bool {
			r := c.loadReport()
			return r.SignalsHandled == c.signalCount && r.Counts[chatReceived] > received[i]
		})
	}
	w.waitUntil("most players to play", func() bool { return 3*w.countPlaying() > 2*w.scale.players*len(w.groups) })
}

func (w *cluster) countPlaying() (players int) {
	for _, c := range w.groups {
		players += c.loadReport().Playing
	}
	return players
}

// stopPlayers waits until the games have recovered, and then stops every player.
func (w *cluster) stopPlayers() {
	w.waitForGames()
	for _, c := range w.groups {
		c.sendSignal(stopSignal)
	}
	for _, c := range w.groups {
		w.waitUntil(c.name+" to stop", func() bool { return c.loadReport().SignalsHandled == c.signalCount })
	}
	w.logf("players stopped")
}
