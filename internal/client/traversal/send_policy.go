package traversal

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxEarlyCopies is about the number of packets that a fast game sends in one round trip.
	maxEarlyCopies = 32
	// copyLease is how long one request for a trial's copies lasts, which bridges several lost requests.
	copyLease = 300 * time.Millisecond
	// trialCopyRate, in bytes per second, covers a game's updates and keeps a bulk transfer from being relayed too.
	trialCopyRate = 200_000
)

// A sendPolicy decides on which paths each data packet is sent: the selected
// path, and others that receive a duplicate. It also limits the rate of data
// through the rendezvous server.
type sendPolicy struct {
	checks   *checklist
	selector *pathSelector

	// Before earlyCopyDeadline, up to earlyCopiesLeft packets are duplicated on
	// direct paths that are not validated yet. That saves a round trip when the hole punch succeeds.
	earlyCopyDeadline time.Time
	earlyCopiesLeft   int
	// rendezvousLimiter counts the bytes of data sent through the server.
	rendezvousLimiter *rate.Limiter
	// Before trialCopyDeadline, packets are duplicated on trialPair, within trialLimiter.
	trialPair         *candidatePair
	trialCopyDeadline time.Time
	trialLimiter      *rate.Limiter
	// paths is the reused result of selectSendPaths.
	paths []Path
}

// startWithDeadline initializes the limits, and allows early copies until earlyCopyDeadline.
func (s *sendPolicy) startWithDeadline(earlyCopyDeadline time.Time) {
	s.earlyCopyDeadline = earlyCopyDeadline
	s.earlyCopiesLeft = maxEarlyCopies
	// The limit is below the server's, so that control datagrams are always forwarded.
	s.rendezvousLimiter = rate.NewLimiter(wire.ForwardRate/2, wire.ForwardBurst*7/8)
}

// startCopies duplicates packets on pair for copyLease, while it is valid.
func (s *sendPolicy) startCopies(now time.Time, pair *candidatePair) {
	if s.trialLimiter == nil {
		s.trialLimiter = rate.NewLimiter(trialCopyRate, trialCopyRate/10)
	}
	s.trialPair, s.trialCopyDeadline = pair, now.Add(copyLease)
}

// nextSendTime returns when the selected path can carry a packet of the maximum
// size, or the zero time if that path is not valid.
func (s *sendPolicy) nextSendTime(now time.Time) time.Time {
	switch selected := s.selector.selected; {
	case !selected.isValid:
		return time.Time{}
	case selected.Kind != Rendezvous:
		return now
	}
	missingTokens := max(wire.MaxPacket-s.rendezvousLimiter.TokensAt(now), 0)
	return now.Add(time.Duration(missingTokens / float64(s.rendezvousLimiter.Limit()) * float64(time.Second)))
}

// selectSendPaths returns the paths for a packet of size bytes and charges the
// rate limit. The next call overwrites the result.
func (s *sendPolicy) selectSendPaths(now time.Time, size int) []Path {
	selected := s.selector.selected
	s.paths = s.paths[:0]
	if s.earlyCopiesLeft > 0 && selected.Kind == Rendezvous && now.Before(s.earlyCopyDeadline) {
		s.earlyCopiesLeft--
		for _, pair := range s.checks.pairs {
			if s.checks.isServerReflexive(pair) || pair.Kind == Direct && !pair.lastReceived.IsZero() {
				s.paths = append(s.paths, pair.Path)
			}
		}
	}
	s.appendIfAllowed(now, selected, size)
	if s.selector.isSuspect(now) {
		if fallback := s.selector.fallbackPair(); fallback != selected {
			s.appendIfAllowed(now, fallback, size)
		}
	}
	if pair := s.trialPair; now.Before(s.trialCopyDeadline) && pair.isValid && !slices.Contains(s.paths, pair.Path) && s.trialLimiter.AllowN(now, size) {
		s.appendIfAllowed(now, pair, size)
	}
	return s.paths
}

// appendIfAllowed adds pair's path to the result, unless size bytes would exceed its rate limit.
func (s *sendPolicy) appendIfAllowed(now time.Time, pair *candidatePair, size int) {
	if pair.Kind != Rendezvous || s.rendezvousLimiter.AllowN(now, size) {
		s.paths = append(s.paths, pair.Path)
	}
}
