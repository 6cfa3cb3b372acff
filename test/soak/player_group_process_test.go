//go:build lab && linux

package soak

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"testing"
	"time"
)

// The names of the counters in a report.
const (
	movesApplied     = "moves applied"
	chatReceived     = "chat received"
	statesTaken      = "states taken over"
	ticksDirect      = "ticks on direct paths"
	ticksRelayed     = "ticks on relays"
	gamesConsistent  = "games found consistent"
	sessionsEntered  = "sessions entered"
	leavesChecked    = "planned leaves checked"
	handoversPlanned = "planned handovers"
	// Of the unreliable messages, at most maxLateShare may be late.
	unreliableReceived, unreliableLate = "unreliable messages received", "unreliable messages late"
)

// requiredCounters must each be positive at the end of a run.
var requiredCounters = []string{
	movesApplied, chatReceived, statesTaken, ticksDirect, ticksRelayed, gamesConsistent, sessionsEntered, leavesChecked,
	handoversPlanned, unreliableReceived,
}

// A reporter guards the report that a group's players share.
type reporter struct {
	mu sync.Mutex
	report
}

func (r *reporter) updateReport(update func(*report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	update(&r.report)
}

func (r *reporter) incrementCounter(name string) {
	r.updateReport(func(current *report) { current.Counts[name]++ })
}

func (r *reporter) saveReport(file string) {
	var copied report
	r.updateReport(func(current *report) {
		copied = *current
		copied.Counts = maps.Clone(current.Counts)
	})
	panicOnError(os.WriteFile(file+".new", must(json.Marshal(copied)), 0o600))
	panicOnError(os.Rename(file+".new", file))
}

func TestPlayerGroupProcess(t *testing.T) {
	text := os.Getenv(groupConfigVariable)
	if text == "" {
		t.Skip("runs only as a subprocess of TestSoak")
	}
	var groupConfig groupConfig
	panicOnError(json.Unmarshal([]byte(text), &groupConfig))
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, playSignal, stopSignal)

	reporter := &reporter{Counts: map[string]int{}}
	players := make([]*player, groupConfig.Players)
	for i := range players {
		players[i] = &player{groupConfig: groupConfig, reporter: reporter, random: rand.New(rand.NewPCG(groupConfig.Seed, uint64(i))), recreatesClient: i%2 == 1}
	}
	// stopPlayers cancels the players, and stopped is closed when all have returned.
	var stopPlayers context.CancelFunc
	var stopped chan struct{}
	var measureAt time.Time
	peak := watchGoroutines()
	for ticks := time.Tick(groupConfig.Timing.Tick); ; {
		if !measureAt.IsZero() && time.Now().After(measureAt) {
			usage := measureOwnUsage()
			usage.Heap -= int(peak.Load()) * bytesPerGoroutine
			reporter.updateReport(func(r *report) { r.Usage = usage })
			measureAt = time.Now().Add(5 * groupConfig.Timing.Tick)
		}
		reporter.saveReport(groupConfig.ReportFile)
		select {
		case <-ticks:
			continue
		case received := <-signals:
			if received == stopSignal {
				stopPlayers()
				continue
			}
			stopPlayers, stopped = playAll(t.Context(), players)
			measureAt = time.Time{}
		case <-stopped:
			stopped, measureAt = nil, time.Now()
		}
		reporter.updateReport(func(r *report) { r.SignalsHandled++ })
	}
}

func playAll(ctx context.Context, players []*player) (stopPlayers context.CancelFunc, stopped chan struct{}) {
	ctx, stopPlayers = context.WithCancel(ctx)
	stopped = make(chan struct{})
	go func() {
		var playing sync.WaitGroup
		for _, p := range players {
			playing.Go(func() { p.playSessions(ctx) })
		}
		playing.Wait()
		close(stopped)
	}()
	return stopPlayers, stopped
}

func printFailure(text string) { fmt.Fprintln(os.Stderr, failurePrefix+text) }
