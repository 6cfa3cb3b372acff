package membership

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// checksPerHangTimeout is how many consecutive checks must find that the game has not polled.
const checksPerHangTimeout = 4

// A hangDetector hands the session over when this member hosts and its game has stopped polling for events.
type hangDetector struct {
	member *Member
	// timeout is JoinConfig.HangTimeout.
	timeout time.Duration
	// nextCheck is zero while this member does not host.
	nextCheck time.Time
	// missCount and handoverCount count the checks and the handovers since the game last polled.
	missCount, handoverCount int
}

// RecordPoll notes that the game has polled for events.
func (m *Member) RecordPoll() { m.hang.missCount, m.hang.handoverCount = 0, 0 }

// checkIfDue counts a check, and starts a handover if the game has not polled for the timeout.
func (d *hangDetector) checkIfDue(now time.Time) {
	m := d.member
	if d.timeout == 0 || !m.isHost || m.isLeaving || m.state.Settings.OnHostLoss != wire.LossMigrate {
		d.nextCheck, d.missCount = time.Time{}, 0
		return
	}
	if !d.nextCheck.IsZero() && !m.checkDeadline(now, d.nextCheck) {
		return
	}
	// Counting checks, and not time, ignores a suspension of the whole process.
	d.missCount++
	d.nextCheck = now.Add(d.timeout / checksPerHangTimeout)
	m.ScheduleAt(d.nextCheck)
	m.observer.RequestPoll()
	if d.missCount > checksPerHangTimeout && m.state.HostState.Handover == 0 && !m.commands.hasQueued(wire.OpHandOver) {
		d.startHandover(now)
	}
}

// startHandover hands over to the first standby. Each repetition takes the next member, since that one may have hung too.
func (d *hangDetector) startHandover(now time.Time) {
	m := d.member
	successors := slices.Clone(m.state.HostState.Standbys)
	for i := range m.state.Members {
		if other := &m.state.Members[i]; other.ID != m.id && other.AwaySince == 0 && !slices.Contains(successors, other.ID) {
			successors = append(successors, other.ID)
		}
	}
	if len(successors) > 0 {
		m.commands.enqueueCommand(now, command{Opcode: wire.OpHandOver, Member: successors[d.handoverCount%len(successors)]})
		d.handoverCount++
	}
}
