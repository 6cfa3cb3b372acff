package traversal

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// probeInterval gives a game that sends little enough samples to tell 5% loss from none.
	probeInterval = 25 * time.Millisecond
	// A measurement needs minSampleCount reports, and keeps at most maxSampleCount.
	minSampleCount, maxSampleCount = 5, 512
	// lateThreshold is the delay, beyond that of the fastest packet, above which a packet is late.
	lateThreshold = 40 * time.Millisecond
)

// packetCounts are one side's counts of the packets on one path, as [wire.QualityProbe] defines them.
type packetCounts struct{ sent, received uint32 }

// A qualitySample is one report. Its arrays are indexed by direction.
type qualitySample struct {
	rtt time.Duration
	// transit is the one-way delay plus the unknown offset between the two clocks.
	transit        [2]time.Duration
	sent, received [2]uint32
}

// A pathMeter measures one pair from the host's side. RTT and jitter come from its probes. Loss
// comes from both sides' packet counts, so it includes the application's traffic (as in RFC 6374).
type pathMeter struct {
	pair *candidatePair
	// startMicros excludes the reports of earlier probes.
	startMicros uint64
	samples     []qualitySample
}

// addReport records report, which arrived on pair when the local clock was nowMicros, unless it belongs to another measurement.
func (m *pathMeter) addReport(pair *candidatePair, nowMicros uint64, report *wire.QualityReport) {
	if pair != m.pair || report.ProbeMicros < m.startMicros || report.ProbeMicros > nowMicros || len(m.samples) == maxSampleCount {
		return
	}
	subtract := func(a, b uint64) time.Duration { return time.Duration(a-b) * time.Microsecond }
	m.samples = append(m.samples, qualitySample{
		rtt:      subtract(nowMicros, report.ProbeMicros),
		transit:  [2]time.Duration{subtract(report.Micros, report.ProbeMicros), subtract(nowMicros, report.Micros)},
		sent:     [2]uint32{report.ProbeSentCount, report.SentCount},
		received: [2]uint32{report.ReceivedCount, pair.counts.received},
	})
}

// computeQuality returns the quality between the first and the last sample. It returns false if there are too few.
func (m *pathMeter) computeQuality() (quality pathQuality, ok bool) {
	if len(m.samples) < minSampleCount {
		return quality, false
	}
	rtts := make([]time.Duration, len(m.samples))
	for i, sample := range m.samples {
		rtts[i] = sample.rtt
	}
	slices.Sort(rtts)
	quality.rtt = rtts[len(rtts)/2]
	for direction := range quality.loss {
		quality.jitter[direction], quality.loss[direction] = m.measureJitter(direction), m.countLoss(direction)
		quality.lateFraction[direction] = m.measureLateFraction(direction)
	}
	return quality, true
}

func (m *pathMeter) measureJitter(direction int) time.Duration {
	var mean time.Duration
	for i, sample := range m.samples[1:] {
		difference := (sample.transit[direction] - m.samples[i].transit[direction]).Abs()
		mean += min(difference, time.Minute) / time.Duration(len(m.samples)-1)
	}
	return mean
}

func (m *pathMeter) countLoss(direction int) lossCount {
	first, last := m.samples[0], m.samples[len(m.samples)-1]
	sent := float64(max(int32(last.sent[direction]-first.sent[direction]), 0))
	received := float64(max(int32(last.received[direction]-first.received[direction]), 0))
	return lossCount{sent, max(sent-received, 0)}
}

func (m *pathMeter) measureLateFraction(direction int) float64 {
	fastest := m.samples[0].transit[direction]
	for _, sample := range m.samples {
		fastest = min(fastest, sample.transit[direction])
	}
	lateCount := 0
	for _, sample := range m.samples {
		if sample.transit[direction]-fastest > lateThreshold {
			lateCount++
		}
	}
	return float64(lateCount) / float64(len(m.samples))
}

// unresponsiveQuality returns the quality of a path with rtt whose probes were all lost for duration.
func unresponsiveQuality(rtt, duration time.Duration) pathQuality {
	probeCount := float64(duration / probeInterval)
	return pathQuality{rtt: rtt, loss: [2]lossCount{{probeCount, probeCount}, {probeCount, probeCount}}}
}
