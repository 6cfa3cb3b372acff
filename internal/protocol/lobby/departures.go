package lobby

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// recordDeparture lets m return, if it is in the roster of the round in progress, and reports whether it is.
func (s *State) recordDeparture(m *wire.Member, hasDropped bool) bool {
	if s.Round.Phase == wire.InLobby || !s.InRoster(m.ID) {
		return false
	}
	s.Departures = append(s.Departures, wire.Departure{ID: m.ID, Incarnation: m.Incarnation, TeamIndex: s.TeamIndex(m.Team), Ready: m.Ready, Loaded: m.Loaded, HasDropped: hasDropped})
	return true
}

// removeDeparture deletes the departure of member id, if there is one.
func (s *State) removeDeparture(id wire.MemberID) {
	s.Departures = slices.DeleteFunc(s.Departures, func(d wire.Departure) bool { return d.ID == id })
}

// expireDepartures deletes the departures of a round that has ended.
func (s *State) expireDepartures() {
	s.Departures = slices.DeleteFunc(s.Departures, func(d wire.Departure) bool {
		isExpired := s.Round.Phase == wire.InLobby || !s.InRoster(d.ID)
		if isExpired {
			delete(s.Commands, d.ID)
		}
		return isExpired
	})
}

// findDeparture returns the departure of the roster member with key or subject.
func (s *State) findDeparture(key wire.Key, subject string) (wire.Departure, bool) {
	if s.Round.Phase == wire.InLobby || len(s.Departures) == 0 {
		return wire.Departure{}, false
	}
	for _, player := range s.Round.Roster {
		if !isSamePlayer(player.Key, player.Subject, key, subject) {
			continue
		}
		if index := slices.IndexFunc(s.Departures, func(d wire.Departure) bool { return d.ID == player.ID }); index >= 0 {
			return s.Departures[index], true
		}
	}
	return wire.Departure{}, false
}

// reinstateMember makes departure a member again, with key and its subject in the roster. It gets no team if its own has filled up.
func (s *State) reinstateMember(departure wire.Departure, key wire.Key) *wire.Member {
	m := wire.Member{ID: departure.ID, Key: key, Incarnation: departure.Incarnation, Ready: departure.Ready, Loaded: departure.Loaded}
	if departure.TeamIndex >= 0 && s.teamTable().freeTeamSlots(s.Settings.Teams[departure.TeamIndex].Name) > 0 {
		m.Team = s.Settings.Teams[departure.TeamIndex].Name
	}
	if i := slices.IndexFunc(s.Round.Roster, func(p wire.Player) bool { return p.ID == m.ID }); i >= 0 {
		m.Subject = s.Round.Roster[i].Subject
	}
	s.removeDeparture(m.ID)
	index, _ := s.findMemberIndex(m.ID)
	s.Members = slices.Insert(s.Members, index, m)
	return &s.Members[index]
}

// Readmit returns a departed roster member to the round under its own ID and incarnation, with profile.
// It returns nil if key and subject have no departure in incarnation, are banned, or find the session full.
func (s *State) Readmit(key wire.Key, subject string, incarnation wire.Incarnation, profile wire.Profile) *wire.Member {
	departure, found := s.findDeparture(key, subject)
	if !found || departure.Incarnation != incarnation || s.isBanned(key, subject) || s.MemberBySubject(subject) != nil ||
		s.PlayerCount() >= s.Settings.MaxPlayers || CheckProfile(profile) != Allowed {
		return nil
	}
	m := s.reinstateMember(departure, key)
	profile.Headless = false
	m.Profile, m.Subject = profile, subject
	return m
}
