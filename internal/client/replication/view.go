package replication

import (
	"maps"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A view is the lobby as one member knows it.
type view struct {
	self     wire.MemberID
	state    *lobby.State
	revision wire.Revision
	// absent holds the players of the current round whose slots have expired. They
	// may return with their messages, so they count as members that are away.
	absent map[wire.MemberID]*wire.Member
	// teamChanges holds each member's last changes of team, oldest first.
	teamChanges map[wire.MemberID][]teamChange
}

// maxTeamChanges is how many changes of team are kept for each member.
const maxTeamChanges = 16

type teamChange struct {
	revision   wire.Revision
	formerTeam string
}

func (v *view) epoch() wire.Epoch { return v.state.HostState.Epoch }

func (v *view) hostID() wire.MemberID { return v.state.HostState.Host }

func (v *view) isHost() bool { return v.hostID() == v.self }

// findMember returns a member or an absent player, or nil.
func (v *view) findMember(id wire.MemberID) *wire.Member {
	if member := v.state.Member(id); member != nil {
		return member
	}
	return v.absent[id]
}

// allMembers yields every member, and then every absent player.
func (v *view) allMembers(yield func(*wire.Member) bool) {
	for i := range v.state.Members {
		if !yield(&v.state.Members[i]) {
			return
		}
	}
	for _, member := range v.absent {
		if !yield(member) {
			return
		}
	}
}

// applyRevision moves to state at revision, and returns the view before it.
func (v *view) applyRevision(state *lobby.State, revision wire.Revision) *view {
	previous := *v
	v.state, v.revision, v.absent = state, revision, nil
	maps.DeleteFunc(v.teamChanges, func(id wire.MemberID, _ []teamChange) bool { return state.Member(id) == nil })
	for i := range state.Members {
		member := &state.Members[i]
		if old := previous.findMember(member.ID); old != nil && old.Team != member.Team {
			changes := slices.Concat(v.teamChanges[member.ID], []teamChange{{revision, old.Team}})
			setEntry(&v.teamChanges, member.ID, changes[max(len(changes)-maxTeamChanges, 0):])
		}
	}
	for _, departure := range state.Departures {
		if !departure.HasDropped {
			continue
		}
		member := &wire.Member{ID: departure.ID, Incarnation: departure.Incarnation, AwaySince: revision.Time(), Profile: wire.Profile{Acknowledges: true}}
		if old := previous.findMember(departure.ID); old != nil {
			member.Profile, member.Team = old.Profile, old.Team
		}
		setEntry(&v.absent, member.ID, member)
	}
	return &previous
}

// isRecipient reports whether m is for member.
func (v *view) isRecipient(m *message, member *wire.Member) bool {
	to, teams := m.audience, v.state.Settings.Teams
	switch {
	case member.ID == m.origin, member.Incarnation == 0, to.firstSentRevision != 0 && member.Incarnation.Revision() > to.firstSentRevision:
		return false
	case to.Route == wire.RouteToMember:
		return to.Operand == uint64(member.ID)
	case to.Route == wire.RouteToTeam:
		return to.Operand < uint64(len(teams)) && teams[to.Operand].Name == v.findTeam(member, to.firstSentRevision)
	default:
		return to.Route == wire.RouteToAll
	}
}

// findTeam returns the team that member was on at revision, or its current team if revision is zero.
func (v *view) findTeam(member *wire.Member, revision wire.Revision) string {
	for index, change := range v.teamChanges[member.ID] {
		if revision == 0 || change.revision <= revision {
			continue
		}
		if index == 0 && len(v.teamChanges[member.ID]) == maxTeamChanges {
			return "" // it may have been on another before
		}
		return change.formerTeam
	}
	return member.Team
}

// isFromCurrentIncarnation reports whether the run of the game that sent message id is still a member, or an absent player.
func (v *view) isFromCurrentIncarnation(id messageID) bool {
	member := v.findMember(id.origin)
	return member != nil && id.sequence >= firstSequence(member.Incarnation)
}

// allAcknowledge reports whether every member drops a duplicate of a message that came directly from its origin.
func (v *view) allAcknowledge() bool {
	for i := range v.state.Members {
		if member := &v.state.Members[i]; member.Incarnation != 0 && !member.Profile.Acknowledges {
			return false
		}
	}
	return true
}

// setEntry stores value under key, and makes the map if it is nil.
func setEntry[K comparable, V any](entries *map[K]V, key K, value V) {
	if *entries == nil {
		*entries = map[K]V{}
	}
	(*entries)[key] = value
}
