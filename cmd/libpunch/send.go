package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/punchthrough-net/punchthrough/internal/facade"
)

// convertMessage returns m as the facade takes it. Its data is valid until the exported function returns.
func convertMessage(m *C.punch_message) (message facade.Message, err error) {
	message = facade.Message{Via: facade.Handle(m.via), Channel: uint32(m.channel), To: facade.Route(m.to), Member: uint32(m.member)}
	if message.To == facade.ToTeam {
		message.Team = C.GoString(m.team)
	}
	message.Data, err = borrowArray[byte](m.data, m.length)
	return message, err
}

func sendOne[T facade.Sender](m C.punch_message) C.int32_t {
	message, err := convertMessage(&m)
	if err != nil {
		return reportResult(err)
	}
	return reportResult(facade.SendOne[T](&registry, message))
}

//export punch_send
func punch_send(handle C.punch_handle, data *C.const_void, length, channel C.uint32_t) C.int32_t {
	return sendOne[*facade.Connection](C.punch_message{via: handle, data: unsafe.Pointer(data), length: length, channel: channel})
}

//export punch_session_send_to_host
func punch_session_send_to_host(handle C.punch_handle, data *C.const_void, length, channel C.uint32_t) C.int32_t {
	return sendOne[*facade.Session](C.punch_message{via: handle, data: unsafe.Pointer(data), length: length, channel: channel, to: C.PUNCH_TO_HOST})
}

//export punch_session_send_to_all
func punch_session_send_to_all(handle C.punch_handle, data *C.const_void, length, channel C.uint32_t) C.int32_t {
	return sendOne[*facade.Session](C.punch_message{via: handle, data: unsafe.Pointer(data), length: length, channel: channel, to: C.PUNCH_TO_ALL})
}

//export punch_session_send_to
func punch_session_send_to(handle C.punch_handle, member C.uint32_t, data *C.const_void, length, channel C.uint32_t) C.int32_t {
	return sendOne[*facade.Session](C.punch_message{via: handle, data: unsafe.Pointer(data), length: length, channel: channel, to: C.PUNCH_TO_MEMBER, member: member})
}

//export punch_session_send_to_team
func punch_session_send_to_team(handle C.punch_handle, team *C.const_char, data *C.const_void, length, channel C.uint32_t) C.int32_t {
	return sendOne[*facade.Session](C.punch_message{via: handle, data: unsafe.Pointer(data), length: length, channel: channel, to: C.PUNCH_TO_TEAM, team: team})
}

//export punch_send_many
func punch_send_many(first *C.const_message, count C.uint32_t) C.int32_t {
	if count == 0 {
		return 0
	}
	messages, err := structsAt(first, count)
	if err != nil {
		return reportResult(err)
	}
	sentCount, err := registry.SendMany(int(count), func(index int) (facade.Message, error) {
		m, err := messages.readElement(index)
		if err != nil {
			return facade.Message{}, err
		}
		return convertMessage(&m)
	})
	code := reportResult(err)
	if sentCount == 0 {
		return code
	}
	return C.int32_t(sentCount)
}
