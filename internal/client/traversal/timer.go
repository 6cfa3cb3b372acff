package traversal

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

// A wakeTimer collects the earliest deadline of an agent's components. Advance
// clears it, and each component then registers the deadlines that it still has.
type wakeTimer struct {
	deadline time.Time // zero if there is none
}

func (t *wakeTimer) clearDeadline() { t.deadline = time.Time{} }

// wakeNow replaces the deadline with now.
func (t *wakeTimer) wakeNow(now time.Time) { t.deadline = now }

// scheduleAt registers deadline, unless an earlier one is registered.
func (t *wakeTimer) scheduleAt(deadline time.Time) {
	t.deadline = timer.Earliest(t.deadline, deadline)
}

// pollDeadline reports whether deadline has been reached at now. If it has not, it is registered.
func (t *wakeTimer) pollDeadline(now, deadline time.Time) bool {
	if now.Before(deadline) {
		t.scheduleAt(deadline)
		return false
	}
	return true
}
