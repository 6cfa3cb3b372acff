package endpoint

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// landmarkEnv implements [relaypool.LandmarkEnv].
type landmarkEnv struct{ relayEnv }

func (e landmarkEnv) DescribeServer() (rtt time.Duration, hasLandmarks bool) {
	client := e.client.signaling.PrimaryClient()
	return client.RTT(), client.HasLandmarks()
}

func (e landmarkEnv) RequestLandmarks(now time.Time) {
	e.client.signaling.Request(now, wire.ClientMessage{LandmarkRequest: true})
}

func (e landmarkEnv) OnRTTsMeasured(now time.Time) {
	e.client.updateListenerRTTs(now)
	if e.client.sessions != nil {
		e.client.sessions.HandleRTTs(now)
	}
}

// updateListenerRTTs adds the RTTs to landmarks to the registration of each listed
// listener. A server without landmarks measures the only RTT itself.
func (r *rendezvousClient) updateListenerRTTs(now time.Time) {
	if r.signaling.PrimaryClient().HasLandmarks() && r.signaling.HasListedListener() {
		rtts, _ := r.landmarks.MeasureRTTs(now)
		r.signaling.SetListenerRTTs(now, rtts.Truncate(wire.MaxListedLandmarks))
	}
}

// MeasureRTTs is [relaypool.LandmarkMeter.MeasureRTTs].
func (p SessionPort) MeasureRTTs(now time.Time) (rtts wire.RTTVector, isReady bool) {
	return p.client.landmarks.MeasureRTTs(now)
}
