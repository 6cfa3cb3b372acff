package traversal

import "time"

const (
	// maxAssumedRelayDelay bounds an estimate that is based on the server, because a separate relay
	// may be nearer. With the leave margin, it makes any path slower than 250 ms worth one trial.
	maxAssumedRelayDelay = 184 * time.Millisecond
	// relayMeasurementTTL is how long a measured delay replaces the estimate.
	relayMeasurementTTL = 5 * time.Minute
)

// A relayDelayEstimate predicts the delay through the best relay, without sending anything.
type relayDelayEstimate struct {
	// peerServerRTT is 0 until the peer has reported it.
	peerServerRTT time.Duration
	// measured is the lowest delay measured on a relay path. It is valid before measuredUntil.
	measured      time.Duration
	measuredUntil time.Time
	// referenceRTT is the selected path's RTT at that measurement.
	referenceRTT time.Duration
}

// relayDelay returns the measured delay, or else the sum of serverRTT and the peer's RTT to the server.
// While the latter is unknown the sum is too low, which causes one measurement of the selected path.
// That is free only if selectedKind is Direct.
func (e *relayDelayEstimate) relayDelay(now time.Time, selectedKind Kind, serverRTT time.Duration) time.Duration {
	switch {
	case now.Before(e.measuredUntil):
		return e.measured
	case e.peerServerRTT == 0 && selectedKind != Direct:
		return maxAssumedRelayDelay
	default:
		return min(serverRTT+e.peerServerRTT, maxAssumedRelayDelay)
	}
}

// recordMeasurement records the measured delay of a relay path, and selectedRTT, the RTT of the selected path at the same time.
func (e *relayDelayEstimate) recordMeasurement(now time.Time, delay, selectedRTT time.Duration) {
	if !now.Before(e.measuredUntil) || delay < e.measured {
		e.measured, e.measuredUntil, e.referenceRTT = delay, now.Add(relayMeasurementTTL), selectedRTT
	}
}

// recordSelectedRTT discards the measurement if the selected path's RTT has halved since. The relay
// probably shared the delay that has ended, and the measurement would hide a later fault of that path alone.
func (e *relayDelayEstimate) recordSelectedRTT(rtt time.Duration) {
	if rtt < e.referenceRTT/2 {
		e.measuredUntil = time.Time{}
	}
}
