package traversal

import (
	"math/rand/v2"
	"testing"
	"time"
)

// newQuality returns a path with an RTT of rttMillis that has lost lostCount of 300 outbound packets.
func newQuality(rttMillis int, lostCount float64) pathQuality {
	return pathQuality{rtt: time.Duration(rttMillis) * time.Millisecond, loss: [2]lossCount{{300, lostCount}, {300, 0}}}
}

func TestLeaveAndReturnRules(t *testing.T) {
	for name, test := range map[string]struct {
		direct, relay                 pathQuality
		expectedLeave, expectedReturn bool
	}{
		"equal":                       {newQuality(100, 0), newQuality(100, 0), false, true},
		"between the margins":         {newQuality(135, 0), newQuality(100, 0), false, false},
		"much slower":                 {newQuality(300, 0), newQuality(100, 0), true, false},
		"lossy":                       {newQuality(50, 60), newQuality(100, 0), true, false},
		"insignificant loss":          {newQuality(50, 3), newQuality(100, 0), false, true},
		"shared loss with noise":      {newQuality(50, 66), newQuality(100, 52), false, true},
		"mostly shared loss":          {newQuality(50, 240), newQuality(100, 190), false, false},
		"lossy, with a distant relay": {newQuality(50, 30), newQuality(600, 0), false, true},
		"slower, with a lossy relay":  {newQuality(300, 0), newQuality(100, 60), false, true},
	} {
		if got := shouldLeave(test.direct, test.relay, strongEvidence); got != test.expectedLeave {
			t.Errorf("%s: shouldLeave is %v, expected %v", name, got, test.expectedLeave)
		}
		if got := shouldReturn(test.relay, test.direct); got != test.expectedReturn {
			t.Errorf("%s: shouldReturn is %v, expected %v", name, got, test.expectedReturn)
		}
	}
}

func TestNoiseInSharedLossDoesNotRejectAFasterPath(t *testing.T) {
	direct := newQuality(300, 9)
	if relay := newQuality(100, 24); !mayLeave(direct, relay) || shouldLeave(direct, relay, strongEvidence) {
		t.Errorf("a relay with %+v was accepted or rejected, expected more samples", relay)
	}
	if relay := newQuality(100, 60); mayLeave(direct, relay) {
		t.Errorf("a relay with %+v was not rejected", relay)
	}
}

func TestLatenessOfAStreamCountsOnlyAsLossThatItCouldShare(t *testing.T) {
	for name, test := range map[string]struct {
		directLostCount float64
		lateFraction    [2]float64
		expectedLeave   bool
	}{
		"retransmissions of shared loss": {60, [2]float64{0.7, 0}, false},
		"jitter in both directions":      {165, [2]float64{0.25, 0.25}, true},
	} {
		direct, stream := newQuality(50, test.directLostCount), newQuality(100, 0)
		stream.lateFraction = test.lateFraction
		stream.countRetransmissions(direct)
		if got := shouldLeave(direct, stream, strongEvidence); got != test.expectedLeave {
			t.Errorf("%s: shouldLeave is %v, expected %v", name, got, test.expectedLeave)
		}
	}
}

func TestLossMonitorAlertsOnlyAboveItsThreshold(t *testing.T) {
	for lossRate, expected := range map[float64]bool{0: false, 0.01: false, 0.06: true, 0.2: true} {
		var monitor lossMonitor
		random, now, hasAlerted := rand.New(rand.NewPCG(1, 0)), time.Unix(1e9, 0), false
		for i := range uint32(6000) {
			now = now.Add(10 * time.Millisecond)
			if random.Float64() >= lossRate {
				hasAlerted = monitor.recordPacket(now, i-3000) || hasAlerted // the numbers wrap
			}
		}
		if hasAlerted != expected {
			t.Errorf("at a loss rate of %v the monitor alerted: %v, expected %v", lossRate, hasAlerted, expected)
		}
	}
}

func TestPeerWithoutQualityReportsIsSeldomMeasured(t *testing.T) {
	var schedule evaluationSchedule
	now, confirmationCount := time.Unix(1e9, 0), 0
	for range 600 {
		now = now.Add(time.Second)
		if schedule.recordSuspicion(now) {
			confirmationCount++
			schedule.recordConfirmation(now, false)
		}
	}
	if confirmationCount < 2 || confirmationCount > 10 {
		t.Errorf("%d measurements in 10 minutes, expected 2 to 10", confirmationCount)
	}
}
