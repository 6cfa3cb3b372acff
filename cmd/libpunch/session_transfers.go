package main

// #include "bridge.h"
import "C"

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// sendFile calls send with the file at path on the session that handle identifies, and stores the
// result in out unless that is NULL.
func sendFile(handle C.punch_handle, path, name *C.const_char, out *C.uint32_t, send func(*session.Session, session.File) (session.TransferID, error)) C.int32_t {
	var transfer session.TransferID
	result := withSession(handle, func(s *session.Session) (err error) {
		transfer, err = send(s, session.File{Path: C.GoString(path), Name: C.GoString(name)})
		return err
	})
	if out != nil {
		*out = C.uint32_t(transfer)
	}
	return result
}

//export punch_session_send_file_to
func punch_session_send_file_to(handle C.punch_handle, member C.uint32_t, path, name *C.const_char, out *C.uint32_t) C.int32_t {
	return sendFile(handle, path, name, out, func(s *session.Session, file session.File) (session.TransferID, error) {
		return s.SendFileTo(session.MemberID(member), file)
	})
}

//export punch_session_send_file_to_all
func punch_session_send_file_to_all(handle C.punch_handle, path, name *C.const_char, out *C.uint32_t) C.int32_t {
	return sendFile(handle, path, name, out, (*session.Session).SendFileToAll)
}

//export punch_session_accept_file
func punch_session_accept_file(handle C.punch_handle, transfer C.uint32_t, path *C.const_char) C.int32_t {
	return withSession(handle, func(s *session.Session) error { return s.AcceptFile(session.TransferID(transfer), C.GoString(path)) })
}

//export punch_session_cancel_transfer
func punch_session_cancel_transfer(handle C.punch_handle, transfer, member C.uint32_t) C.int32_t {
	return withSession(handle, func(s *session.Session) error {
		return s.CancelTransferTo(session.TransferID(transfer), session.MemberID(member))
	})
}

//export punch_session_file_digest
func punch_session_file_digest(handle C.punch_handle, transfer C.uint32_t, buffer *C.char, capacity C.uint32_t) C.int32_t {
	s, err := findSource[*facade.Session](handle)
	if err != nil {
		return reportResult(err)
	}
	digest, err := s.FindFileDigest(uint32(transfer))
	return writeText(buffer, capacity, digest, err)
}
