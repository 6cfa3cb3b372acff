package traversal

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// ackDelayAllowance covers a delayed acknowledgement and scheduling delay on a busy machine.
	ackDelayAllowance = 100 * time.Millisecond
	// minFailureDelay allows about a dozen check requests before a suspect path fails.
	minFailureDelay = time.Second
	// maxHoldDown lets even a flapping direct path be selected again within half a minute.
	maxHoldDown = 16 * time.Second
	// directStableTime is how long a direct path must work before the relay is released.
	directStableTime = 10 * time.Second
)

// A pathSelector chooses the path that carries application data and monitors
// its health. The selected path fails in three stages, timed from the first
// unanswered packet:
//
//   - Suspect, after one path timeout: packets are duplicated on a fallback
//     path, so the application's traffic continues.
//   - Disconnected, after two: every other path is checked.
//   - Failed: another path is selected. The application is notified only at this
//     stage, so that packet loss does not cause flapping.
type pathSelector struct {
	env    Env
	timer  *wakeTimer
	checks *checklist
	// onDirectPathFailure is called with the end of the hold-down when a selected direct path fails.
	onDirectPathFailure func(holdDownUntil time.Time)

	selected *candidatePair
	// pin is set while selected was chosen by measurement. Any other change of path clears it.
	pin              wire.Nomination
	lastDataReceived time.Time
	// isReceiving is true while application data arrives at intervals below the path timeout.
	isReceiving bool
	// directSince is when the selection last changed to a direct path; zero if it never has.
	directSince time.Time
	// A working relay path is not replaced by a direct one before holdDownUntil.
	// The delay doubles with failureCount, the number of recent direct path failures.
	failureCount  int
	holdDownUntil time.Time
}

// pathTimeout returns how long a packet on the selected path may stay unanswered before the path is suspect.
func (s *pathSelector) pathTimeout() time.Duration {
	_, rtt := s.env.AckState()
	return 2*max(rtt, s.selected.rtt) + ackDelayAllowance
}

// isSuspect reports whether the selected path has been unresponsive for one path timeout.
func (s *pathSelector) isSuspect(now time.Time) bool {
	return s.selected.isChecking() && now.Sub(s.selected.checkingSince) >= s.pathTimeout()
}

// isDisconnected reports whether the selected path has failed or has been unresponsive for two path timeouts.
func (s *pathSelector) isDisconnected(now time.Time) bool {
	return !s.selected.isValid || s.selected.isChecking() && now.Sub(s.selected.checkingSince) >= 2*s.pathTimeout()
}

// hasWorkingDirectPath reports whether the selected path is direct and not disconnected,
// or a direct path works and a relay is pinned in its place.
func (s *pathSelector) hasWorkingDirectPath(now time.Time) bool {
	return s.selected.Kind == Direct && !s.isDisconnected(now) || s.isPinnedToRelay() && s.checks.hasValidDirectPair()
}

// pollDirectStable reports whether directStableTime has passed since directSince,
// and otherwise schedules a wake-up for that time.
func (s *pathSelector) pollDirectStable(now time.Time) bool {
	return s.timer.pollDeadline(now, s.directSince.Add(directStableTime))
}

// ackDeadline returns when the link's data will have been unacknowledged for one
// path timeout. It is zero if nothing is unacknowledged or a pending check covers that period.
func (s *pathSelector) ackDeadline() time.Time {
	unackedSince, _ := s.env.AckState()
	since := timer.Latest(unackedSince, s.selected.lastValidated)
	if unackedSince.IsZero() || s.selected.isChecking() && !s.selected.checkingSince.After(since) {
		return time.Time{}
	}
	return since.Add(s.pathTimeout())
}

// receiveIdleDeadline returns lastDataReceived plus the path timeout, or the zero
// time if the peer is not sending continuously. A side that only receives has
// no other prompt signal of a failed path.
func (s *pathSelector) receiveIdleDeadline() time.Time {
	if !s.isReceiving {
		return time.Time{}
	}
	return s.lastDataReceived.Add(s.pathTimeout())
}

// recordDataReceived records that application data arrived at now.
func (s *pathSelector) recordDataReceived(now time.Time) {
	s.isReceiving = now.Sub(s.lastDataReceived) < s.pathTimeout()
	s.lastDataReceived = now
}

// handlePacketOnOtherPath checks the selected path if a packet arrived on a less
// preferred path, because the peer may have detected a failure first.
func (s *pathSelector) handlePacketOnOtherPath(now time.Time, path Path) {
	if path.Kind < s.selected.Kind && !s.selected.isChecking() && now.Sub(s.selected.lastValidated) > s.pathTimeout() {
		s.selected.startCheck(now)
		s.timer.wakeNow(now)
	}
}

// markSuspect checks the selected path at now, as if it had already been unresponsive for one path timeout.
func (s *pathSelector) markSuspect(now time.Time) { s.backdateCheck(now, now.Add(-s.pathTimeout())) }

