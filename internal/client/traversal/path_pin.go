package traversal

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// standbyCheckTimeout is how long a direct pair that is not selected may be unresponsive and stay valid.
const standbyCheckTimeout = 3 * time.Second

// selectByQuality selects pair, which must be valid, with pin.
func (s *pathSelector) selectByQuality(now time.Time, pair *candidatePair, pin wire.Nomination) {
	if pair != s.selected {
		s.switchToPair(now, pair)
	}
	s.pin = pin
}

func (s *pathSelector) isPinnedToRelay() bool { return s.pin.IsPinned && s.selected.Kind == Relay }

// checkStandbyPairs checks the valid direct pairs every keepaliveInterval while a relay is pinned. That
// keeps their NAT mappings, and invalidates a pair that has failed.
func (s *pathSelector) checkStandbyPairs(now time.Time) {
	if !s.isPinnedToRelay() {
		return
	}
	for _, pair := range s.checks.pairs {
		switch {
		case pair.Kind != Direct || !pair.isValid:
		case pair.isChecking():
			pair.isValid = !s.timer.pollDeadline(now, pair.checkingSince.Add(standbyCheckTimeout))
		case s.timer.pollDeadline(now, pair.lastValidated.Add(keepaliveInterval)):
			pair.startCheck(now)
		}
	}
}
