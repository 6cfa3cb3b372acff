package relaypool

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A complete measurement is used for measurementTTL, and one that lacks a landmark for partialMeasurementTTL.
	measurementTTL, partialMeasurementTTL = 10 * time.Minute, 30 * time.Second
	// landmarkListTimeout bounds the wait for the list, and landmarkProbeTimeout the lookups and probes after it.
	landmarkListTimeout, landmarkProbeTimeout = 2 * time.Second, 600 * time.Millisecond
	// Each landmark gets minLandmarkProbes requests at sampleInterval, whose least RTT filters out jitter.
	minLandmarkProbes, sampleInterval = 3, 10 * time.Millisecond
)

// A LandmarkEnv is what a [LandmarkMeter] needs from its endpoint. The first two methods are as in [Env].
type LandmarkEnv interface {
	ServerVia() (netip.AddrPort, bool)
	NewTransport(host string, port, tlsPort uint16) Transport
	// DescribeServer returns the RTT of the link to the server, which must exist, and whether that server lists landmarks.
	DescribeServer() (rtt time.Duration, hasLandmarks bool)
	// RequestLandmarks asks the server for a list to pass to [LandmarkMeter.SetLandmarks].
	RequestLandmarks(now time.Time)
	// OnRTTsMeasured reports that [LandmarkMeter.MeasureRTTs] has a new result.
	OnRTTsMeasured(now time.Time)
}

// A LandmarkMeter measures the RTT to the server and to its landmarks on demand. It is driven as a [Pool] is.
type LandmarkMeter struct {
	// IsStreamFirst is as in [Pool]. Only the RTT to the server is then measured.
	IsStreamFirst bool

	env  LandmarkEnv
	rtts wire.RTTVector
	// expiresAt is zero until the first measurement has finished.
	expiresAt time.Time

	// deadline ends the present step of a measurement, and is zero between measurements.
	deadline time.Time
	// hasList is true from the list's arrival until the measurement ends.
	hasList   bool
	serverID  wire.LandmarkID
	landmarks []landmark
}

// A landmark is the state of one landmark during a measurement.
type landmark struct {
	id        wire.LandmarkID
	transport Transport
	requests  []probeRequest
	nextSend  time.Time
	// rtt is the least sample, or zero.
	rtt time.Duration
}

// NewLandmarkMeter returns a meter that has measured nothing.
func NewLandmarkMeter(env LandmarkEnv) *LandmarkMeter { return &LandmarkMeter{env: env} }

// MeasureRTTs returns the latest RTTs, and starts a measurement if they have expired. isReady is false
// only during the first measurement. Without a link to the server, rtts may be empty.
func (m *LandmarkMeter) MeasureRTTs(now time.Time) (rtts wire.RTTVector, isReady bool) {
	if _, hasLink := m.env.ServerVia(); !hasLink {
		return m.rtts, true
	}
	switch serverRTT, hasLandmarks := m.env.DescribeServer(); {
	case !hasLandmarks:
		m.updateRTTs(wire.RTTVector{}.Append(0, serverRTT))
		return m.rtts, true
	case m.deadline.IsZero() && !now.Before(m.expiresAt):
		m.deadline = now.Add(landmarkListTimeout)
		m.env.RequestLandmarks(now)
	}
	return m.rtts, !m.expiresAt.IsZero()
}

// Expire makes the next call of MeasureRTTs measure again, since the endpoint's network has changed.
func (m *LandmarkMeter) Expire(now time.Time) {
	if !m.expiresAt.IsZero() {
		m.expiresAt = now
	}
}

// SetLandmarks starts to probe the landmarks in list, if a measurement waits for them.
func (m *LandmarkMeter) SetLandmarks(now time.Time, list *wire.LandmarkList) {
	if m.deadline.IsZero() || m.hasList {
		return
	}
	m.hasList, m.serverID, m.deadline = true, list.Server, now.Add(landmarkProbeTimeout)
	if via, _ := m.env.ServerVia(); !via.IsValid() || m.IsStreamFirst {
		return // UDP does not reach the landmarks
	}
	for _, address := range list.Addresses[:min(len(list.Addresses), wire.MaxLandmarks-1)] {
		host, portText, _ := net.SplitHostPort(address)
		if port, err := wire.ParsePort(portText); err == nil {
			m.landmarks = append(m.landmarks, landmark{id: wire.NewLandmarkID(address), transport: m.env.NewTransport(host, port, 0)})
		}
	}
}

