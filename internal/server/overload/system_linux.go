package overload

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/punchthrough-net/punchthrough/internal/platform/cgroup"
)

// FindSystem returns the [System] of this process.
func FindSystem() System { return linuxSystem{cgroup.FindCPUController(os.DirFS("/"))} }

type linuxSystem struct{ cgroup.CPUController }

func (linuxSystem) CPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Linux always has this clock
	return time.Duration(used.Nano())
}
