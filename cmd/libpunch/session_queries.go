package main

// #include "bridge.h"
import "C"

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

//export punch_session_info
func punch_session_info(handle C.punch_handle, out *C.punch_info) C.int32_t {
	return withSession(handle, func(s *session.Session) error {
		i := s.Info()
		info := C.punch_info{
			me: C.uint32_t(s.Me()), host: C.uint32_t(s.Host()), owner: C.uint32_t(s.Owner()), max_players: C.uint32_t(i.MaxPlayers),
			epoch: C.uint64_t(i.Epoch), phase: C.int32_t(i.Phase), round: C.uint32_t(i.Round),
			is_public: boolToInt(i.Public), has_password: boolToInt(i.HasPassword), teams_locked: boolToInt(i.TeamsLocked), late_joins: boolToInt(i.LateJoins),
		}
		fillTextField(info.code[:], s.Code())
		fillTextField(info.name[:], i.Name)
		return writeStruct(out, &info)
	})
}

//export punch_session_invite
func punch_session_invite(handle C.punch_handle, buffer *C.char, capacity C.uint32_t) C.int32_t {
	s, err := registry.FindSession(facade.Handle(handle))
	if err != nil {
		return reportResult(err)
	}
	return writeText(buffer, capacity, s.Invite(), nil)
}

//export punch_session_invite_parse
func punch_session_invite_parse(text *C.const_char, out *C.punch_invite) C.int32_t {
	parsed, err := session.ParseInvite(C.GoString(text))
	if err != nil {
		return reportResult(err)
	}
	var invite C.punch_invite
	fillTextField(invite.code[:], parsed.Code())
	fillTextField(invite.server_url[:], parsed.Server())
	return reportResult(writeStruct(out, &invite))
}

//export punch_session_is_host
func punch_session_is_host(handle C.punch_handle) C.int32_t {
	s, err := findSource[*facade.Session](handle)
	if err != nil {
		return reportResult(err)
	}
	return boolToInt(s.IsHost())
}

//export punch_session_clock
func punch_session_clock(handle C.punch_handle) C.int64_t {
	s, err := registry.FindSession(facade.Handle(handle))
	if err != nil {
		return C.int64_t(reportResult(err))
	}
	return C.int64_t(s.Clock().Microseconds())
}

//export punch_session_standby_lag
func punch_session_standby_lag(handle C.punch_handle) C.int64_t {
	s, err := registry.FindSession(facade.Handle(handle))
	if err != nil {
		return C.int64_t(reportResult(err))
	}
	return C.int64_t(s.StandbyLag().Microseconds())
}

//export punch_session_members
func punch_session_members(handle C.punch_handle, out *C.uint32_t, capacity C.uint32_t) C.int32_t {
	s, err := registry.FindSession(facade.Handle(handle))
	if err != nil {
		return reportResult(err)
	}
	var ids []session.MemberID
	for _, member := range s.Members() {
		ids = append(ids, member.ID)
	}
	return writeArray(unsafe.Pointer(out), capacity, ids)
}

//export punch_session_heirs
func punch_session_heirs(handle C.punch_handle, out *C.uint32_t, capacity C.uint32_t) C.int32_t {
	s, err := registry.FindSession(facade.Handle(handle))
	if err != nil {
		return reportResult(err)
	}
	return writeArray(unsafe.Pointer(out), capacity, s.Info().Heirs)
}

func writeMember(out *C.punch_member, m session.Member, err error) error {
	if err != nil {
		return err
	}
	member := C.punch_member{
		id: C.uint32_t(m.ID), score: C.int64_t(m.Score),
		ready: boolToInt(m.Ready), loaded: boolToInt(m.Loaded), away: boolToInt(m.Away), headless: boolToInt(m.Headless),
	}
	fillTextField(member.key[:], m.Key.String())
	fillTextField(member.name[:], m.Name)
	fillTextField(member.team[:], m.Team)
	fillTextField(member.subject[:], m.Subject)
	return writeStruct(out, &member)
}

