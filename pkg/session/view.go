package session

import (
	"maps"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A MemberID identifies a member of one session. IDs start at 1 and are never reassigned to another player.
// They jump after a server restart, so keep them in a map and not as an index.
type MemberID uint32

func convertMemberIDs(ids []wire.MemberID) (converted []MemberID) {
	for _, id := range ids {
		converted = append(converted, MemberID(id))
	}
	return converted
}

// A Member is a player that occupies a slot in a session.
type Member struct {
	ID  MemberID
	Key punch.Key
	// Subject is who the member's token says that it is, on a server that requires tokens.
	Subject string
	// Name and Properties are chosen by that player.
	Name       string
	Properties map[string]string
	Score      int64
	// Team is empty for none.
	Team          string
	Ready, Loaded bool
	// Away means that the member has dropped, or has yet to follow its party, and its slot is held.
	Away     bool
	Headless bool
}

func convertMember(m *wire.Member) Member {
	return Member{
		MemberID(m.ID), punch.Key(m.Key), m.Subject, m.Profile.Name, maps.Clone(m.Profile.Properties), m.Profile.Score,
		m.Team, m.Ready, m.Loaded, m.AwaySince != 0, m.Profile.Headless,
	}
}

// A Player is a member as a round began.
type Player struct {
	ID      MemberID
	Key     punch.Key
	Subject string
	Team    string
}

func convertRoster(roster []wire.Player) []Player {
	players := make([]Player, len(roster))
	for i, p := range roster {
		players[i] = Player{MemberID(p.ID), punch.Key(p.Key), p.Subject, p.Team}
	}
	return players
}

// A Phase is where a session is in its round. It prints as "lobby", "loading" or "playing".
type Phase uint8

// String returns "lobby", "loading" or "playing".
func (p Phase) String() string { return wire.Phase(p).String() }

// MarshalText returns the text of [Phase.String].
func (p Phase) MarshalText() ([]byte, error) { return wire.Phase(p).MarshalText() }

// The phases.
const (
	InLobby = Phase(wire.InLobby)
	Loading = Phase(wire.Loading)
	Playing = Phase(wire.Playing)
)

// Info describes a session.
type Info struct {
	Name                                        string
	Properties                                  map[string]string
	MaxPlayers                                  int
	Teams                                       []Team
	Public, HasPassword, TeamsLocked, LateJoins bool

	Phase Phase
	// Round counts from 1. It and Roster are the latest round's, also back in the lobby.
	Round  int
	Roster []Player

	Epoch uint64
	// Heirs are the standbys, which receive snapshots and are next to host.
	Heirs  []MemberID
	Banned []punch.Key
}

// readView returns the result of read, which it calls with the lock held, or the zero value before s has joined.
func readView[T any](s *Session, read func(*sessionCore, *lobby.State) T) T {
	var zero T
	c := s.core.Load()
	if c == nil {
		return zero
	}
	c.client.port.Lock()
	defer c.client.port.Unlock(false)
	state := c.member.State()
	if state == nil {
		return zero
	}
	return read(c, state)
}

// Code is what others need to join, such as "K7QD-4MZX". Like the other views
// it is zero until [Joined], and may be ahead of the events read so far.
func (s *Session) Code() string {
	return readView(s, func(_ *sessionCore, state *lobby.State) string { return state.Origin.Code.String() })
}

// Me is this member.
func (s *Session) Me() MemberID {
	return readView(s, func(c *sessionCore, _ *lobby.State) MemberID { return MemberID(c.member.ID()) })
}

// Host is the member who hosts.
func (s *Session) Host() MemberID {
	return readView(s, func(_ *sessionCore, state *lobby.State) MemberID { return MemberID(state.HostState.Host) })
}

// IsHost reports whether this member hosts. After a migration it does only once
// it has read the [HostChanged] that brings it the game's state.
func (s *Session) IsHost() bool {
	return readView(s, func(c *sessionCore, _ *lobby.State) bool { return c.isHost() })
}

// Owner is the member who decides who may be in the session. That is its creator, whoever hosts, until
// [Session.TransferOwnership] or its departure. Then the host at that time inherits the session.
func (s *Session) Owner() MemberID {
	return readView(s, func(_ *sessionCore, state *lobby.State) MemberID { return MemberID(state.Owner()) })
}

// IsOwner reports whether this member is the [Session.Owner].
func (s *Session) IsOwner() bool {
	return readView(s, func(c *sessionCore, state *lobby.State) bool { return state.Owner() == c.member.ID() })
}

// Members lists everyone, in the order that they joined.
func (s *Session) Members() []Member {
	return readView(s, func(_ *sessionCore, state *lobby.State) []Member {
		members := make([]Member, len(state.Members))
		for i := range members {
			members[i] = convertMember(&state.Members[i])
		}
		return members
	})
}

// Member returns one member, if there is one with that ID.
func (s *Session) Member(id MemberID) (Member, bool) {
	member := readView(s, func(_ *sessionCore, state *lobby.State) (member Member) {
		if m := state.Member(wire.MemberID(id)); m != nil {
			member = convertMember(m)
		}
		return member
	})
	return member, member.ID != 0
}

// Info describes the session.
func (s *Session) Info() Info {
	return readView(s, func(_ *sessionCore, state *lobby.State) Info {
		settings := &state.Settings
		info := Info{
			Name: settings.Name, Properties: maps.Clone(settings.Properties), MaxPlayers: settings.MaxPlayers, Public: settings.Public,
			HasPassword: settings.Password != wire.Password{}, TeamsLocked: settings.TeamsLocked, LateJoins: settings.LateJoins,
			Phase: Phase(state.Round.Phase), Round: int(state.Round.Number), Roster: convertRoster(state.Round.Roster),
			Epoch: uint64(state.HostState.Epoch), Heirs: convertMemberIDs(state.HostState.Standbys),
		}
		for _, team := range settings.Teams {
			info.Teams = append(info.Teams, Team(team))
		}
		for _, ban := range state.Bans {
			info.Banned = append(info.Banned, punch.Key(ban.Key))
		}
		return info
	})
}

// Stats describes the connection to a member, if there is one. Without Options.Mesh, the
// host and its standbys connect to every member, and other members only to those.
func (s *Session) Stats(id MemberID) (punch.Stats, bool) {
	var isConnected bool
	stats := readView(s, func(c *sessionCore, _ *lobby.State) punch.Stats {
		member, ok := c.member.Conn(wire.MemberID(id)).(endpoint.MemberConn)
		if !ok {
			return punch.Stats{}
		}
		isConnected = true
		status, counts := member.Conn().Status(), member.Conn().LinkStats()
		return punch.Stats{
			Path: punch.Path(status.Path), Reason: status.Reason, ReasonCode: punch.ReasonCode(status.ReasonCode),
			RTT: counts.RTT, Jitter: counts.Jitter, Loss: counts.Loss, MaxPacketSize: counts.MaxPacketSize,
			BytesSent: counts.BytesSent, BytesReceived: counts.BytesReceived, Queued: counts.Queued, UnreliableDropped: counts.UnreliableDropped,
		}
	})
	return stats, isConnected
}

// Clock is the time since the session was created. All members agree on it to
// within the asymmetry of their round trips to the server. It never runs
// backwards, and goes on through migrations.
func (s *Session) Clock() time.Duration {
	return readView(s, func(c *sessionCore, _ *lobby.State) time.Duration { return c.member.Clock(time.Now()) })
}
