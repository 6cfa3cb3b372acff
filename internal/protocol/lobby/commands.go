package lobby

import (
	"cmp"
	"maps"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

var (
	notHost       = wire.Status{Code: wire.StatusNotHost}
	noSuchMember  = newStatus(wire.StatusNotAllowed, "there is no such member")
	unknownOpcode = newStatus(wire.StatusInvalid, "the server does not know this request; its operator should update it")
)

// The removal reasons of a member that has left with reliable messages outstanding. They have the
// code of an expired slot, so that the others recover as after a crash.
var (
	// LeftUndelivered is for a member whose wait for the delivery has failed.
	LeftUndelivered = wire.Status{Code: wire.StatusExpired, Detail: "it left before its last messages were delivered"}
	// LeftUnacknowledged is for a member that has not waited.
	LeftUnacknowledged = wire.Status{Code: wire.StatusExpired, Detail: "it left without waiting for acknowledgements"}
)

// A permission says who may send a command.
type permission uint8

const (
	// anyMember is for commands that change the sender's own state.
	anyMember permission = iota + 1
	// hostOnly is for the steps of a host transfer.
	hostOnly
	// hostOrOwner is for commands that run the game.
	hostOrOwner
	// ownerOnly is for commands that decide who may be in the session.
	ownerOnly
)

// permissions has an entry for every known opcode.
var permissions = map[wire.Opcode]permission{
	wire.OpClock:             anyMember,
	wire.OpLeave:             anyMember,
	wire.OpSetReady:          anyMember,
	wire.OpSetTeam:           anyMember, // only the host or the owner may move another member
	wire.OpSetPlayerProperty: anyMember,
	wire.OpSetScore:          anyMember,
	wire.OpSetLoaded:         anyMember,
	wire.OpVote:              anyMember,

	wire.OpCompleteTransfer: hostOnly,

	wire.OpSetName:      hostOrOwner,
	wire.OpSetProperty:  hostOrOwner,
	wire.OpLockTeams:    hostOrOwner,
	wire.OpSetLateJoins: hostOrOwner,
	wire.OpStartRound:   hostOrOwner,
	wire.OpBackToLobby:  hostOrOwner,
	wire.OpHandOver:     hostOrOwner,
	wire.OpEnd:          hostOrOwner,
	wire.OpMoveParty:    hostOrOwner,

	wire.OpSetPublic:         ownerOnly,
	wire.OpSetPassword:       ownerOnly,
	wire.OpSetMaxPlayers:     ownerOnly,
	wire.OpKick:              ownerOnly,
	wire.OpUnban:             ownerOnly,
	wire.OpTransferOwnership: ownerOnly,
}

// ApplyCommand applies command from the member sender in the revision now, or refuses it and changes nothing.
func (s *State) ApplyCommand(now wire.SessionTime, sender wire.MemberID, command wire.Command) wire.Status {
	m := s.Member(sender)
	required, isKnown := permissions[command.Opcode]
	switch {
	case m == nil:
		return noSuchMember
	case !isKnown:
		return unknownOpcode
	case required == anyMember:
		return s.applyMemberCommand(m, command)
	}
	if status := s.checkPermission(m, required); status != Allowed {
		return status
	}
	if wire.OpSetName <= command.Opcode && command.Opcode <= wire.OpSetLateJoins {
		return s.applySettingCommand(command)
	}
	return s.applyControlCommand(now, sender, command)
}

// checkPermission refuses m unless it has the permission required.
func (s *State) checkPermission(m *wire.Member, required permission) wire.Status {
	switch {
	case required == ownerOnly:
		return s.checkOwner(m)
	case m.ID == s.HostState.Host || required == hostOrOwner && m.ID == s.Owner():
		return Allowed
	}
	return notHost
}

// selectLeaveReason returns the removal reason for command, whose opcode is [wire.OpLeave].
func selectLeaveReason(command wire.Command) wire.Status {
	switch {
	case !command.Flag:
		return wire.Status{Code: wire.StatusLeft}
	case command.Count == wire.LeaveWithoutWaiting:
		return LeftUnacknowledged
	}
	return LeftUndelivered
}

// applyMemberCommand applies an anyMember command from m.
func (s *State) applyMemberCommand(m *wire.Member, command wire.Command) wire.Status {
	isCurrentRound := command.Count == int64(s.Round.Number)
	switch command.Opcode {
	case wire.OpLeave:
		s.Remove(m.ID, selectLeaveReason(command))
	case wire.OpSetReady:
		if m.Profile.Headless {
			return newStatus(wire.StatusNotAllowed, "a headless host does not play")
		}
		m.Ready = command.Flag
	case wire.OpSetTeam:
		target := s.Member(command.Member)
		if target == nil {
			return noSuchMember
		}
		return s.setTeam(m.ID, target, command.Text)
	case wire.OpSetPlayerProperty:
		profile := m.Profile
		profile.Properties = withProperty(profile.Properties, command.Text, command.Value)
		if status := CheckProfile(profile); status != Allowed {
			return status
		}
		m.Profile = profile
	case wire.OpSetScore:
		m.Profile.Score = command.Count
	case wire.OpSetLoaded:
		m.Loaded = m.Loaded || isCurrentRound && s.Round.Phase != wire.InLobby
	case wire.OpVote:
		if !isCurrentRound || !s.InRoster(m.ID) {
			return newStatus(wire.StatusNotAllowed, "only members of the round's roster can report its result")
		}
		return CheckText("the outcome", command.Text, MaxOutcome) // votes are secret, so they go in the server's Ballot
	}
	return Allowed
}

// withProperty returns a copy of properties with key set to value, or removed if value is empty.
func withProperty(properties wire.Properties, key, value string) wire.Properties {
	changed := wire.Properties{}
	maps.Copy(changed, properties)
	changed[key] = value
	if value == "" {
		delete(changed, key)
	}
	if len(changed) == 0 {
		return nil // as an empty map decodes
	}
	return changed
}

// applySettingCommand applies a command that changes one field of the settings, if the resulting settings are valid.
func (s *State) applySettingCommand(command wire.Command) wire.Status {
	settings := s.Settings
	switch command.Opcode {
	case wire.OpSetName:
		settings.Name = command.Text
	case wire.OpSetPublic:
		settings.Public = command.Flag
	case wire.OpSetPassword:
		settings.Password = command.Password()
	case wire.OpSetMaxPlayers:
		if status := checkRange("MaxPlayers", command.Count, int64(max(s.PlayerCount(), 1)), MaxMembers); status != Allowed {
			return status
		}
		settings.MaxPlayers = int(command.Count)
	case wire.OpSetProperty:
		settings.Properties = withProperty(settings.Properties, command.Text, command.Value)
	case wire.OpLockTeams:
		settings.TeamsLocked = command.Flag
	case wire.OpSetLateJoins:
		settings.LateJoins = command.Flag
	}
	status := CheckSettings(settings)
	if status == Allowed {
		s.Settings = settings
	}
	return status
}

// applyControlCommand applies any other command, from sender in the revision now.
func (s *State) applyControlCommand(now wire.SessionTime, sender wire.MemberID, command wire.Command) wire.Status {
	if status := CheckText("the reason", command.Text, wire.MaxReason); status != Allowed {
		return status
	}
	isCurrentRound := command.Count == int64(s.Round.Number)
	switch command.Opcode {
	case wire.OpStartRound:
		if isCurrentRound || s.HostState.PendingStart != wire.TriggerNone {
			return Allowed
		}
		if s.Round.Phase != wire.InLobby {
			return newStatus(wire.StatusNotAllowed, "a round is under way; go back to the lobby first")
		}
		s.HostState.PendingStart, s.isHostChoicePending = wire.TriggerHost, true
	case wire.OpBackToLobby:
		if isCurrentRound && s.Round.Phase != wire.InLobby {
			s.backToLobby()
		}
	case wire.OpKick:
		return s.kickMember(now, sender, command)
	case wire.OpUnban:
		s.unbanKey(now, sender, command.BannedKey())
	case wire.OpTransferOwnership:
		return s.transferOwnership(now, command.Member)
	case wire.OpHandOver:
		if s.Settings.OnHostLoss != wire.LossMigrate {
			return newStatus(wire.StatusNotAllowed, "this session does not migrate")
		}
		if successor := s.Member(command.Member); successor == nil || successor.AwaySince != 0 || successor.ID == s.HostState.Host {
			return newStatus(wire.StatusNotAllowed, "the new host must be another member that is not away")
		}
		s.startHandover(now, command.Member)
	case wire.OpCompleteTransfer:
		if command.Member != 0 && command.Member == s.HostState.Handover {
			s.StartEpoch(now, command.Member)
		}
	case wire.OpMoveParty:
		code, err := wire.ParseCode(command.Text)
		if err != nil {
			return newStatus(wire.StatusInvalid, "the party's destination is not a code")
		}
		s.HostState.Destination, s.HostState.MovedAt = code, now
	case wire.OpEnd:
		s.Ended = wire.Status{Code: wire.StatusEnded, Detail: cmp.Or(command.Text, "the host ended it")}
	}
	return Allowed
}
