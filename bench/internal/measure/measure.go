// Package measure has what the benchmarks share: start-up and exit, clocks, statistics, and the [Row]
// in which each reports.
package measure

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"
)

// Quantile returns the q-quantile of values, for q from 0 to 1.
func Quantile[T cmp.Ordered](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[min(int(q*float64(len(values))), len(values)-1)]
}

// Median returns the median of values.
func Median[T cmp.Ordered](values []T) T { return Quantile(values, 0.5) }

// MedianRatio returns the median of ours[i] / theirs[i]. Taking the ratio within each round cancels
// drift in the machine's speed.
func MedianRatio(ours, theirs []float64) float64 {
	ratios := make([]float64, len(ours))
	for round := range ratios {
		ratios[round] = ours[round] / theirs[round]
	}
	return Median(ratios)
}

// Milliseconds converts without rounding.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Microseconds converts without rounding.
func Microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// Ticks yields count times, hertz times a second. After a stall it catches up.
func Ticks(hertz, count int) func(yield func() bool) {
	return func(yield func() bool) {
		for n, start := 1, time.Now(); n <= count && yield(); n++ {
			time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(hertz))))
		}
	}
}

// Stamp writes the current time to the first 8 bytes of message, and returns message.
func Stamp(message []byte) []byte {
	binary.BigEndian.PutUint64(message, uint64(time.Now().UnixNano()))
	return message
}

// Age returns the time since a process on this machine called [Stamp] on message.
func Age(message []byte) time.Duration {
	return time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(message))))
}
