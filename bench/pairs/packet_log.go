//go:build linux

package main

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const (
	// directRTTLimit separates direct echoes from the others, whatever a contender reports. A direct echo
	// crosses the core twice, and one that is relayed in either direction at least three times.
	directRTTLimit = 3 * natlab.Delay
	// noRTTLimit admits every echo.
	noRTTLimit = time.Hour
)

// A packetLog is a game's packets in sending order. Every figure of this benchmark is computed from one.
type packetLog []natlab.PacketRecord

// waitForPackets returns the log of game once it satisfies condition, or at deadline.
func waitForPackets(game *natlab.Game, deadline time.Time, condition func(packetLog) bool) packetLog {
	for {
		packets := packetLog(game.Packets())
		if condition(packets) || time.Now().After(deadline) {
			return packets
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// selectSent returns the packets sent from start until before end.
func (l packetLog) selectSent(start, end time.Time) packetLog {
	return slices.DeleteFunc(slices.Clone(l), func(p natlab.PacketRecord) bool { return p.SentAt.Before(start) || !p.SentAt.Before(end) })
}

// listArrivals returns the sorted arrival times of the echoes whose RTT is below rttLimit.
func (l packetLog) listArrivals(rttLimit time.Duration) (arrivals []time.Time) {
	for _, p := range l {
		if p.RTT > 0 && p.RTT < rttLimit {
			arrivals = append(arrivals, p.SentAt.Add(p.RTT))
		}
	}
	slices.SortFunc(arrivals, time.Time.Compare)
	return arrivals
}

func (l packetLog) hasDirectEcho() bool { return len(l.listArrivals(directRTTLimit)) > 0 }

// findLongestGap returns the longest interval without an echo that ends after start. An interval that is
// still open counts until end.
func (l packetLog) findLongestGap(start, end time.Time) (longest time.Duration) {
	arrivals := append(l.listArrivals(noRTTLimit), end)
	for i := 1; i < len(arrivals); i++ {
		if arrivals[i].After(start) {
			longest = max(longest, arrivals[i].Sub(arrivals[i-1]))
		}
	}
	return longest
}

// computeDeliveredPercent returns the percentage of packets that were echoed within rttLimit.
func (l packetLog) computeDeliveredPercent(rttLimit time.Duration) float64 {
	return 100 * float64(len(l.listArrivals(rttLimit))) / float64(len(l))
}

// computeMedianRTT counts a lost packet, and one that took longer, as rttLimit.
func (l packetLog) computeMedianRTT(rttLimit time.Duration) time.Duration {
	rtts := make([]time.Duration, len(l))
	for i, p := range l {
		rtts[i] = rttLimit
		if p.RTT > 0 {
			rtts[i] = min(p.RTT, rttLimit)
		}
	}
	return measure.Median(rtts)
}
