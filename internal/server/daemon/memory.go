package daemon

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// memoryLimitRatio is the fraction of the container's or machine's memory that the Go runtime
	// may use. Kernel buffers need the rest.
	memoryLimitRatio = 0.85
	// pressurePercent is the live heap, as a percentage of that limit, above which the daemon is
	// under memory pressure. The live heap is measured at each collection, and can grow by half
	// before the next.
	pressurePercent = 45

	// liveHeapTTL is shorter than a collection of a heap that is near its limit.
	liveHeapTTL = 10 * time.Millisecond

	releaseInterval = 10 * time.Second
	// minReleaseBytes is the least unused memory that justifies a forced collection.
	minReleaseBytes = 6 << 20
)

// ManageMemory sets the runtime's memory limit from the container's or machine's memory, and its GC
// target to gcPercent. GOMEMLIMIT and GOGC take precedence. Until ctx ends, it returns unused
// memory to the system after each burst of load.
//
// underPressure is cheap to call. While it returns true, the daemon should refuse new clients.
func ManageMemory(ctx context.Context, gcPercent int) (underPressure func() bool, err error) {
	limit, err := memlimit.Set(memlimit.WithRatio(memoryLimitRatio), memlimit.WithProvider(memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)))
	if err != nil {
		return nil, fmt.Errorf("determine the available memory: %w; set GOMEMLIMIT", err)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	threshold := uint64(limit) / 100 * pressurePercent
	liveBytes := newLiveHeapGauge()
	underPressure = func() bool { return liveBytes.readBytes() > threshold }
	go releaseUnusedMemory(ctx, underPressure)
	return underPressure, nil
}

// CheckMemory returns a [Check] that warns while underPressure, from [ManageMemory], returns true.
func CheckMemory(underPressure func() bool) Check {
	return func(time.Time) []Warning {
		if !underPressure() {
			return nil
		}
		return []Warning{{Kind: "memory_full", Text: "memory use is near its limit, so new clients are refused; give the machine or container more memory, or add a machine"}}
	}
}

// releaseUnusedMemory forces a collection when allocation has subsided or underPressure returns
// true, until ctx ends. An idle runtime does not collect, so the daemon would otherwise keep the
// memory, and refuse new clients after the old ones had left.
func releaseUnusedMemory(ctx context.Context, underPressure func() bool) {
	ticker := time.NewTicker(releaseInterval)
	defer ticker.Stop()
	for allocated := readMetric("/gc/heap/allocs:bytes"); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		before, live := allocated, readMetric("/gc/heap/live:bytes")
		allocated = readMetric("/gc/heap/allocs:bytes")
		retained := readMetric("/memory/classes/heap/objects:bytes") + readMetric("/memory/classes/heap/free:bytes")
		if margin := max(live/12, minReleaseBytes); underPressure() || allocated-before < margin && retained > live+margin {
			debug.FreeOSMemory()
		}
	}
}

// A liveHeapGauge reads the size of the live heap at most once in each liveHeapTTL. A join asks for it five times.
type liveHeapGauge struct {
	startedAt time.Time
	// validUntil is the time since startedAt at which bytes expires.
	validUntil atomic.Int64
	bytes      atomic.Uint64
}

func newLiveHeapGauge() *liveHeapGauge { return &liveHeapGauge{startedAt: time.Now()} }

func (g *liveHeapGauge) readBytes() uint64 {
	if elapsed := time.Since(g.startedAt); elapsed >= time.Duration(g.validUntil.Load()) {
		g.bytes.Store(readMetric("/gc/heap/live:bytes"))
		g.validUntil.Store(int64(elapsed + liveHeapTTL))
	}
	return g.bytes.Load()
}

func readMetric(name string) uint64 {
	sample := [1]metrics.Sample{{Name: name}}
	metrics.Read(sample[:])
	return sample[0].Value.Uint64()
}
