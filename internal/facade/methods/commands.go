package methods

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func newCommandMethods() Table {
	type sdk = session.Session
	member := requireParameter("member", func(p *Params, name string) session.MemberID { return session.MemberID(p.Uint32(name)) })
	reason := func(p *Params) string { return p.Text("reason") }
	requireText := func(name string) func(*Params) string { return requireParameter(name, (*Params).Text) }
	requireBool := func(name string) func(*Params) bool { return requireParameter(name, (*Params).Bool) }
	return Table{
		"session_set_ready":           newUnaryCommand((*sdk).SetReady, requireBool("ready")),
		"session_set_team":            newUnaryCommand((*sdk).SetTeam, requireText("team")),
		"session_set_player_property": newBinaryCommand((*sdk).SetPlayerProperty, requireText("key"), requireText("value")),
		"session_set_score":           newUnaryCommand((*sdk).SetScore, requireParameter("score", (*Params).Int64)),
		"session_set_loaded":          newCommand((*sdk).SetLoaded),
		"session_report_outcome":      newUnaryCommand((*sdk).ReportOutcome, requireText("outcome")),
		"session_start":               newCommand((*sdk).Start),
		"session_back_to_lobby":       newCommand((*sdk).BackToLobby),
		"session_set_name":            newUnaryCommand((*sdk).SetName, requireText("name")),
		"session_set_property":        newBinaryCommand((*sdk).SetProperty, requireText("key"), requireText("value")),
		"session_set_public":          newUnaryCommand((*sdk).SetPublic, requireBool("is_public")),
		"session_set_password":        newUnaryCommand((*sdk).SetPassword, requireText("password")),
		"session_set_max_players":     newUnaryCommand((*sdk).SetMaxPlayers, requireParameter("max_players", (*Params).Int)),
		"session_set_late_joins":      newUnaryCommand((*sdk).SetLateJoins, requireBool("allowed")),
		"session_lock_teams":          newUnaryCommand((*sdk).LockTeams, requireBool("locked")),
		"session_move_to_team":        newBinaryCommand((*sdk).MoveToTeam, member, requireText("team")),
		"session_kick":                newBinaryCommand((*sdk).Kick, member, reason),
		"session_ban":                 newBinaryCommand((*sdk).Ban, member, reason),
		"session_unban":               newUnaryCommand((*sdk).Unban, requireParameter("key", readKey)),
		"session_hand_over":           newUnaryCommand((*sdk).HandOver, member),
		"session_transfer_ownership":  newUnaryCommand((*sdk).TransferOwnership, member),
		"session_end":                 newUnaryCommand((*sdk).End, reason),
	}
}

func readKey(p *Params, name string) punch.Key {
	key, err := facade.ParseKey(p.Text(name))
	p.Check(err)
	return key
}

// requireParameter returns a function that reads the required parameter with name by read.
func requireParameter[T any](name string, read func(*Params, string) T) func(*Params) T {
	return func(p *Params) T { return read(p, p.Require(name)) }
}

// newCommand returns a method that calls command on a session, and has no result.
func newCommand(command func(*session.Session) error) Method {
	return func(p *Params) Action {
		return WithSource(p, func(s *facade.Session) (any, error) { return nil, command(s.SDK) })
	}
}

// newUnaryCommand is newCommand with the argument that read returns.
func newUnaryCommand[A any](command func(*session.Session, A) error, read func(*Params) A) Method {
	return func(p *Params) Action {
		argument := read(p)
		return newCommand(func(s *session.Session) error { return command(s, argument) })(p)
	}
}

// newBinaryCommand is newCommand with the arguments that readFirst and readSecond return.
func newBinaryCommand[A, B any](command func(*session.Session, A, B) error, readFirst func(*Params) A, readSecond func(*Params) B) Method {
	return func(p *Params) Action {
		first, second := readFirst(p), readSecond(p)
		return newCommand(func(s *session.Session) error { return command(s, first, second) })(p)
	}
}
