package link

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// defaultRTT is used until the path is measured, if the caller has no estimate.
	defaultRTT = 100 * time.Millisecond
	// timerGranularity is the precision expected of the caller's timer.
	timerGranularity = time.Millisecond

	// The probe timeout (PTO) expires probesBeforeBackoff times before it starts to double, up to
	// maxProbeInterval. On a lossy path, a missing acknowledgement seldom means congestion.
	probesBeforeBackoff = 5
	maxProbeInterval    = 2 * time.Second

	// maxTrackedPackets bounds the sent packet history. Beyond it, the oldest packet is declared
	// lost.
	maxTrackedPackets = 8192
	// lossAveragingPackets is about the number of packets over which the loss rate is averaged.
	lossAveragingPackets = 64

	// A reliable message of up to maxDuplicateSize bytes is duplicated in the next packet that is
	// sent anyway, which repairs most losses without a round trip. That doubles its bytes, so it is
	// done only for duplicationPacketsAtStart packets on a new path and duplicationPacketsAfterLoss
	// packets after a loss.
	maxDuplicateSize            = 256
	maxDuplicatesPerPacket      = 16
	duplicationPacketsAtStart   = 128
	duplicationPacketsAfterLoss = 1024
	// maxCopies is how many transmissions of one fragment may be in flight. Later probes carry only
	// a ping.
	maxCopies = 8
)

// An rttEstimate follows RFC 9002, section 5, but starts with a smaller variation.
type rttEstimate struct {
	smoothed, variation time.Duration
}

func initialRTTEstimate(rtt time.Duration) rttEstimate { return rttEstimate{rtt, rtt / 8} }

func (r *rttEstimate) addSample(sample time.Duration) {
	r.variation += ((r.smoothed - sample).Abs() - r.variation) / 4
	r.smoothed += (sample - r.smoothed) / 8
}

// probeTimeout returns how long an acknowledgement can take if the peer delays it by up to ackDelay.
func (r *rttEstimate) probeTimeout(ackDelay time.Duration) time.Duration {
	return r.smoothed + max(4*r.variation, timerGranularity) + ackDelay + ackTimerAllowance
}

// A lossRecovery holds the state of loss detection, RTT estimation and congestion control (RFC
// 9002).
type lossRecovery struct {
	history    *sentPacketHistory
	rtt        rttEstimate
	congestion congestionController

	unackedSince instant
	lostCount    uint32
	lossRate     float32

	// largestTrackedSize is the largest unsegmentedSize since an [AckFrequencyLimiter] last cleared it.
	largestTrackedSize     uint16
	duplicationPacketsLeft uint16
	ptoCount               uint8 // since the last acknowledgement
	probeDue               bool
	hasRTTSample           bool
}

// resetForNewPath resets the path's state, with rtt as the estimate if it is positive. No packet
// may be in flight.
func (r *lossRecovery) resetForNewPath(rtt time.Duration) {
	if rtt <= 0 {
		rtt = defaultRTT
	}
	r.rtt, r.hasRTTSample = initialRTTEstimate(min(rtt, time.Second)), false
	r.congestion = congestionController{window: initialCongestionWindow}
	r.lossRate, r.ptoCount, r.duplicationPacketsLeft = 0, 0, duplicationPacketsAtStart
}

// trackSentPacket adds p to the sent packet history.
func (l *Link) trackSentPacket(p *packetBuilder) {
	r := &l.recovery
	f := r.acquireHistory()
	f.packets.pushBack(p.sentPacket)
	if p.ackPolicy == ackSoon {
		f.promptAckBelow = p.number + 1
	}
	f.lastSent, r.unackedSince = l.now, earliestInstant(r.unackedSince, l.now)
	r.duplicationPacketsLeft = max(r.duplicationPacketsLeft, 1) - 1
	r.largestTrackedSize = max(r.largestTrackedSize, uint16(p.unsegmentedSize()))
	// If every packet is too large, none is ever declared lost. The ptoCount limits the size probes
	// that an outage causes.
	if l.now-r.unackedSince >= r.rtt.probeTimeout(maxAckDelay) && r.ptoCount < probesBeforeBackoff {
		l.suspectPacketSize(int(p.datagramSize))
	}
	if f.packets.itemCount() > maxTrackedPackets {
		l.declareLost(f.packets.itemAt(f.packets.start))
		r.pruneHistory()
	}
}

