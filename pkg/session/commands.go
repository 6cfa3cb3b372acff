package session

import (
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// SetReady says whether this player is ready for a round.
func (s *Session) SetReady(ready bool) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetReady, Flag: ready})
}

// SetTeam puts this player on team, or with "" on none.
func (s *Session) SetTeam(team string) error { return s.MoveToTeam(s.Me(), team) }

// SetPlayerProperty sets one of this player's properties, or with an empty value removes it.
func (s *Session) SetPlayerProperty(key, value string) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetPlayerProperty, Text: key, Value: value})
}

// SetScore gives this player's fitness to host, under [ByScore].
func (s *Session) SetScore(score int64) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetScore, Count: score})
}

// SetLoaded says that this player has loaded the round that has started.
func (s *Session) SetLoaded() error {
	return s.submitInRound(wire.Command{Opcode: wire.OpSetLoaded}, 0)
}

// ReportOutcome votes on how the latest round ended, in any words that the
// players' games will agree on. Only those in its roster can, and only once.
// Everyone gets [Decided] when all have, or 10 s after most have.
func (s *Session) ReportOutcome(outcome string) error {
	return s.submitInRound(wire.Command{Opcode: wire.OpVote, Text: outcome}, 0)
}

// Start starts a round with everyone who is here. Host or owner only.
//
// Like BackToLobby, Kick, Ban, HandOver and End, it returns at once, and takes
// effect after the reliable messages and the snapshot that were sent before it have arrived.
func (s *Session) Start() error { return s.submitInRound(wire.Command{Opcode: wire.OpStartRound}, 1) }

// BackToLobby ends the round. Host or owner only.
func (s *Session) BackToLobby() error {
	return s.submitInRound(wire.Command{Opcode: wire.OpBackToLobby}, 0)
}

// SetName renames the session. Host or owner only.
func (s *Session) SetName(name string) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetName, Text: strings.TrimSpace(name)})
}

// SetProperty sets one of the session's properties, or with an empty value removes it. Host or owner only.
func (s *Session) SetProperty(key, value string) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetProperty, Text: key, Value: value})
}

// SetPublic lists the session, or stops listing it. Owner only.
func (s *Session) SetPublic(public bool) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetPublic, Flag: public})
}

// SetPassword sets the password for new members, or with "" removes it. Owner only.
func (s *Session) SetPassword(password string) error {
	c := s.core.Load()
	if c == nil {
		return s.lanStart.inactiveError()
	}
	return s.submitCommand(wire.Command{Opcode: wire.OpSetPassword}.WithPassword(wire.HashPassword(c.client.game.Name, password)))
}

// SetMaxPlayers changes the number of slots, to no fewer than are taken. Owner only.
func (s *Session) SetMaxPlayers(seats int) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetMaxPlayers, Count: int64(seats)})
}

// SetLateJoins says whether players may join during a round. Host or owner only.
func (s *Session) SetLateJoins(allowed bool) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetLateJoins, Flag: allowed})
}

// LockTeams says whether only the host and the owner may change anyone's team. Host or owner only.
func (s *Session) LockTeams(locked bool) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpLockTeams, Flag: locked})
}

// MoveToTeam puts a member on a team that has room, whatever the locks and balance. Host or owner only.
func (s *Session) MoveToTeam(id MemberID, team string) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpSetTeam, Member: wire.MemberID(id), Text: team})
}

// Kick removes a member, who may join again. The reason has at most 256 bytes. Owner only.
// Kicking the host causes a migration, and is refused if the host is headless or the session does not migrate.
func (s *Session) Kick(id MemberID, reason string) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpKick, Member: wire.MemberID(id), Text: reason})
}

// Ban is Kick, and keeps the member's key and subject out; without tokens a
// player can make a new key. A session holds 256 bans. Owner only.
func (s *Session) Ban(id MemberID, reason string) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpKick, Member: wire.MemberID(id), Text: reason, Flag: true})
}

// Unban lifts a ban. Owner only.
func (s *Session) Unban(key punch.Key) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpUnban}.WithBannedKey(wire.Key(key)))
}

// TransferOwnership makes another member, which must not be away, the owner. Everyone gets [OwnerChanged]. Owner only.
func (s *Session) TransferOwnership(id MemberID) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpTransferOwnership, Member: wire.MemberID(id)})
}

// HandOver makes another member the host, which starts from the last snapshot
// published. If that member cannot be reached within 5 s, nothing changes.
// The owner stays the same. Host or owner only.
func (s *Session) HandOver(id MemberID) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpHandOver, Member: wire.MemberID(id)})
}

// End ends the session for everyone. Host or owner only.
func (s *Session) End(reason string) error {
	return s.submitCommand(wire.Command{Opcode: wire.OpEnd, Text: reason})
}

// submitInRound is submitCommand for the round whose number is the latest's plus offset.
func (s *Session) submitInRound(command wire.Command, offset int64) error {
	command.Count = readView(s, func(_ *sessionCore, state *lobby.State) int64 { return int64(state.Round.Number) }) + offset
	return s.submitCommand(command)
}

// submitCommand queues command, or returns why the rules or the session's state forbid it.
func (s *Session) submitCommand(command wire.Command) error {
	c, now, err := s.lockActive()
	if err != nil {
		return err
	}
	defer c.client.port.Unlock(true)
	return c.member.Submit(now, command)
}
