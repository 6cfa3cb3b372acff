package tunnel

import (
	"net"
	"unsafe"

	"golang.org/x/sys/windows"
)

// enableRefusalErrors makes a read on udp fail when its remote port is unreachable, which package net
// disables. If that is refused, the host detects a closed port only by a timeout, and does not try ::1.
func enableRefusalErrors(udp *net.UDPConn) {
	raw, err := udp.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(handle uintptr) {
		enabled, bytesReturned := uint32(1), uint32(0)
		_ = windows.WSAIoctl(windows.Handle(handle), windows.SIO_UDP_CONNRESET,
			(*byte)(unsafe.Pointer(&enabled)), uint32(unsafe.Sizeof(enabled)), nil, 0, &bytesReturned, nil, 0)
	})
}
