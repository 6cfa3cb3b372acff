package lobby

import (
	"crypto/hmac"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// New returns a session without members. The first to join becomes its host and its owner.
func New(origin wire.SessionOrigin, settings wire.Settings) *State {
	return &State{Origin: origin, Settings: settings}
}

func acceptsNewPlayers(settings *wire.Settings, phase wire.Phase) bool {
	return phase == wire.InLobby || settings.LateJoins
}

// CheckPassword refuses actual if expected is not zero and differs from it. The comparison takes constant
// time.
func CheckPassword(expected, actual wire.Password) wire.Status {
	if expected != (wire.Password{}) && !hmac.Equal(expected[:], actual[:]) {
		return wire.Status{Code: wire.StatusWrongPassword}
	}
	return Allowed
}

// CheckAdmission is [State.CheckSubjectAdmission] for players without a token.
func (s *State) CheckAdmission(keys []wire.Key, password wire.Password) wire.Status {
	return s.CheckSubjectAdmission("", keys, password)
}

// CheckSubjectAdmission refuses keys, a player and its party, unless all can have slots with password. subject is
// from the first key's token; its slot and its bans apply under any key. A member can always return to a
// held slot. A departed roster member needs a free slot, but neither the password nor LateJoins.
func (s *State) CheckSubjectAdmission(subject string, keys []wire.Key, password wire.Password) wire.Status {
	slotCount, hasNewPlayer, hasBanned := 0, false, false
	for _, key := range keys {
		if s.MemberByKey(key) == nil && s.MemberBySubject(subject) == nil {
			_, isReturning := s.findDeparture(key, subject)
			slotCount++
			hasNewPlayer = hasNewPlayer || !isReturning
			hasBanned = hasBanned || s.isBanned(key, "")
		}
		if subject != "" && slices.ContainsFunc(s.Bans, func(ban wire.Ban) bool { return ban.Subject == subject }) {
			return wire.Status{Code: wire.StatusBanned}
		}
		subject = "" // the rest of the party has presented no token
	}
	switch status := CheckPassword(s.Settings.Password, password); {
	case slotCount == 0:
		return Allowed
	case hasNewPlayer && status != Allowed:
		return status
	case hasBanned:
		return wire.Status{Code: wire.StatusBanned}
	case hasNewPlayer && !acceptsNewPlayers(&s.Settings, s.Round.Phase):
		return wire.Status{Code: wire.StatusInProgress}
	}
	return CheckCapacity(s.PlayerCount(), slotCount, s.Settings.MaxPlayers)
}

// AddMemberWithSubject is [State.AddMember] for a player with subject, which takes over any slot of that subject.
func (s *State) AddMemberWithSubject(now wire.SessionTime, subject string, keys []wire.Key, profile wire.Profile) wire.MemberID {
	if named := s.MemberBySubject(subject); named != nil && named.Key != keys[0] {
		if other := s.MemberByKey(keys[0]); other != nil { // such as a party's reservation for that key
			s.Remove(other.ID, wire.Status{Code: wire.StatusReplaced})
		}
		s.MemberBySubject(subject).Key = keys[0]
	}
	if departure, found := s.findDeparture(keys[0], subject); found && s.MemberByKey(keys[0]) == nil {
		s.reinstateMember(departure, keys[0])
	}
	id := s.AddMember(now, keys, profile)
	s.Member(id).Subject = subject
	return id
}

// CheckCapacity refuses addedCount more players if they and takenCount exceed slotCount.
func CheckCapacity(takenCount, addedCount, slotCount int) wire.Status {
	if takenCount+addedCount > slotCount {
		return newStatus(wire.StatusSessionFull, "%d of its %d seats are taken", takenCount, slotCount)
	}
	return Allowed
}

// AddMember makes keys[0] a member with profile in the revision now, reserves slots for the other keys, which
// are its party, and returns its ID. [State.CheckAdmission] must have allowed keys.
func (s *State) AddMember(now wire.SessionTime, keys []wire.Key, profile wire.Profile) wire.MemberID {
	team := ""
	for i, key := range keys {
		if s.MemberByKey(key) != nil {
			continue
		}
		if departure, found := s.findDeparture(key, ""); found {
			s.reinstateMember(departure, key).AwaySince = now
			continue
		}
		s.HostState.LastMemberID++
		// Only the first member can be headless, since a headless member does not count against MaxPlayers.
		m := wire.Member{ID: s.HostState.LastMemberID, Key: key, AwaySince: now, Profile: wire.Profile{Headless: profile.Headless && len(s.Members) == 0}}
		if s.Settings.AutoBalance && !m.Profile.Headless {
			// A party stays together while its team has free slots.
			if team == "" || s.teamTable().freeTeamSlots(team) == 0 {
				team = s.teamTable().findSmallestTeam(len(keys) - i)
			}
			m.Team = team
		}
		s.Members = append(s.Members, m)
	}
	m := s.MemberByKey(keys[0])
	profile.Headless = m.Profile.Headless
	m.Profile, m.Incarnation, m.AwaySince, m.Loaded = profile, wire.Incarnation(now), 0, false
	delete(s.Commands, m.ID) // a new incarnation numbers its commands from 1
	if s.HostState.Host == 0 {
		s.StartEpoch(now, m.ID)
		if s.Settings.HasOwner {
			s.HostState.Owner = m.ID
		}
	}
	return m.ID
}

// Remove frees the slot of member id. If it was the host's, the caller appoints another or ends the session.
// A roster member may return to the round if reason is that it left or its slot expired, and otherwise may not.
func (s *State) Remove(id wire.MemberID, reason wire.Status) {
	s.removeDeparture(id)
	index, found := s.findMemberIndex(id)
	mayReturn := found && (reason.Code == wire.StatusLeft || reason.Code == wire.StatusExpired)
	if !mayReturn || !s.recordDeparture(&s.Members[index], reason.Code == wire.StatusExpired) {
		delete(s.Commands, id)
	}
	if !found {
		return
	}
	s.Members = slices.Delete(s.Members, index, index+1)
	if s.Left == nil {
		s.Left = map[wire.MemberID]wire.Status{}
	}
	s.Left[id] = reason
}

// StartEpoch starts the epoch now with host, and cancels any handover.
func (s *State) StartEpoch(now wire.SessionTime, host wire.MemberID) {
	s.HostState.Host, s.HostState.Epoch, s.HostState.Handover, s.HostState.HandoverDeadline = host, wire.Epoch(now), 0, 0
}

// SetAway marks member id as away since now, unless it is away already. Its slot is held for SlotHold.
func (s *State) SetAway(now wire.SessionTime, id wire.MemberID) {
	if m := s.Member(id); m != nil && m.AwaySince == 0 {
		m.AwaySince = now
	}
}

// expireHeldSlots removes the members that have been away for SlotHold, and returns the next such
// deadline, or zero.
func (s *State) expireHeldSlots(now wire.SessionTime) (next wire.SessionTime) {
	s.expireDepartures()
	for _, m := range slices.Backward(s.Members) {
		if until := m.AwaySince.Add(s.Settings.SlotHold); m.AwaySince != 0 && now >= until {
			s.Remove(m.ID, wire.Status{Code: wire.StatusExpired})
		} else if m.AwaySince != 0 {
			next = earliestTime(next, until)
		}
	}
	return next
}

// earliestTime returns the earlier of a and b, where zero means never.
func earliestTime(a, b wire.SessionTime) wire.SessionTime {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
