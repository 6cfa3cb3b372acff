package link

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxSizeProbes is RFC 8899's MAX_PROBES: a size fails after that many consecutive timeouts.
	maxSizeProbes = 3
	// maxUnansweredRounds consecutive rounds in which not even the smallest probe is acknowledged
	// end a verification. The path is then down, or the peer does not implement size probes.
	maxUnansweredRounds = 2
	// verificationHoldDown is the least time from a confirmed size to the next verification. It
	// limits the probes on a path with random loss.
	verificationHoldDown = 500 * time.Millisecond
	// smallestProbeSize, in bytes, gives a probe without padding.
	smallestProbeSize = 1
	// sizeSearchStep is the resolution of the search, in bytes.
	sizeSearchStep = 4
	// The interval between attempts to raise a reduced limit doubles within this range. It is RFC
	// 8899's PMTU_RAISE_TIMER, whose 600 s would outlast most matches.
	minRaiseInterval, maxRaiseInterval = 250 * time.Millisecond, 4 * time.Second
)

// A searchPhase is the state of a sizeSearch.
type searchPhase uint8

const (
	searchComplete searchPhase = iota
	// sizeSuspect waits for the acknowledgement of a packet of probedSize, which saves the probes.
	sizeSuspect
	// verificationPending is sizeSuspect when only a probe can confirm the size.
	verificationPending
	// verifyingSize probes probedSize, which is within the limit, beside the smallest size.
	verifyingSize
	// searchingSize bisects the sizes above the limit.
	searchingSize
)

// A sizeSearch finds the packet size limit of one direction of a path, by Datagram Packetization
// Layer Path MTU Discovery (RFC 8899). Unlike there, the limit starts at the maximum, so that a
// healthy path is never probed:
//
//	loss of a large packet → verification → black hole: limit = base → search → attempts to raise
//
// Only a peer that has acknowledged a probe causes a black hole, so only such a peer gets segments.
type sizeSearch struct {
	// limit is the PLPMTU, and ceiling the largest size that has not failed in the current search.
	limit, ceiling int
	phase          searchPhase
	probedSize     int
	// failureCount is how many rounds of probes of probedSize have failed.
	failureCount int
	// unansweredCount is how many consecutive rounds, the current one included, have no acknowledgement.
	unansweredCount int
	// deadline ends the current round or wait. It is 0 in searchComplete.
	deadline instant
	// holdDownUntil is the end of the verificationHoldDown, or 0.
	holdDownUntil instant
	// queuedProbes has the sizes of the probes to send now, then zeros.
	queuedProbes [3]int

	raiseAt       instant
	raiseInterval time.Duration
}

func (s *sizeSearch) hasQueuedProbe() bool { return s.queuedProbes[0] != 0 }

// dequeueProbe returns the size of the next probe to send.
func (s *sizeSearch) dequeueProbe() int {
	size := s.queuedProbes[0]
	s.queuedProbes = [...]int{s.queuedProbes[1], s.queuedProbes[2], 0}
	return size
}

// stopProbing ends any verification or search, and keeps the limit.
func (s *sizeSearch) stopProbing() {
	s.phase, s.deadline, s.queuedProbes = searchComplete, 0, [3]int{}
}

// suspectSize schedules the verification of size for verifyAt, unless probing is in progress.
func (s *sizeSearch) suspectSize(verifyAt instant, size int) {
	switch s.phase {
	case searchComplete:
		s.phase, s.probedSize, s.deadline = sizeSuspect, size, max(verifyAt, s.holdDownUntil)
	case sizeSuspect, verificationPending:
		s.probedSize = max(s.probedSize, size)
	case verifyingSize, searchingSize:
	}
}

// requireProbe prevents onPacketAcked from cancelling a scheduled verification.
func (s *sizeSearch) requireProbe() {
	if s.phase == sizeSuspect {
		s.phase = verificationPending
	}
}

