package methods

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// This file encodes the structs that punch.h's functions fill in. Every number has a predeclared type.

// EncodeList returns an array with each of items as encode returns it.
func EncodeList[T, R any](items []T, encode func(T) R) []any {
	list := make([]any, len(items))
	for index, item := range items {
		list[index] = encode(item)
	}
	return list
}

// EncodeError returns the code of err, the name of that code, and the text of err.
func EncodeError(err error) Object { return encodeCodedError(facade.CodeOf(err), err.Error()) }

func encodeCodedError(code facade.Code, message string) Object {
	return Object{"code": int32(code), "name": code.String(), "message": message}
}

func encodeProperties(properties map[string]string) Object {
	object := make(Object, len(properties))
	for key, value := range properties {
		object[key] = value
	}
	return object
}

func encodeMemberID(id session.MemberID) uint32 { return uint32(id) }

var (
	pathNames  = [...]string{punch.NoPath: "none", punch.Rendezvous: "rendezvous", punch.Relay: "relay", punch.Direct: "direct"}
	phaseNames = [...]string{session.InLobby: "lobby", session.Loading: "loading", session.Playing: "playing"}
)

// encodePhase returns the name of phase, which is empty if that is from a later version's server.
func encodePhase(phase session.Phase) string {
	name, _ := facade.ItemAt(phaseNames[:], uint32(phase))
	return name
}

// EncodeStats returns a punch_stats.
func EncodeStats(s punch.Stats) Object {
	return Object{
		"path": pathNames[s.Path], "reason": s.Reason, "reason_code": s.ReasonCode.String(),
		"rtt_us": s.RTT.Microseconds(), "jitter_us": s.Jitter.Microseconds(), "loss": s.Loss, "max_packet_size": s.MaxPacketSize,
		"bytes_sent": s.BytesSent, "bytes_received": s.BytesReceived, "bytes_queued": s.Queued, "unreliable_dropped": s.UnreliableDropped,
	}
}

// EncodeMember returns a punch_member, with its properties.
func EncodeMember(m session.Member) Object {
	return Object{
		"id": uint32(m.ID), "key": m.Key.String(), "subject": m.Subject, "name": m.Name, "team": m.Team, "score": m.Score,
		"ready": m.Ready, "loaded": m.Loaded, "away": m.Away, "headless": m.Headless, "properties": encodeProperties(m.Properties),
	}
}

func encodePlayer(p session.Player) Object {
	return Object{"id": uint32(p.ID), "key": p.Key.String(), "subject": p.Subject, "team": p.Team}
}

// EncodeTeam returns a punch_team.
func EncodeTeam(t session.Team) Object { return Object{"name": t.Name, "max_players": t.Size} }

// EncodeInfo returns the punch_info of s, with its properties and lists.
func EncodeInfo(s *session.Session) Object {
	i := s.Info()
	return Object{
		"me": uint32(s.Me()), "host": uint32(s.Host()), "owner": uint32(s.Owner()), "code": s.Code(), "name": i.Name, "max_players": i.MaxPlayers,
		"epoch": i.Epoch, "phase": encodePhase(i.Phase), "round": i.Round,
		"is_public": i.Public, "has_password": i.HasPassword, "teams_locked": i.TeamsLocked, "late_joins": i.LateJoins,
		"properties": encodeProperties(i.Properties), "teams": EncodeList(i.Teams, EncodeTeam), "roster": EncodeList(i.Roster, encodePlayer),
		"heirs": EncodeList(i.Heirs, encodeMemberID), "banned": EncodeList(i.Banned, punch.Key.String),
	}
}

// EncodeListing returns a punch_listing, with its properties.
func EncodeListing(l session.Listing) Object {
	return Object{
		"code": l.Code, "name": l.Name, "phase": encodePhase(l.Phase), "created": l.Created.Unix(), "players": l.Players, "max_players": l.MaxPlayers,
		"has_password": l.HasPassword, "joinable": l.Joinable, "is_listener": l.IsListener, "properties": encodeProperties(l.Properties),
		"ping_ms": l.Ping.Milliseconds(),
	}
}

func encodeResult(r session.Result) Object {
	return Object{
		"session": r.Session, "round": r.Round, "game": r.Game, "version": r.Version, "decided": r.Decided.Unix(),
		"disputed": r.Disputed, "outcome": r.Outcome, "roster": EncodeList(r.Roster, encodePlayer),
		"dissented": EncodeList(r.Dissented, encodeMemberID), "absent": EncodeList(r.Absent, encodeMemberID),
	}
}
