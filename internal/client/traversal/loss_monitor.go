package traversal

import (
	"math"
	"time"
)

const (
	// lossHalfLife is how often the monitor halves its counts.
	lossHalfLife = 3 * time.Second
	// alertLossRate is the rate that the lower confidence bound of the loss must exceed.
	alertLossRate = 0.02
	// minAlertPacketCount takes about 5 packets a second. Below that, probes would far outnumber the game's packets.
	minAlertPacketCount = 25
)

// A lossMonitor estimates inbound loss from the gaps in the peer's packet numbers. It sends nothing.
type lossMonitor struct {
	// highestNumber is valid once halveAt is set.
	highestNumber      uint32
	expected, received float64
	halveAt            time.Time
}

// recordPacket records the first arrival of the packet with number, and reports whether the loss is now too high.
func (m *lossMonitor) recordPacket(now time.Time, number uint32) (isLossy bool) {
	if m.halveAt.IsZero() {
		m.highestNumber = number - 1
	}
	if !now.Before(m.halveAt) {
		m.expected, m.received, m.halveAt = m.expected/2, m.received/2, now.Add(lossHalfLife)
	}
	if advance := int32(number - m.highestNumber); advance > 0 {
		m.expected += float64(advance)
		m.highestNumber = number
	}
	m.received++
	lost := m.expected - m.received
	return m.expected >= minAlertPacketCount && lost > 0 && lost-2*math.Sqrt(lost) > alertLossRate*m.expected
}
