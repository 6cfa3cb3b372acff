package ratelimit

import (
	"testing"
	"time"
)

func TestBucketAllowsBurstThenRefillRate(t *testing.T) {
	var b Bucket
	rate := Rate{PerSecond: 10, Burst: 5}
	drain := func(clock time.Duration) (taken int) {
		for b.Take(clock, rate, 1) {
			taken++
		}
		return taken
	}
	if b.Take(0, rate, 6) {
		t.Error("it gave more than it holds")
	}
	if first, soon, late := drain(0), drain(250*time.Millisecond), drain(time.Hour); first != 5 || soon != 2 || late != 5 {
		t.Errorf("it gave %d, %d and %d, expected 5, 2 and 5", first, soon, late)
	}
	b.Refund(rate, 100)
	if drain(time.Hour) != 5 {
		t.Error("a refund did not just fill it")
	}
}
