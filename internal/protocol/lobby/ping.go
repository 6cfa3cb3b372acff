package lobby

import (
	"math"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// EstimatePing returns the likely RTT between the players that measured a and b, in whole
// milliseconds and at least one. It returns zero if they have no landmark in common.
//
// It takes the route by way of the landmark that gives the lowest sum. The direct route saves between none of
// the shorter leg, if that is all access link, and twice that leg. The estimate subtracts half of it.
func EstimatePing(a, b wire.RTTVector) time.Duration {
	var lowestSum, estimate time.Duration = math.MaxInt64, 0
	for id, rttA := range a.All() {
		if rttB, found := b.Find(id); found && rttA+rttB < lowestSum {
			lowestSum = rttA + rttB
			estimate = max((lowestSum - min(rttA, rttB)/2).Round(time.Millisecond), time.Millisecond)
		}
	}
	return estimate
}

// IsPingWithin reports whether limit is zero, or the result of [EstimatePing] is known and at most limit.
func IsPingWithin(ping, limit time.Duration) bool { return limit == 0 || ping != 0 && ping <= limit }

// SelectListedRTTs returns the RTTs for a host's listing: those that it reported, or if there are none, serverRTT to the landmark serverID.
func SelectListedRTTs(reported wire.RTTVector, serverID wire.LandmarkID, serverRTT time.Duration) wire.RTTVector {
	if reported.Len() == 0 {
		return wire.RTTVector(nil).Append(serverID, serverRTT)
	}
	return reported.Truncate(wire.MaxListedLandmarks)
}
