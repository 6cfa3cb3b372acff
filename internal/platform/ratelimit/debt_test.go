package ratelimit

import (
	"testing"
	"time"
)

func TestChargeBeyondBurstIsRepaidAtRefillRate(t *testing.T) {
	const clock = time.Minute
	rate := Rate{PerSecond: 10, Burst: 5}
	var bucket Bucket
	bucket.Charge(clock, rate, 5)
	if actual := bucket.DebtRepaidAt(rate); actual != clock {
		t.Errorf("after the burst, DebtRepaidAt = %v; expected %v", actual, clock)
	}
	bucket.Charge(clock, rate, 20)
	if actual, expected := bucket.DebtRepaidAt(rate), clock+2*time.Second; actual != expected {
		t.Errorf("20 tokens beyond the burst, DebtRepaidAt = %v; expected %v", actual, expected)
	}
	if bucket.Take(clock+2*time.Second, rate, 1) {
		t.Error("Take succeeded on an empty bucket")
	}
}