//export punch_session_member
func punch_session_member(handle C.punch_handle, id C.uint32_t, out *C.punch_member) C.int32_t {
	s, err := findSource[*facade.Session](handle)
	if err != nil {
		return reportResult(err)
	}
	member, err := s.FindMember(uint32(id))
	return reportResult(writeMember(out, member, err))
}

//export punch_session_roster
func punch_session_roster(handle C.punch_handle, index C.uint32_t, out *C.punch_member) C.int32_t {
	return withSession(handle, func(s *session.Session) error {
		player, err := facade.ItemAt(s.Info().Roster, uint32(index))
		return writeMember(out, session.Member{ID: player.ID, Key: player.Key, Subject: player.Subject, Team: player.Team}, err)
	})
}

//export punch_session_team
func punch_session_team(handle C.punch_handle, index C.uint32_t, out *C.punch_team) C.int32_t {
	return withSession(handle, func(s *session.Session) error {
		t, err := facade.ItemAt(s.Info().Teams, uint32(index))
		if err != nil {
			return err
		}
		team := C.punch_team{max_players: C.uint32_t(t.Size)}
		fillTextField(team.name[:], t.Name)
		return writeStruct(out, &team)
	})
}

//export punch_session_banned
func punch_session_banned(handle C.punch_handle, index C.uint32_t, buffer *C.char, capacity C.uint32_t) C.int32_t {
	s, err := registry.FindSession(facade.Handle(handle))
	if err != nil {
		return reportResult(err)
	}
	key, err := facade.ItemAt(s.Info().Banned, uint32(index))
	return writeText(buffer, capacity, key.String(), err)
}

//export punch_session_stats
func punch_session_stats(handle C.punch_handle, member C.uint32_t, out *C.punch_stats) C.int32_t {
	return withSource(handle, func(s *facade.Session) error {
		stats, err := s.FindStats(uint32(member))
		if err != nil {
			return err
		}
		return writeStats(out, stats)
	})
}

func findProperties(handle C.punch_handle, owner C.uint32_t) (map[string]string, error) {
	holder, err := findSource[interface {
		FindProperties(owner uint32) (map[string]string, error)
	}](handle)
	if err != nil {
		return nil, err
	}
	return holder.FindProperties(uint32(owner))
}

//export punch_property
func punch_property(handle C.punch_handle, owner C.uint32_t, key *C.const_char, buffer *C.char, capacity C.uint32_t) C.int32_t {
	properties, err := findProperties(handle, owner)
	value, ok := properties[C.GoString(key)]
	if err == nil && !ok {
		err = fmt.Errorf("%w: there is no property %.64q", facade.ErrNotFound, C.GoString(key))
	}
	return writeText(buffer, capacity, value, err)
}

//export punch_property_key
func punch_property_key(handle C.punch_handle, owner, index C.uint32_t, buffer *C.char, capacity C.uint32_t) C.int32_t {
	properties, err := findProperties(handle, owner)
	if err != nil {
		return reportResult(err)
	}
	key, err := facade.ItemAt(slices.Sorted(maps.Keys(properties)), uint32(index))
	return writeText(buffer, capacity, key, err)
}

//export punch_session_signed_result
func punch_session_signed_result(handle C.punch_handle, buffer unsafe.Pointer, capacity C.uint32_t) C.int32_t {
	s, err := findSource[*facade.Session](handle)
	if err != nil {
		return reportResult(err)
	}
	signed, err := s.SignedResult()
	if err != nil {
		return reportResult(err)
	}
	return writeArray(buffer, capacity, signed)
}

//export punch_verify_result
func punch_verify_result(serverURL *C.const_char, data *C.const_void, length C.uint32_t, buffer *C.char, capacity C.uint32_t) C.int32_t {
	signed, err := borrowArray[byte](unsafe.Pointer(data), length)
	if err != nil {
		return reportResult(err)
	}
	result, err := session.VerifyResult(C.GoString(serverURL), signed)
	if err != nil {
		return reportResult(facade.AsArgumentError(err))
	}
	text, err := json.Marshal(result)
	return writeText(buffer, capacity, string(text), err)
}
