package replication

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// waitStandbyCount is how many members hold the snapshots of a session that waits for its host.
const waitStandbyCount = 2

// A standbySet chooses the members that hold the host's snapshots, and tells
// the others which of their messages those snapshots make safe.
type standbySet struct {
	r *Replicator
	// chosen is the result of the last call to chooseStandbys.
	chosen []*peer
	// committed is the last snapshot that members were told every standby holds.
	committed *snapshot
	// firstPublishedAt is when the first state of this epoch was published or recovered.
	firstPublishedAt time.Time
}

// chooseStandbys returns the standbys. In a session that migrates they are the server's
// choice, and one more member if none of those can take a snapshot.
func (s *standbySet) chooseStandbys(now time.Time) []*peer {
	r := s.r
	s.chosen = s.chosen[:0]
	if latest := r.host.publisher.latest; latest != nil && s.firstPublishedAt.IsZero() {
		s.firstPublishedAt = latest.publishedAt
	}
	isEligible := func(p *peer) bool { return p != nil && !p.isAway() && !p.follower.leaving }
	isUsable := func(p *peer) bool { return isEligible(p) && (s.isCurrent(p) || !s.isStalled(now, p)) }
	switch r.view.state.Settings.OnHostLoss {
	case wire.LossMigrate:
		for _, id := range r.view.state.HostState.Standbys {
			if p := r.peers.byID[id]; isEligible(p) {
				s.chosen = append(s.chosen, p)
			}
		}
	case wire.LossWait:
		for _, p := range r.peers.sorted {
			if len(s.chosen) < waitStandbyCount && isEligible(p) && p.sendsAcks() {
				s.chosen = append(s.chosen, p)
			}
		}
	case wire.LossEnd:
		return nil
	}
	if !slices.ContainsFunc(s.chosen, isUsable) {
		if index := slices.IndexFunc(r.peers.sorted, isUsable); index >= 0 {
			s.chosen = append(s.chosen, r.peers.sorted[index])
		}
	}
	return s.chosen
}

// isCurrent reports whether p holds the newest snapshot that it can be sent, or there is none.
func (s *standbySet) isCurrent(p *peer) bool {
	newest := s.r.host.publisher.selectSnapshot(p)
	return newest == nil || p.follower.holds == newest
}

// isStalled reports whether p, which lacks a snapshot, has stopped making progress.
func (s *standbySet) isStalled(now time.Time, p *peer) bool {
	isIdle := p.link != nil && p.follower.sending == nil && p.unacknowledged.isEmpty()
	return !isIdle && p.progress.isStalled(now)
}

// holdsVersion reports whether p holds a snapshot that is at least as new as version, or as new as it can be sent.
func (s *standbySet) holdsVersion(p *peer, version wire.SnapshotVersion) bool {
	holds := p.follower.holds
	return version == wire.SnapshotVersion{} || s.isCurrent(p) || holds != nil && holds.version.Compare(version) >= 0
}

func (s *standbySet) measureLag(now time.Time) (lag time.Duration) {
	latest := s.r.host.publisher.latest
	if latest == nil {
		return 0
	}
	for _, p := range s.chooseStandbys(now) {
		if holds := p.follower.holds; holds != nil && !holds.publishedAt.IsZero() {
			lag = max(lag, latest.publishedAt.Sub(holds.publishedAt))
		} else {
			lag = max(lag, now.Sub(s.firstPublishedAt))
		}
	}
	return lag
}

// sendCommitIndex tells members which of their messages to the host no later host will ask for.
func (s *standbySet) sendCommitIndex(now time.Time, heartbeatDue bool) {
	r := s.r
	safe, onHostLoss := r.host.publisher.latest, r.view.state.Settings.OnHostLoss
	if onHostLoss == wire.LossEnd || onHostLoss == wire.LossWait && safe == nil {
		if heartbeatDue {
			for id, ranges := range r.host.input.ranges {
				s.sendCommitIndexTo(now, id, wire.CommitIndex{Sequence: ranges.read.ContiguousEnd()})
			}
		}
		return
	}
	for _, p := range s.chosen {
		holds := p.follower.holds
		if holds == nil || safe == nil {
			return
		}
		if holds.version.Compare(safe.version) < 0 {
			safe = holds
		}
	}
	if safe == nil || safe == s.committed {
		return
	}
	s.committed = safe
	for id, read := range safe.ranges {
		s.sendCommitIndexTo(now, id, wire.CommitIndex{SnapshotTime: safe.version.Time, Sequence: read.ContiguousEnd()})
	}
}

func (s *standbySet) sendCommitIndexTo(now time.Time, id wire.MemberID, commitIndex wire.CommitIndex) {
	if id == s.r.view.self {
		s.r.outbox.discardCommitted(commitIndex)
	} else if p := s.r.peers.byID[id]; p != nil && p.follower.synchronized && commitIndex.Sequence > p.follower.committedThrough {
		p.follower.committedThrough = commitIndex.Sequence
		p.sendControl(now, wire.RouteHostControl, wire.HostControl{CommitIndex: &commitIndex})
	}
}
