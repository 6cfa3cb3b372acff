// Package session gives a game lobbies, matchmaking, teams and host migration.
// docs/sessions.md is the guide.
//
// [Host], [Join] and [QuickMatch] each return a [Session]. Everything that then
// happens to it, messages included, comes as one ordered stream of events:
//
//	for event := range s.Events() {
//		switch e := event.(type) {
//		case session.Message:     // e.From, e.Data
//		case session.HostChanged: // e.Host, e.State
//		}
//	}
//
// The server keeps the lobby and appoints its host; messages go from player to
// player. A session outlives a restart of the server, and the loss of its host.
//
// # Frame loops
//
// Only calls that take a context, and Close, wait. A [Client] starts sessions
// without waiting, and [Session.Poll] reads events without waiting. A change to the lobby
// returns at once, with an error if the rules forbid it in the current state; it
// takes effect when its event arrives, or else brings a [Rejected].
//
// One goroutine should read a session's events. Everything else may be called
// from any.
package session
