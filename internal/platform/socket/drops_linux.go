package socket

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// DropCount returns how many packets the kernel has dropped for conn, mostly because its receive
// buffer was full. The count wraps. It is zero unless conn is an open, real UDP socket on Linux.
func DropCount(conn Conn) uint32 {
	c, ok := conn.(*batchConn)
	if !ok {
		return 0
	}
	var values [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(values))
	// After an error values is still zero.
	_ = c.raw.Control(func(fd uintptr) {
		_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&values)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return values[unix.SK_MEMINFO_DROPS]
}
