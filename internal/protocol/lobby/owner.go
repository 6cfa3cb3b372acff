package lobby

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// NotOwner refuses a command that only the owner may send, in a session whose owner need not be its host.
var NotOwner = wire.Status{Code: wire.StatusNotHost, Detail: "it needs the session's owner"}

// Owner returns the member that decides who may be in the session. That is the host if the session has no owner of its own,
// or while the owner has dropped out of a round to which it may return.
func (s *State) Owner() wire.MemberID {
	if s.Member(s.HostState.Owner) == nil {
		return s.HostState.Host
	}
	return s.HostState.Owner
}

// IsHostOrOwner reports whether member id may send the commands that run the game.
func (s *State) IsHostOrOwner(id wire.MemberID) bool {
	return id == s.HostState.Host || id == s.Owner()
}

// checkOwner refuses m unless it is the owner or headless. A headless member is the server that created the session.
func (s *State) checkOwner(m *wire.Member) wire.Status {
	switch {
	case m.ID == s.Owner() || m.Profile.Headless && s.Settings.HasOwner:
		return Allowed
	case s.Settings.HasOwner:
		return NotOwner
	}
	return notHost
}

// canOwn reports whether the client of m can send an owner's commands without hosting.
// The first release cannot, and is the only one that does not set Acknowledges.
func canOwn(m *wire.Member) bool { return m.Profile.Acknowledges }

// transferOwnership makes member id the owner in the revision now.
func (s *State) transferOwnership(now wire.SessionTime, id wire.MemberID) wire.Status {
	switch m := s.Member(id); {
	case !s.Settings.HasOwner:
		return newStatus(wire.StatusNotAllowed, "whoever hosts this session owns it; hand it over instead")
	case m == nil || m.AwaySince != 0:
		return newStatus(wire.StatusNotAllowed, "the new owner must be a member that is not away")
	case !canOwn(m):
		return newStatus(wire.StatusNotAllowed, "the game of member %d is too old to own a session", id)
	}
	s.HostState.Owner, s.HostState.OwnerRevision = id, wire.Revision(now)
	return Allowed
}

// ReplaceDepartedOwner makes the host the owner in the revision now, if the owner has left or cannot return any more.
// If that host cannot own, ownership follows the host from then on.
func (s *State) ReplaceDepartedOwner(now wire.SessionTime) {
	owner, host := s.HostState.Owner, s.Member(s.HostState.Host)
	if owner == 0 || host == nil || s.Member(owner) != nil ||
		slices.ContainsFunc(s.Departures, func(d wire.Departure) bool { return d.ID == owner && d.HasDropped }) {
		return
	}
	s.HostState.Owner, s.HostState.OwnerRevision = 0, wire.Revision(now)
	if canOwn(host) {
		s.HostState.Owner = host.ID
	}
}
