package membership

import (
	"math"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// minMemberTimeout is the least that a host waits before it reports a member as unresponsive.
	minMemberTimeout = 2 * time.Second
	// rttCheckInterval is how often RTTs are compared with those last reported.
	rttCheckInterval = 5 * time.Second
)

// A healthReporter tells the server which peers are unresponsive, and how suitable this member is as a host.
type healthReporter struct {
	member *Member
	// isRequested makes a report due even if nothing has changed. If the server
	// has this member marked as away, any report corrects that.
	isRequested bool
	lastReport  wire.HealthReport
	// epochStart is when this member learnt of the current host, whose timeout runs from then at the earliest.
	epochStart, nextRTTCheck time.Time
}

// reportIfDue sends a report if one is requested, or if the epoch, the unresponsive peers, an RTT or the reachability has changed.
func (h *healthReporter) reportIfDue(now time.Time) {
	m, transport := h.member, h.member.client.transport
	report := wire.HealthReport{Handle: m.handle, Epoch: m.state.HostState.Epoch, Unresponsive: h.findUnresponsivePeers(now), Reachability: transport.Reach()}
	if m.client.config.IsServerOnHost && len(report.Unresponsive) > 0 {
		m.End(now, errHostLost)
		return
	}
	hasChanged := h.isRequested || report.Epoch != h.lastReport.Epoch || !slices.Equal(report.Unresponsive, h.lastReport.Unresponsive)
	if m.isHost && m.state.Settings.Public && m.binding.isBound {
		report.LandmarkRTTs, _ = transport.MeasureRTTs(now)
		hasChanged = hasChanged || !slices.Equal(report.LandmarkRTTs, h.lastReport.LandmarkRTTs)
	}
	isRTTCheckDue := len(m.links.byID) > 0 && m.checkDeadline(now, h.nextRTTCheck)
	if !m.binding.isBound || !hasChanged && !isRTTCheckDue {
		return
	}
	h.nextRTTCheck = now.Add(rttCheckInterval)
	m.ScheduleAt(h.nextRTTCheck)
	report.RTTMillis = map[wire.MemberID]uint16{}
	for id, l := range m.links.byID {
		if l.isOpen() && l.isDialer() { // one report of each link is enough
			rtt, previous := uint16(min(l.conn.RTT().Milliseconds()+1, math.MaxUint16)), h.lastReport.RTTMillis[id]
			report.RTTMillis[id] = rtt
			hasChanged = hasChanged || max(rtt, previous)-min(rtt, previous) > 10+previous/4
		}
	}
	report.HeldSnapshot, report.MinUsableSnapshot = m.replicator.SnapshotTimes()
	if hasChanged || report.Reachability != h.lastReport.Reachability {
		h.isRequested, h.lastReport = false, report
		transport.Request(now, wire.ClientMessage{HealthReport: &report})
	}
}

// findUnresponsivePeers lists the host, or on the host each member, from which nothing has arrived within the timeout.
func (h *healthReporter) findUnresponsivePeers(now time.Time) (unresponsive []wire.MemberID) {
	m := h.member
	timeout := m.state.Settings.HostTimeout.Duration()
	if m.isHost {
		timeout = max(timeout, minMemberTimeout)
	}
	for id, l := range m.links.byID {
		if !m.isHost && id != m.state.HostState.Host {
			continue
		}
		since := l.lastReceived()
		if since.IsZero() {
			since = l.createdAt.Add(replication.LinkTimeout)
		}
		l.isUnresponsive = m.checkDeadline(now, timer.Latest(since, h.epochStart).Add(timeout))
		if l.isUnresponsive {
			unresponsive = append(unresponsive, id)
		}
	}
	slices.Sort(unresponsive)
	return unresponsive
}
