//go:build lab && linux

package soak

import (
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// usage is the resource usage of a process while all players are stopped.
type usage struct {
	// Heap is the live heap in bytes, after garbage collection.
	Heap, Goroutines, Descriptors int
}

func (u usage) String() string {
	return fmt.Sprintf("%d KiB, %d goroutines, %d descriptors", u.Heap>>10, u.Goroutines, u.Descriptors)
}

// growthTolerance allows for maps that keep the capacity of a later peak, and for idle players that
// have switched to another transport or address of their node.
var growthTolerance = usage{Heap: 1 << 20, Goroutines: 8, Descriptors: 8}

func (u usage) grewFrom(before usage) bool {
	return u.Heap > before.Heap+before.Heap/10+growthTolerance.Heap ||
		u.Goroutines > before.Goroutines+growthTolerance.Goroutines || u.Descriptors > before.Descriptors+growthTolerance.Descriptors
}

// gcCycleCount is the number of garbage collections that empty a sync.Pool.
const gcCycleCount = 2

func measureOwnUsage() usage {
	for range gcCycleCount {
		runtime.GC()
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return usage{int(memory.HeapAlloc), runtime.NumGoroutine(), len(must(os.ReadDir("/proc/self/fd")))}
}

// bytesPerGoroutine is the approximate number of bytes that the runtime never frees for each goroutine
// at the peak. Port prediction can raise the peak to thousands at any point in a run.
const bytesPerGoroutine = 600

// watchGoroutines returns the process's peak goroutine count, which it updates every 100 ms.
func watchGoroutines() *atomic.Int64 {
	var peak atomic.Int64
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			peak.Store(max(peak.Load(), int64(runtime.NumGoroutine())))
		}
	}()
	return &peak
}

// measureDaemonUsage returns the usage of d. It cannot force a garbage collection in d, so it requests
// metrics until the garbage from those requests has caused gcCycleCount collections.
func (w *cluster) measureDaemonUsage(d *daemon) usage {
	const cycles = "go_gc_duration_seconds_count"
	metrics := w.fetchMetrics(d)
	for targetCycleCount := metrics.Sum(cycles) + gcCycleCount; metrics.Sum(cycles) < targetCycleCount; {
		metrics = w.fetchMetrics(d)
	}
	u := usage{metrics.Sum("go_memstats_heap_alloc_bytes"), metrics.Sum("go_goroutines"), metrics.Sum("process_open_fds")}
	if d.admin == natlab.RelayAdmin {
		// An allocation whose player was killed or moved expires only after 10 minutes. No run waits that long.
		const allocationSize = 6 << 10
		allocationCount := metrics.Sum("relay_allocations")
		u.Heap, u.Goroutines = u.Heap-allocationCount*allocationSize, u.Goroutines-allocationCount
		w.logf("the usage of %s excludes its %d allocations", d.name, allocationCount)
	}
	return u
}

// A gauge measures the usage of a process that is never restarted.
type gauge struct {
	name   string
	read   func() usage
	before usage
}

// waitForCleanup waits for the stopped players' remaining state, such as closing connections, to be released.
func (w *cluster) waitForCleanup() {
	w.monitorFor(max(w.scale.recoveryTime, min(w.scale.length/30, time.Minute)))
}

// measureBaselines returns a gauge for each process that is never killed, with its current usage as the baseline.
func (w *cluster) measureBaselines() (gauges []*gauge) {
	for _, d := range []*daemon{w.nodes[0], w.relays[0]} {
		gauges = append(gauges, &gauge{name: d.name, read: func() usage { return w.measureDaemonUsage(d) }})
	}
	for _, c := range w.groups {
		if !c.killable {
			gauges = append(gauges, &gauge{name: c.name, read: func() usage { return c.loadReport().Usage }})
		}
	}
	w.waitForCleanup()
	for _, g := range gauges {
		g.before = g.read()
	}
	return gauges
}

// requireNoGrowth fails the test unless the usage of each process returns to its baseline within the timeout.
func (w *cluster) requireNoGrowth(gauges []*gauge) {
	w.waitForCleanup()
	deadline := time.Now().Add(w.scale.timeout)
	for _, g := range gauges {
		now := g.read()
		for now.grewFrom(g.before) && time.Now().Before(deadline) {
			w.monitorFor(w.scale.recoveryTime)
			now = g.read()
		}
		w.logf("%s: baseline %v; now %v", g.name, g.before, now)
		if now.grewFrom(g.before) {
			w.t.Errorf("%s uses %v; expected its baseline of %v, within the tolerance", g.name, now, g.before)
		}
	}
}

func TestEachKindOfLeakIsDetected(t *testing.T) {
	for name, leak := range map[string]func(*testing.T){
		"heap": func(t *testing.T) {
			block := make([]byte, 256<<10)
			t.Cleanup(func() { runtime.KeepAlive(block) })
		},
		"goroutines": func(t *testing.T) { go func() { <-t.Context().Done() }() },
		"descriptors": func(t *testing.T) {
			file := must(os.Open(os.DevNull))
			t.Cleanup(func() { file.Close() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := measureOwnUsage()
			if now := measureOwnUsage(); now.grewFrom(before) {
				t.Errorf("with no leak, usage grew from %v to %v", before, now)
			}
			for range 64 {
				leak(t)
			}
			if now := measureOwnUsage(); !now.grewFrom(before) {
				t.Errorf("growth from %v to %v was not detected", before, now)
			}
		})
	}
}
