package lobby

import (
	"cmp"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// TeamIndex returns the index of the team with name in Settings.Teams, or -1.
func (s *State) TeamIndex(name string) int { return findTeamIndex(s.Settings.Teams, name) }

func findTeamIndex(teams []wire.Team, name string) int {
	return slices.IndexFunc(teams, func(t wire.Team) bool { return t.Name == name })
}

// A teamTable computes and balances the sizes of teams. It shares members with
// its state, and is valid until a member joins or leaves.
type teamTable struct {
	teams   []wire.Team
	members []wire.Member
}

func (s *State) teamTable() teamTable { return teamTable{s.Settings.Teams, s.Members} }

func (t teamTable) teamSize(team string) int {
	return countPlayers(t.members, func(m *wire.Member) bool { return m.Team == team })
}

func (t teamTable) freeTeamSlots(team string) int {
	return cmp.Or(t.teams[findTeamIndex(t.teams, team)].Size, MaxMembers) - t.teamSize(team)
}

// findSmallestTeam returns the smallest team with partySize free slots, or else with one. It returns "" if
// all are full.
func (t teamTable) findSmallestTeam(partySize int) (smallest string) {
	for _, team := range t.teams {
		if t.freeTeamSlots(team.Name) >= partySize && (smallest == "" || t.teamSize(team.Name) < t.teamSize(smallest)) {
			smallest = team.Name
		}
	}
	if smallest == "" && partySize > 1 {
		return t.findSmallestTeam(1)
	}
	return smallest
}

// setTeam moves m to team, or to none if team is empty, for sender. TeamsLocked and AutoBalance do not
// restrict the host or the owner.
func (s *State) setTeam(sender wire.MemberID, m *wire.Member, team string) wire.Status {
	isRestricted, teams := !s.IsHostOrOwner(sender), s.teamTable()
	switch {
	case m.ID != sender && isRestricted:
		return notHost
	case m.Team == team:
		return Allowed
	case m.Profile.Headless:
		return newStatus(wire.StatusNotAllowed, "a headless host takes no team")
	case team != "" && s.TeamIndex(team) < 0:
		return newStatus(wire.StatusInvalid, "there is no team %.40q", team)
	case isRestricted && s.Settings.TeamsLocked:
		return newStatus(wire.StatusNotAllowed, "the teams are locked")
	case isRestricted && s.Round.Phase != wire.InLobby && m.Team != "":
		return newStatus(wire.StatusNotAllowed, "teams cannot be changed during a round")
	case team != "" && teams.freeTeamSlots(team) == 0:
		return newStatus(wire.StatusNotAllowed, "team %q is full, with %d", team, teams.teamSize(team))
	}
	before := m.Team
	m.Team = ""
	if isRestricted && s.Settings.AutoBalance && (team == "" || teams.teamSize(team) > teams.teamSize(teams.findSmallestTeam(1))) {
		m.Team = before
		return newStatus(wire.StatusNotAllowed, "that would unbalance the teams")
	}
	m.Team = team
	return Allowed
}

// balanceTeams equalizes the teams among the members that satisfy isParticipant, and moves the newest
// first.
func (t teamTable) balanceTeams(isParticipant func(*wire.Member) bool) {
	countParticipants := func(team string) int {
		return countPlayers(t.members, func(m *wire.Member) bool { return m.Team == team && isParticipant(m) })
	}
	for i := len(t.members) - 1; i >= 0; i-- {
		m := &t.members[i]
		if !isParticipant(m) {
			continue
		}
		best, fewest := m.Team, countParticipants(m.Team)-1
		for _, team := range t.teams {
			if n := countParticipants(team.Name); t.freeTeamSlots(team.Name) > 0 && (best == "" || n < fewest) {
				best, fewest = team.Name, n
			}
		}
		m.Team = best
	}
}
