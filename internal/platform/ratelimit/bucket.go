package ratelimit

import "time"

// A Rate is the refill rate and capacity of a [Bucket], in tokens.
type Rate struct{ PerSecond, Burst int }

func (r Rate) refillTime(tokens int) time.Duration {
	return time.Duration(tokens) * time.Second / time.Duration(r.PerSecond)
}

// A Bucket is a token bucket in 8 bytes. The caller supplies the rate, and a monotonic clock that
// starts at zero. The zero value is full.
type Bucket struct{ fullAt time.Duration }

// Take removes tokens at time clock from a bucket that refills at rate, and returns true. If the
// bucket holds fewer, it removes none and returns false.
func (b *Bucket) Take(clock time.Duration, rate Rate, tokens int) bool {
	return b.takeRefillTime(clock, rate.refillTime(tokens), rate.refillTime(rate.Burst))
}

// takeRefillTime is Take with the tokens and the burst expressed as their refill times, cost and capacity.
func (b *Bucket) takeRefillTime(clock, cost, capacity time.Duration) bool {
	fullAt := max(b.fullAt, clock) + cost
	if fullAt-clock > capacity {
		return false
	}
	b.fullAt = fullAt
	return true
}

// Refund returns tokens that Take removed, with the same rate.
func (b *Bucket) Refund(rate Rate, tokens int) { b.fullAt -= rate.refillTime(tokens) }