// onPacketAcked cancels a scheduled verification if a datagram of size bytes makes it unnecessary.
func (s *sizeSearch) onPacketAcked(size int) {
	if s.phase == sizeSuspect && size >= s.probedSize {
		s.stopProbing()
	}
}

// onDataSent tries to raise a reduced limit, if that is due. An idle link thus needs no timer.
func (s *sizeSearch) onDataSent(now instant) {
	if s.limit == wire.MaxPacket || now < s.raiseAt || s.hasQueuedProbe() {
		return
	}
	s.raiseInterval = min(max(2*s.raiseInterval, minRaiseInterval), maxRaiseInterval)
	s.raiseAt = now + s.raiseInterval
	s.queuedProbes[0] = wire.MaxPacket
	if next := s.limit + sizeSearchStep; s.phase == searchComplete && next < wire.MaxPacket {
		s.queuedProbes[1] = next
	}
}

// onPathChanged makes an attempt to raise the limit due, and ends a search of the previous path.
func (s *sizeSearch) onPathChanged() {
	s.raiseAt, s.raiseInterval = 0, 0
	if s.phase == searchingSize {
		s.stopProbing()
	}
}

// handleProbeAck handles the peer's report that a probe of size bytes has arrived. timeout is that
// of any further probe.
func (s *sizeSearch) handleProbeAck(now instant, timeout time.Duration, size int) {
	s.unansweredCount = 0
	switch {
	case size > s.limit:
		if s.phase != searchingSize || size > s.ceiling {
			s.ceiling = wire.MaxPacket
		}
		s.limit = size
		s.probeNextSize(now + timeout)
	case s.phase == verifyingSize && size >= s.probedSize:
		s.stopProbing()
		s.holdDownUntil = now + verificationHoldDown
	}
}

// probeNextSize probes the size halfway from the limit to the ceiling until deadline, or completes the search.
func (s *sizeSearch) probeNextSize(deadline instant) {
	steps := (s.ceiling - s.limit) / sizeSearchStep
	if steps <= 0 {
		s.stopProbing()
		return
	}
	s.phase, s.probedSize, s.failureCount = searchingSize, s.limit+(steps+1)/2*sizeSearchStep, 0
	s.startRound(deadline)
}

// startRound queues the probes of probedSize, whose acknowledgement is expected by deadline.
func (s *sizeSearch) startRound(deadline instant) {
	s.deadline = deadline
	s.unansweredCount++
	switch {
	case s.phase == searchingSize:
		s.queuedProbes = [3]int{s.probedSize}
	case s.failureCount == 0:
		s.queuedProbes = [3]int{s.probedSize, smallestProbeSize}
	default: // a second copy makes it rare that random loss fails every round
		s.queuedProbes = [3]int{s.probedSize, s.probedSize, smallestProbeSize}
	}
}

// handleTimeout continues if the deadline has passed at now, with timeout for the next round. It
// reports whether it has found a black hole, and so has reduced the limit.
func (s *sizeSearch) handleTimeout(now instant, timeout time.Duration) (isBlackHole bool) {
	if now >= s.holdDownUntil {
		s.holdDownUntil = 0
	}
	if s.deadline == 0 || now < s.deadline {
		return false
	}
	switch {
	case s.phase == sizeSuspect, s.phase == verificationPending:
		s.phase, s.failureCount, s.unansweredCount = verifyingSize, 0, 0
	case s.phase == searchingSize, s.unansweredCount == 0:
		s.failureCount++
	case s.unansweredCount >= maxUnansweredRounds+2*s.failureCount: // after a failure, a black hole is likely
		s.stopProbing()
		return false
	}
	if s.failureCount < maxSizeProbes {
		s.startRound(now + timeout)
		return false
	}
	isBlackHole = s.phase == verifyingSize
	if isBlackHole {
		s.limit, s.raiseAt, s.raiseInterval = wire.BasePacket, now, 0
	}
	s.ceiling = s.probedSize - 1
	s.probeNextSize(now + timeout)
	return isBlackHole
}
