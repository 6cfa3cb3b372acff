package socket

import (
	"errors"
	"reflect"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// prepareUDPSocket is the Control function of every UDP socket.
//
// It enables SO_BROADCAST, which package net omits on Windows for a dual-stack socket, and which LAN
// discovery needs.
//
// Package net disables ICMP error reports with SIO_UDP_CONNRESET and SIO_UDP_NETRESET, and fails
// to open the socket if either is refused. Wine refuses the second. So this function issues both
// first and, only if one is refused, makes package net skip them. Neither is essential, because
// [portableConn.Read] continues after such a report.
func prepareUDPSocket(_, _ string, raw syscall.RawConn) error {
	var ioctlErr error
	err := raw.Control(func(handle uintptr) {
		_ = windows.SetsockoptInt(windows.Handle(handle), windows.SOL_SOCKET, windows.SO_BROADCAST, 1) // unicast works without it
		ioctlErr = errors.Join(disableOption(handle, windows.SIO_UDP_CONNRESET), disableOption(handle, windows.SIO_UDP_NETRESET))
	})
	if err == nil && ioctlErr != nil {
		skipUDPIoctls(raw)
	}
	return err
}

// disableOption sets the boolean that controlCode names to false.
func disableOption(handle uintptr, controlCode uint32) error {
	var enabled, bytesReturned uint32
	return windows.WSAIoctl(windows.Handle(handle), controlCode,
		(*byte)(unsafe.Pointer(&enabled)), uint32(unsafe.Sizeof(enabled)), nil, 0, &bytesReturned, nil, 0)
}

// skipUDPIoctls changes the network name of the socket behind raw to "UDP". Package net issues the
// ioctls only for the lower-case names, and otherwise uses a UDP socket's name only in error text.
//
// The field is unexported, but every way to obtain a [net.UDPConn], [net.FilePacketConn] included,
// issues the ioctls. TestWindowsArchives fails if a Go release changes the field.
func skipUDPIoctls(raw syscall.RawConn) {
	name := reflect.ValueOf(raw).Elem().FieldByName("fd").Elem().FieldByName("net")
	reflect.NewAt(name.Type(), name.Addr().UnsafePointer()).Elem().SetString("UDP")
}
