package transfer

import (
	"math"
	"time"
)

const (
	// targetQueueDelay is how much a transfer may add to the RTT of its link.
	targetQueueDelay = 15 * time.Millisecond
	// A delay window starts at initialDelayWindow bytes, and gains delayWindowStep in each round, which
	// makes the windows of links that share a bottleneck converge.
	initialDelayWindow = 4 << 10
	minDelayWindow     = 512
	delayWindowStep    = 128
	// A round lasts one RTT, and at least minRoundTime.
	minRoundTime = 20 * time.Millisecond
	// At each multiple of probePeriod on the clock, and so on all of a member's links together, a
	// window that sees a queue drops to its minimum for probeRoundCount rounds. The RTT that remains
	// is the new base: the path may have changed, or another flow may fill its queue.
	probePeriod     = 4 * time.Second
	probeRoundCount = 3

	unknownRTT = time.Duration(math.MaxInt64)
)

// A delayWindow is how many bytes of files may be in flight on one link. Like LEDBAT (RFC 6817) it
// keeps the queueing delay near a target. The link's own congestion control cannot do that for a
// sender with several links, because each takes the others for competing flows and matches them.
type delayWindow struct {
	size    int
	baseRTT time.Duration
	// probeRoundsLeft is positive during a probe, in which baseRTT is measured anew.
	probeRoundsLeft int

	// The link had acknowledged roundStartBytes at roundStart, and lastBytes at the last sample.
	roundStart                 time.Time
	roundStartBytes, lastBytes uint32
	roundMinRTT                time.Duration
}

// newDelayWindow returns the window of a link that has acknowledged acknowledgedBytes at now.
func newDelayWindow(now time.Time, acknowledgedBytes uint32) delayWindow {
	return delayWindow{
		size: initialDelayWindow, baseRTT: unknownRTT, roundMinRTT: unknownRTT,
		roundStart: now, roundStartBytes: acknowledgedBytes, lastBytes: acknowledgedBytes,
	}
}

// getLimit returns how many bytes may be in flight now.
func (w *delayWindow) getLimit() int {
	if w.probeRoundsLeft > 0 {
		return minDelayWindow
	}
	return w.size
}

// addSample takes the link's count of acknowledgedBytes and, if that has grown, its latest rtt.
func (w *delayWindow) addSample(now time.Time, rtt time.Duration, acknowledgedBytes uint32) {
	if acknowledgedBytes == w.lastBytes {
		return
	}
	w.lastBytes, w.baseRTT, w.roundMinRTT = acknowledgedBytes, min(w.baseRTT, rtt), min(w.roundMinRTT, rtt)
	if now.Sub(w.roundStart) < max(w.roundMinRTT, minRoundTime) {
		return
	}
	isProbeDue := !now.Truncate(probePeriod).Equal(w.roundStart.Truncate(probePeriod))
	switch {
	case w.probeRoundsLeft > 0:
		w.probeRoundsLeft--
	case isProbeDue && w.roundMinRTT-w.baseRTT > targetQueueDelay/2:
		w.probeRoundsLeft, w.baseRTT = probeRoundCount, unknownRTT
	default:
		w.adjustSize(now.Sub(w.roundStart))
	}
	w.roundStart, w.roundStartBytes, w.roundMinRTT = now, acknowledgedBytes, unknownRTT
}

// adjustSize changes the size for the queueing delay of a round that has lasted elapsed.
func (w *delayWindow) adjustSize(elapsed time.Duration) {
	rtt := w.roundMinRTT
	factor := max(float64(w.baseRTT+targetQueueDelay)/float64(max(rtt, 1)), 0.5)
	if headroom := 1 - float64(rtt-w.baseRTT)/float64(targetQueueDelay); headroom > 0 {
		factor = 1 + headroom*headroom/2
	}
	size := float64(w.size)*factor + delayWindowStep
	// A window that the link does not use must not grow, or it would limit nothing once the link does.
	deliveredPerRound := float64(w.lastBytes-w.roundStartBytes) * float64(max(rtt, minRoundTime)) / float64(elapsed)
	size = min(size, max(float64(w.size), 2*deliveredPerRound), maxWindow)
	w.size = max(int(size), minDelayWindow)
}