// Advance sends the probes that are due, and finishes the measurement when every landmark has responded or timed out.
func (m *LandmarkMeter) Advance(now time.Time) {
	if m.deadline.IsZero() {
		return
	}
	isPending := !m.hasList
	via, _ := m.env.ServerVia()
	for i := range m.landmarks {
		isPending = m.landmarks[i].sendProbeIfDue(now, via) || isPending
	}
	if !isPending || !now.Before(m.deadline) {
		m.finishMeasurement(now)
	}
}

// Deadline returns when to call Advance next, or the zero time.
func (m *LandmarkMeter) Deadline() time.Time {
	deadline := m.deadline
	for i := range m.landmarks {
		deadline = timer.Earliest(deadline, m.landmarks[i].nextSend)
	}
	return deadline
}

// sendProbeIfDue probes l in the address family of serverVia, and reports whether a response may yet come.
func (l *landmark) sendProbeIfDue(now time.Time, serverVia netip.AddrPort) (isPending bool) {
	to, hasAddress := findAddressLike(l.transport, serverVia)
	if !hasAddress || l.rtt != 0 && len(l.requests) >= minLandmarkProbes {
		l.nextSend = time.Time{}
		return l.transport.IsResolving()
	}
	if now.Before(l.nextSend) {
		return true
	}
	probe := turn.NewBindingProbe()
	if len(l.requests) >= minLandmarkProbes && len(l.requests)%2 == 1 {
		probe = turn.NewAllocateProbe()
	}
	l.requests = append(l.requests, probeRequest{probe, to, now})
	l.transport.SendWithPrefix(to, nil, probe.Request())
	l.nextSend = now.Add(probeRetryInterval)
	if len(l.requests) < minLandmarkProbes {
		l.nextSend = now.Add(sampleInterval)
	}
	return true
}

// HandleResponse records a sample and returns true if packet responds to a probe.
func (m *LandmarkMeter) HandleResponse(now time.Time, from netip.AddrPort, packet []byte) bool {
	for i := range m.landmarks {
		l := &m.landmarks[i]
		if sentAt, found := findRequestTime(l.requests, from, packet); found {
			sample := max(now.Sub(sentAt), 1)
			l.rtt = min(cmp.Or(l.rtt, sample), sample)
			return true
		}
	}
	return false
}

// finishMeasurement takes the samples as the result. Without a list or a link it keeps the previous result.
func (m *LandmarkMeter) finishMeasurement(now time.Time) {
	m.expiresAt = now.Add(partialMeasurementTTL)
	if _, hasLink := m.env.ServerVia(); hasLink && m.hasList {
		landmarkCount := len(m.landmarks)
		measured := slices.DeleteFunc(m.landmarks, func(l landmark) bool { return l.rtt == 0 })
		slices.SortFunc(measured, func(a, b landmark) int { return cmp.Compare(a.rtt, b.rtt) })
		serverRTT, _ := m.env.DescribeServer()
		rtts := wire.RTTVector{}.Append(m.serverID, serverRTT)
		for _, l := range measured {
			rtts = rtts.Append(l.id, l.rtt)
		}
		m.updateRTTs(rtts)
		if len(measured) == landmarkCount {
			m.expiresAt = now.Add(measurementTTL)
		}
	}
	m.deadline, m.hasList, m.landmarks = time.Time{}, false, nil
	m.env.OnRTTsMeasured(now)
}

// updateRTTs replaces the result with rtts, unless they differ by little more than jitter. Each change of a listing costs a transfer.
func (m *LandmarkMeter) updateRTTs(rtts wire.RTTVector) {
	hasChanged := rtts.Len() != m.rtts.Len()
	for id, rtt := range rtts.All() {
		previous, found := m.rtts.Find(id)
		hasChanged = hasChanged || !found || (rtt-previous).Abs() > 3*time.Millisecond+previous/8
	}
	if hasChanged {
		m.rtts = rtts
	}
}
