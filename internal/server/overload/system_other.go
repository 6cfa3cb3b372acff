//go:build !linux

package overload

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/cgroup"
)

// FindSystem returns the [System] of this process, which has no CPU quota outside Linux.
func FindSystem() System { return unlimitedSystem{} }

type unlimitedSystem struct{}

func (unlimitedSystem) CPUTime() time.Duration     { return 0 }
func (unlimitedSystem) ReadStats() cgroup.CPUStats { return cgroup.CPUStats{} }
