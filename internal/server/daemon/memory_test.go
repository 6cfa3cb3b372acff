package daemon

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

func TestMemoryPressureIsReportedWhileHalfOfLimitIsLive(t *testing.T) {
	const limit = 256 << 20
	t.Setenv("GOMEMLIMIT", "256MiB") // the runtime reads this only at start-up
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	underPressure, err := ManageMemory(t.Context(), 50)
	if err != nil {
		t.Fatal(err)
	}
	retained := make([]byte, limit/2)
	runtime.GC()
	time.Sleep(liveHeapTTL)
	if !underPressure() || len(CheckMemory(underPressure)(time.Now())) != 1 {
		t.Error("no memory pressure is reported")
	}
	runtime.KeepAlive(retained)
	runtime.GC()
	time.Sleep(liveHeapTTL)
	if underPressure() || CheckMemory(underPressure)(time.Now()) != nil {
		t.Error("memory pressure is still reported")
	}
}
