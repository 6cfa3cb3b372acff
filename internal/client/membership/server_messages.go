package membership

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// handleRelink handles a new link to the server, on which m's handle is not bound.
func (m *Member) handleRelink(now time.Time) {
	m.binding.resetForNewLink(now)
	for _, l := range m.links.byID {
		if l.conn != nil && !l.conn.IsOpen() {
			l.detachAndClose(now) // its PeerInfo was lost with the old link
		}
	}
	m.ScheduleAt(now)
}

// handleExit handles the server's report that m's handle is not bound, and ends m unless it can retry.
func (m *Member) handleExit(now time.Time, status wire.Status) {
	if m.binding.retryAfterRejection(now, status.Code) {
		return
	}
	if m.replicator != nil {
		m.replicator.BeforeUpdate(now, nil)
	}
	if !m.leaveDeadline.IsZero() && status.Code == wire.StatusExpired {
		status = wire.Status{Code: wire.StatusLeft} // OnMessagesUndelivered has reported any loss
	}
	m.End(now, m.client.StatusError(status))
}

// handleUpdate applies the session's next revision.
func (m *Member) handleUpdate(now time.Time, update *wire.SessionUpdate) {
	previous, isFullState := m.state, update.OwnID != 0
	m.binding.isJoinPending = false
	next := &lobby.State{}
	if isFullState {
		m.id = update.OwnID
	} else if previous != nil {
		next = previous.Clone()
	}
	if err := next.ApplyRecords(update.Records); err != nil || next.Member(m.id) == nil {
		m.End(now, fmt.Errorf("%w: revision %d is no valid lobby state for this member", ErrMalformed, update.Revision))
		return
	}
	m.binding.saveRecords(update, isFullState)
	if previous != nil {
		m.replicator.BeforeUpdate(now, next)
	}
	if update.IsReadmitted {
		m.links.closeAll(now) // the peers closed theirs when this member's slot expired
	}
	m.state, m.revision = next, update.Revision
	if previous == nil {
		m.clock = newSessionClock(now, update.Revision)
	}
	m.clock.minSampleInterval = time.Duration(update.ClockCheckSeconds) * time.Second
	m.applyStateChange(now, previous, update)
	if isFullState {
		wasBound := m.binding.isBound
		m.binding.markBound(now)
		m.health.isRequested = true
		if !wasBound {
			m.commands.resendPending(now)
		}
	}
}

// applyStateChange tells the observer, the replicator and the links of the step
// from previous, which is nil for the first update, to the current state.
func (m *Member) applyStateChange(now time.Time, previous *lobby.State, update *wire.SessionUpdate) {
	state, isFirst := m.state, previous == nil
	if isFirst {
		previous = &lobby.State{Settings: state.Settings, Round: wire.Round{ResultRound: state.Round.ResultRound}}
		previous.HostState.MovedAt = state.HostState.MovedAt
		m.replicator = replication.New(m.id, replicationAdapter{m.observer, m})
		m.replicator.SetIntroductionHandler(m.links.queueIntroduction)
		m.observer.OnJoined(now)
	}
	// The new host's game must load the snapshot before it learns who joined and left in the same update.
	if !isFirst && state.HostState.Epoch != previous.HostState.Epoch {
		m.startEpoch(now)
	}
	m.observer.OnMembersChange(previous, update)
	if isFirst {
		m.startEpoch(now)
	}
	m.replicator.Update(now, state, m.revision, update.Removed)
	m.links.reconcileWithLobby(now)
	m.binding.transferEarlyConn(now, m.links.byID[state.HostState.Host])
	m.health.isRequested = m.health.isRequested || m.ownRecord().AwaySince != 0
	m.observer.OnLobbyChange(now, previous)
}

func (m *Member) startEpoch(now time.Time) {
	m.isHost = m.state.HostState.Host == m.id
	m.health.epochStart = now
	m.observer.OnEpochStart()
}
