package traversal

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

const (
	// confirmationInterval is the least time between two measurements of the selected path. It doubles,
	// up to maxSearchBackoff, while the peer sends no reports, as one of an earlier version never does.
	confirmationInterval = 3 * time.Second
	// The delay after a search that found no better path doubles from minSearchBackoff to maxSearchBackoff.
	minSearchBackoff, maxSearchBackoff = 15 * time.Second, 4 * time.Minute
	// recoveryTime without a sign of degradation resets that backoff.
	recoveryTime = 5 * time.Second

	// The interval between trials of a preferred path is a quarter of the time since it was left, within these limits.
	minReturnInterval, maxReturnInterval = 2 * time.Second, 30 * time.Second
	// Leaving a path within flapWindow of returning to it doubles the delay before the first of those trials.
	flapWindow = time.Minute
)

// An evaluationSchedule limits how often a qualityController measures the selected path, searches
// for a better one, and tries to return to a preferred one.
type evaluationSchedule struct {
	lastSuspicion, nextConfirmationAt time.Time
	unansweredBackoff                 time.Duration

	nextSearchAt  time.Time
	searchBackoff time.Duration
	// searchedCost is the selected path's total cost at the last failed search.
	searchedCost time.Duration

	leftAt, returnedAt, nextReturnAt time.Time
	returnHoldDown                   time.Duration
}

// recordSuspicion records a sign of degradation, and reports whether the selected path may be measured at now.
func (s *evaluationSchedule) recordSuspicion(now time.Time) bool {
	if now.Sub(s.lastSuspicion) > recoveryTime {
		s.searchBackoff = 0
		s.nextSearchAt = timer.Earliest(s.nextSearchAt, now)
	}
	s.lastSuspicion = now
	return !now.Before(s.nextConfirmationAt)
}

// recordConfirmation records the end of a measurement of the selected path. isAnswered says that it got enough reports.
func (s *evaluationSchedule) recordConfirmation(now time.Time, isAnswered bool) {
	if isAnswered {
		s.nextConfirmationAt, s.unansweredBackoff = now.Add(max(confirmationInterval, s.searchBackoff/16)), 0
		return
	}
	s.nextConfirmationAt = now.Add(s.unansweredBackoff)
	s.unansweredBackoff = min(max(2*s.unansweredBackoff, confirmationInterval), maxSearchBackoff)
}

func (s *evaluationSchedule) isSearchDue(now time.Time) bool { return !now.Before(s.nextSearchAt) }

// allowsSearch reports whether a search may start: if it is due, or if cost is far above that at the last one.
func (s *evaluationSchedule) allowsSearch(now time.Time, cost time.Duration) bool {
	return s.isSearchDue(now) || cost > 2*s.searchedCost+100*time.Millisecond
}

// recordFailure records an evaluation that accepted no candidate. cost is the selected path's, or 0 unless it was a search.
func (s *evaluationSchedule) recordFailure(now time.Time, cost time.Duration) {
	s.nextReturnAt = timer.Latest(s.nextReturnAt, now.Add(min(max(now.Sub(s.leftAt)/4, minReturnInterval), maxReturnInterval)))
	if cost == 0 {
		return
	}
	s.searchBackoff = min(max(2*s.searchBackoff, minSearchBackoff), maxSearchBackoff)
	// The copies of a trial hide loss, so the time without a sign of it is counted from here.
	s.nextSearchAt, s.searchedCost, s.lastSuspicion = now.Add(s.searchBackoff), cost, now
}

// recordSwitch records that a trial was accepted. isReturn says that its path is preferred to the previous one.
func (s *evaluationSchedule) recordSwitch(now time.Time, isReturn bool) {
	s.nextSearchAt, s.searchBackoff, s.nextConfirmationAt = now, 0, now
	if isReturn {
		s.returnedAt = now
		return
	}
	if now.Sub(s.returnedAt) > flapWindow {
		s.returnHoldDown = 0
	}
	s.returnHoldDown = min(max(2*s.returnHoldDown, minReturnInterval), maxSearchBackoff)
	s.leftAt, s.nextReturnAt = now, now.Add(s.returnHoldDown)
}
