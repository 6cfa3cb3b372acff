package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/server/lobbies"
)

// maxRecoveryExtension bounds how long queued handshakes can keep extending a recoveryWindow.
const maxRecoveryExtension = 10 * time.Minute

// A recoveryWindow is the time after a restart or a node failure in which an
// unknown code may be that of a listener or lobby that is about to be restored.
type recoveryWindow struct {
	deadline time.Time
	// These bound the latest run of calls to extendForBackoff that extended the window.
	extendedSince, extendedUntil time.Time
}

func (w *recoveryWindow) isOpen(now time.Time) bool { return now.Before(w.deadline) }

// extendFrom keeps the window open until at least lobbies.RecoveryPeriod after start.
func (w *recoveryWindow) extendFrom(start time.Time) {
	w.deadline = timer.Latest(w.deadline, start.Add(lobbies.RecoveryPeriod))
}

// extendForBackoff extends an open window for a client that must retry after backoff, since it may be a host.
func (w *recoveryWindow) extendForBackoff(now time.Time, backoff time.Duration) {
	if now.After(w.extendedUntil) {
		w.extendedSince = now
	}
	if w.isOpen(now) && now.Sub(w.extendedSince) < maxRecoveryExtension {
		w.extendFrom(now.Add(backoff))
		w.extendedUntil = w.deadline
	}
}
