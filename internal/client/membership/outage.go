package membership

import (
	"cmp"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

const (
	// DefaultReconnectTimeout is the default of JoinConfig.ReconnectTimeout, unless the session's SlotHold is longer.
	DefaultReconnectTimeout = 2 * time.Minute
	// A peer counts as unresponsive after the session's HostTimeout, clamped to this range.
	// The upper bound exceeds the longest gap between a host's heartbeats.
	minPeerTimeout, maxPeerTimeout = 2 * time.Second, 5 * time.Second
	// outageReportDelay keeps a change of link or of node from being reported as an outage.
	outageReportDelay = time.Second
)

// An outageDetector decides when a member reaches neither the server nor its game.
type outageDetector struct {
	member *Member
	// timeout is JoinConfig.ReconnectTimeout.
	timeout time.Duration
	// detectedAt is zero while the member is connected.
	detectedAt time.Time
	// isReported is true from the observer's being told of an outage until its end.
	isReported bool
}

// checkConnectivity reports the start and end of an outage, and ends the member after the reconnect timeout.
func (o *outageDetector) checkConnectivity(now time.Time) {
	m := o.member
	if m.binding.isBound && m.client.isServerResponsive {
		o.endOutage()
		return
	}
	peers := o.measurePeerContact(now)
	if peers.isGameReachable {
		o.endOutage()
		return
	}
	o.detectedAt = timer.Earliest(o.detectedAt, now)
	reportAt := o.detectedAt.Add(outageReportDelay)
	if !m.checkDeadline(now, reportAt) {
		return
	}
	if !o.isReported {
		o.isReported = true
		m.observer.OnConnectivityChange(false)
	}
	// A lone host has no game to be dropped from, and restores its session whenever the server returns.
	if peers.isAlone {
		return
	}
	timeout := cmp.Or(o.timeout, max(DefaultReconnectTimeout, m.state.Settings.SlotHold.Duration()))
	if m.checkDeadline(now, timer.Latest(reportAt, peers.expiresAt).Add(timeout)) {
		m.End(now, fmt.Errorf("%w (%v); check the network and join again", ErrReconnectTimeout, timeout))
	}
}

// endOutage clears the outage, and reports its end if its start was reported.
func (o *outageDetector) endOutage() {
	if o.isReported {
		o.member.observer.OnConnectivityChange(true)
	}
	o.detectedAt, o.isReported = time.Time{}, false
}

// peerContact summarizes the links that carry a member's game.
type peerContact struct {
	// isGameReachable is true if the host is responsive or, for the host, at least half of its members.
	isGameReachable bool
	// isAlone is true for a host whose other members, if any, are all away.
	isAlone bool
	// expiresAt is when the last of those links counts as unresponsive.
	expiresAt time.Time
}

// measurePeerContact returns the state of the links to peers at now. The member is woken
// when that may change: when a required link times out, or receives a packet after its timeout.
func (o *outageDetector) measurePeerContact(now time.Time) peerContact {
	var contact peerContact
	m := o.member
	hostID := m.state.HostState.Host
	timeout := min(max(m.state.Settings.HostTimeout.Duration(), minPeerTimeout), maxPeerTimeout)
	requiredCount, responsiveCount := 0, 0
	for id, l := range m.links.byID {
		expiresAt := l.lastReceived().Add(timeout)
		isRequired := id == hostID || m.id == hostID && m.state.Member(id).AwaySince == 0
		if isRequired || m.state.Settings.Mesh {
			contact.expiresAt = timer.Latest(contact.expiresAt, expiresAt)
		}
		if !isRequired {
			continue
		}
		requiredCount++
		l.isTimedOut = m.checkDeadline(now, expiresAt)
		if !l.isTimedOut {
			responsiveCount++
		}
	}
	contact.isGameReachable = responsiveCount > 0 && 2*responsiveCount >= requiredCount
	contact.isAlone = m.id == hostID && requiredCount == 0
	return contact
}
