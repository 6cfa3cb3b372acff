package lobby

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// handoverTimeout is how long, in milliseconds, a host has to deliver its snapshot to its successor.
const handoverTimeout = 5000

// Advance applies the timeouts and start rules that are due at now, and returns when to call it next, or
// zero. Before a round starts, findBetterHost returns the member that should replace the host, or zero.
func (s *State) Advance(now wire.SessionTime, findBetterHost func() wire.MemberID) wire.SessionTime {
	next, hostState := s.expireHeldSlots(now), &s.HostState
	if successor := s.Member(hostState.Handover); successor == nil || successor.AwaySince != 0 || now >= hostState.HandoverDeadline {
		hostState.Handover, hostState.HandoverDeadline = 0, 0
	}
	if hostState.PendingStart == wire.TriggerNone && s.Round.Phase == wire.InLobby && s.isStartRuleMet() {
		hostState.PendingStart, s.isHostChoicePending = wire.TriggerRule, true
	}
	if s.isHostChoicePending && hostState.Handover == 0 && s.Settings.OnHostLoss == wire.LossMigrate {
		s.startHandover(now, findBetterHost())
	}
	s.isHostChoicePending = false
	if hostState.PendingStart != wire.TriggerNone && hostState.Handover == 0 {
		s.startRound(now)
	}
	return earliestTime(earliestTime(next, hostState.HandoverDeadline), s.finishLoading(now))
}

func (s *State) startHandover(now wire.SessionTime, to wire.MemberID) {
	if to != 0 {
		s.HostState.Handover, s.HostState.HandoverDeadline = to, now+handoverTimeout
	}
}

func isPresentPlayer(m *wire.Member) bool { return m.AwaySince == 0 && !m.Profile.Headless }
func isReady(m *wire.Member) bool         { return isPresentPlayer(m) && m.Ready }

func (s *State) isStartRuleMet() bool {
	settings := &s.Settings
	for _, team := range settings.Teams {
		if countPlayers(s.Members, func(m *wire.Member) bool { return isReady(m) && m.Team == team.Name }) < settings.StartReadyPerTeam {
			return false
		}
	}
	return settings.StartReady+settings.StartReadyPerTeam > 0 && countPlayers(s.Members, isReady) >= settings.StartReady
}

// startRound starts a round at now: with every present player if the host requested it, and with the ready
// ones if the start rule did.
func (s *State) startRound(now wire.SessionTime) {
	isParticipant, byRule := isPresentPlayer, s.HostState.PendingStart == wire.TriggerRule
	s.HostState.PendingStart = wire.TriggerNone
	if byRule {
		isParticipant = isReady
		if !s.isStartRuleMet() {
			return // a member became unready during the handover
		}
	}
	if s.Settings.AutoBalance {
		s.teamTable().balanceTeams(isParticipant)
	}
	round := &s.Round
	round.Number++
	round.Phase, round.StartedAt, round.Roster, round.LateMembers = wire.Loading, now, nil, nil
	for i := range s.Members {
		m := &s.Members[i]
		m.Loaded = false
		if isParticipant(m) {
			round.Roster = append(round.Roster, wire.Player{ID: m.ID, Key: m.Key, Team: m.Team, Subject: m.Subject})
		}
	}
}

// finishLoading enters the playing phase once the roster has loaded or LoadTimeout has passed. Until then
// it returns that deadline.
func (s *State) finishLoading(now wire.SessionTime) wire.SessionTime {
	round := &s.Round
	if round.Phase != wire.Loading {
		return 0
	}
	var late []wire.MemberID
	for _, player := range round.Roster {
		if m := s.Member(player.ID); m != nil && !m.Loaded && s.Settings.LoadTimeout != 0 {
			late = append(late, m.ID)
		}
	}
	if until := round.StartedAt.Add(s.Settings.LoadTimeout); len(late) > 0 && now < until {
		return until
	}
	round.Phase, round.LateMembers = wire.Playing, late
	return 0
}

func (s *State) backToLobby() {
	s.Round.Phase = wire.InLobby
	for i := range s.Members {
		s.Members[i].Ready, s.Members[i].Loaded = false, false
	}
}

// InRoster reports whether member id is in the roster of the latest round.
func (s *State) InRoster(id wire.MemberID) bool {
	return slices.ContainsFunc(s.Round.Roster, func(p wire.Player) bool { return p.ID == id })
}
