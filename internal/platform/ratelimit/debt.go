package ratelimit

import "time"

// Charge spends tokens at time clock even if the bucket holds fewer, which
// leaves it in debt. It is for costs that are known only after the action.
func (b *Bucket) Charge(clock time.Duration, rate Rate, tokens int) {
	b.fullAt = max(b.fullAt, clock) + rate.refillTime(tokens)
}

// DebtRepaidAt returns the clock value from which the bucket, refilled at rate,
// is out of debt. The result may be in the past, or negative.
func (b *Bucket) DebtRepaidAt(rate Rate) time.Duration { return b.fullAt - rate.refillTime(rate.Burst) }