// backdateCheck schedules a request on the selected path at now, and counts the
// path as unresponsive from since, unless a pending check began earlier.
func (s *pathSelector) backdateCheck(now, since time.Time) {
	s.selected.checkingSince = timer.Earliest(s.selected.checkingSince, since)
	s.selected.nextRequestAt = now
}

// checkPathHealth starts a check of the selected path if its traffic has
// stalled or a keepalive is due, and advances it through the stages of failure.
func (s *pathSelector) checkPathHealth(now time.Time) {
	selected, timeout := s.selected, s.pathTimeout()
	if deadline := s.ackDeadline(); timer.IsDue(now, deadline) {
		s.backdateCheck(now, deadline.Add(-timeout))
	}
	becameIdle := timer.IsDue(now, s.receiveIdleDeadline())
	if becameIdle {
		s.isReceiving = false
	}
	if !selected.isChecking() && (becameIdle || s.timer.pollDeadline(now, selected.lastValidated.Add(keepaliveInterval))) {
		selected.startCheck(now)
	}
	since := selected.checkingSince
	if !selected.isChecking() || !selected.isValid || !s.timer.pollDeadline(now, since.Add(2*timeout)) {
		return
	}
	for _, pair := range s.checks.pairs {
		if pair != selected && pair.lastValidated.Before(since) && pair.checkingSince.Before(since) {
			pair.invalidateAndCheck(now)
		}
	}
	if s.timer.pollDeadline(now, since.Add(timeout+max(minFailureDelay, 2*timeout))) {
		s.failOver(now)
	}
}

// failOver marks the selected path failed and selects the fallback path. The
// failure of a direct path also starts a hold-down.
func (s *pathSelector) failOver(now time.Time) {
	s.selected.isValid = false
	if s.selected.Kind == Direct {
		if now.Sub(s.directSince) > time.Minute {
			s.failureCount = 0
		}
		s.holdDownUntil = now.Add(min(time.Second<<min(s.failureCount, 8), maxHoldDown))
		s.failureCount++
		s.onDirectPathFailure(s.holdDownUntil)
	}
	s.switchToPair(now, s.fallbackPair())
}

func (s *pathSelector) resetHoldDown() {
	s.failureCount = 0
	s.holdDownUntil = time.Time{}
}

// fallbackPair returns the most preferred other pair that was validated since
// the selected one stopped responding, or else the pair through the server.
func (s *pathSelector) fallbackPair() *candidatePair {
	best := s.checks.rendezvousPair()
	for _, pair := range s.checks.pairs {
		if pair != s.selected && pair.isValid && !pair.isExtraRelay && pair.Kind > best.Kind && !pair.lastValidated.Before(s.selected.checkingSince) {
			best = pair
		}
	}
	return best
}

// handleCheckResponse validates path if response answers its check, and
// switches to it if shouldSelectPair says so.
func (s *pathSelector) handleCheckResponse(now time.Time, path Path, response wire.Ping) {
	pair, rtt := s.checks.matchResponse(now, path, response)
	if pair == nil {
		return
	}
	selected := s.selected
	if pair.Kind == Direct && now.Before(s.holdDownUntil) && selected.Kind == Relay && !s.isSuspect(now) {
		return
	}
	wasDisconnected := s.isDisconnected(now)
	pair.markValid(now, rtt)
	isExcluded := pair != selected && (pair.isExtraRelay || s.pin.IsPinned && !wasDisconnected)
	if !isExcluded && shouldSelectPair(pair, selected, rtt, wasDisconnected) {
		s.switchToPair(now, pair)
	}
}

// shouldSelectPair chooses between the selected pair and one whose check has just
// succeeded in rtt. That pair wins if the selected one has failed, if its Kind is
// preferred, or if its Kind is the same and either the selected one was disconnected
// or rtt is more than a third lower. The selected pair is chosen again when it recovers.
func shouldSelectPair(pair, selected *candidatePair, rtt time.Duration, wasDisconnected bool) bool {
	if pair == selected {
		return wasDisconnected
	}
	return !selected.isValid || pair.Kind > selected.Kind ||
		pair.Kind == selected.Kind && (wasDisconnected || rtt+time.Millisecond < selected.rtt*2/3)
}

// switchToPair makes pair carry application data. A valid pair is reported to the
// Env; any other is checked.
func (s *pathSelector) switchToPair(now time.Time, pair *candidatePair) {
	if pair.Kind == Direct && s.selected.Kind != Direct {
		s.directSince = now
	}
	s.setSelected(pair)
	if pair.isValid {
		s.env.OnPathSelected(now, pair.rtt)
	} else if !pair.isChecking() {
		pair.startCheck(now)
	}
	s.timer.wakeNow(now)
}

// setSelected stores pair as the selected pair and moves the isSelected flag to it.
func (s *pathSelector) setSelected(pair *candidatePair) {
	if s.selected != nil && s.selected != pair {
		s.selected.isSelected = false
		s.pin = wire.Nomination{}
	}
	pair.isSelected = true
	s.selected = pair
}
