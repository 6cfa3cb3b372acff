package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// withSession calls action on the session that handle identifies, and returns the result code.
func withSession(handle C.punch_handle, action func(*session.Session) error) C.int32_t {
	return withSource(handle, func(s *facade.Session) error { return action(s.SDK) })
}

//export punch_session_publish_state
func punch_session_publish_state(handle C.punch_handle, data *C.const_void, length C.uint32_t) C.int32_t {
	state, err := borrowArray[byte](unsafe.Pointer(data), length)
	if err != nil {
		return reportResult(err)
	}
	return withSource(handle, func(s *facade.Session) error { return s.PublishState(state) })
}

//export punch_session_set_ready
func punch_session_set_ready(handle C.punch_handle, ready C.int32_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetReady(ready != 0) })
}

//export punch_session_set_team
func punch_session_set_team(handle C.punch_handle, team *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetTeam(C.GoString(team)) })
}

//export punch_session_set_player_property
func punch_session_set_player_property(handle C.punch_handle, key, value *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetPlayerProperty(C.GoString(key), C.GoString(value)) })
}

//export punch_session_set_score
func punch_session_set_score(handle C.punch_handle, score C.int64_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetScore(int64(score)) })
}

//export punch_session_set_loaded
func punch_session_set_loaded(handle C.punch_handle) C.int32_t {
	return withSession(handle, (*session.Session).SetLoaded)
}

//export punch_session_report_outcome
func punch_session_report_outcome(handle C.punch_handle, outcome *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.ReportOutcome(C.GoString(outcome)) })
}

//export punch_session_start
func punch_session_start(handle C.punch_handle) C.int32_t {
	return withSession(handle, (*session.Session).Start)
}

//export punch_session_back_to_lobby
func punch_session_back_to_lobby(handle C.punch_handle) C.int32_t {
	return withSession(handle, (*session.Session).BackToLobby)
}

//export punch_session_set_name
func punch_session_set_name(handle C.punch_handle, name *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetName(C.GoString(name)) })
}

//export punch_session_set_property
func punch_session_set_property(handle C.punch_handle, key, value *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetProperty(C.GoString(key), C.GoString(value)) })
}

//export punch_session_set_public
func punch_session_set_public(handle C.punch_handle, listed C.int32_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetPublic(listed != 0) })
}

//export punch_session_set_password
func punch_session_set_password(handle C.punch_handle, password *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetPassword(C.GoString(password)) })
}

//export punch_session_set_max_players
func punch_session_set_max_players(handle C.punch_handle, maxPlayers C.uint32_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetMaxPlayers(int(maxPlayers)) })
}

//export punch_session_set_late_joins
func punch_session_set_late_joins(handle C.punch_handle, allowed C.int32_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.SetLateJoins(allowed != 0) })
}

//export punch_session_lock_teams
func punch_session_lock_teams(handle C.punch_handle, locked C.int32_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.LockTeams(locked != 0) })
}

//export punch_session_move_to_team
func punch_session_move_to_team(handle C.punch_handle, member C.uint32_t, team *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.MoveToTeam(session.MemberID(member), C.GoString(team)) })
}

//export punch_session_kick
func punch_session_kick(handle C.punch_handle, member C.uint32_t, reason *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.Kick(session.MemberID(member), C.GoString(reason)) })
}

//export punch_session_ban
func punch_session_ban(handle C.punch_handle, member C.uint32_t, reason *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.Ban(session.MemberID(member), C.GoString(reason)) })
}

//export punch_session_unban
func punch_session_unban(handle C.punch_handle, text *C.const_char) C.int32_t {
	key, err := facade.ParseKey(C.GoString(text))
	if err != nil {
		return reportResult(err)
	}
	return withSession(handle, func(s *session.Session) error { return s.Unban(key) })
}

//export punch_session_transfer_ownership
func punch_session_transfer_ownership(handle C.punch_handle, member C.uint32_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.TransferOwnership(session.MemberID(member)) })
}

//export punch_session_hand_over
func punch_session_hand_over(handle C.punch_handle, member C.uint32_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.HandOver(session.MemberID(member)) })
}

//export punch_session_end
func punch_session_end(handle C.punch_handle, reason *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.End(C.GoString(reason)) })
}