// receiveAck resolves the packets that ack covers, samples the RTT and detects losses. highest is
// the full number of its largest packet.
func (l *Link) receiveAck(ack *wire.AckFrame, highest uint64) {
	r := &l.recovery
	r.unackedSince, r.ptoCount = 0, 0
	f, closed, anyFull := r.history, false, false
	if f == nil {
		return
	}
	for i := f.packets.start; i != f.packets.end && f.packets.itemAt(i).number <= highest; i++ {
		p := f.packets.itemAt(i)
		if p.resolved || !ack.Acknowledges(highest-p.number) {
			continue
		}
		closed, anyFull = closed || p.hasClose, anyFull || p.isFull()
		if p.number < f.ackedBelow {
			f.reorderingWindow = min(max(f.reorderingWindow, (l.now-p.sentAt-r.rtt.smoothed)*3/2), r.rtt.smoothed)
		}
		r.lossRate -= r.lossRate / lossAveragingPackets
		r.congestion.onPacketAcked(p)
		if l.mtu != nil {
			l.mtu.search.onPacketAcked(int(p.datagramSize))
		}
		l.resolvePacket(p, true)
		if p.number != highest {
			continue
		}
		sample := max(l.now-p.sentAt-ack.Delay, 0)
		r.updateRTT(sample)
		if anyFull {
			r.congestion.onRTTSample(l.now, p, sample, r.lossRate)
		}
	}
	f.ackedBelow = max(f.ackedBelow, highest+1)
	r.pruneHistory()
	if closed {
		l.finishClose()
	}
	l.detectLoss()
}

// updateRTT adds sample to the estimate. The first sample on a path replaces the estimate.
func (r *lossRecovery) updateRTT(sample time.Duration) {
	r.congestion.latestRTTMicros = uint32(min(sample, time.Hour).Microseconds())
	if r.hasRTTSample {
		r.rtt.addSample(sample)
	} else {
		r.rtt, r.hasRTTSample = initialRTTEstimate(sample), true
	}
}

// measuredJitter returns the RTT variation, or 0 if that is still the initial estimate.
func (r *lossRecovery) measuredJitter() time.Duration {
	if !r.hasRTTSample {
		return 0
	}
	return r.rtt.variation
}

// lossDeadline returns when the oldest packet is declared lost: one RTT plus a reordering window
// after it was sent, as in RFC 8985. It returns 0 unless a later packet has been acknowledged.
func (r *lossRecovery) lossDeadline() instant {
	if r.history == nil {
		return 0
	}
	p := r.history.packets.itemAt(r.history.packets.start)
	if p.number >= r.history.ackedBelow {
		return 0
	}
	return p.sentAt + r.rtt.smoothed + max(r.rtt.smoothed/8, 4*r.rtt.variation, r.history.reorderingWindow, timerGranularity)
}

func (l *Link) detectLoss() {
	r := &l.recovery
	for at := r.lossDeadline(); at != 0 && at <= l.now; at = r.lossDeadline() {
		l.declareLost(r.history.packets.itemAt(r.history.packets.start))
		r.pruneHistory()
	}
}

// ptoDeadline returns when the probe timeout expires (RFC 9002, section 6.2), or 0 if no packet is
// in flight.
func (r *lossRecovery) ptoDeadline() instant {
	if r.history == nil {
		return 0
	}
	ackDelay := maxAckDelay
	if r.history.promptAckBelow > r.history.ackedBelow {
		ackDelay = maxReliableAckDelay
	}
	interval := r.rtt.probeTimeout(ackDelay)
	doublings := min(max(int(r.ptoCount)-probesBeforeBackoff+1, 0), 8)
	return r.history.lastSent + max(interval, min(interval<<doublings, maxProbeInterval))
}

// runTimers declares overdue packets lost, and makes a probe due if the probe timeout has expired.
func (l *Link) runTimers() {
	r := &l.recovery
	l.detectLoss()
	if at := r.ptoDeadline(); at != 0 && at <= l.now && !r.probeDue {
		r.ptoCount, r.probeDue = min(r.ptoCount, 254)+1, true
		if l.closing != nil {
			l.closing.sent = false
		}
	}
}

// declareLost counts p as lost and queues its contents for retransmission.
func (l *Link) declareLost(p *sentPacket) {
	r := &l.recovery
	r.lostCount++
	r.lossRate += (1 - r.lossRate) / lossAveragingPackets
	r.duplicationPacketsLeft = duplicationPacketsAfterLoss
	r.congestion.onPacketLost()
	l.suspectPacketSize(int(p.datagramSize))
	l.resolvePacket(p, false)
}
