//go:build unix

package socket

import "syscall"

// reservedDescriptors covers a daemon's 128 admin connections, its state files and its connections
// to Redis and other services. At most half of the limit is reserved.
const reservedDescriptors = 256

// isReservedDescriptor reports whether fd is among the highest that the process's limit allows.
func isReservedDescriptor(fd uintptr) bool {
	var limit syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return err == nil && uint64(fd) >= uint64(limit.Cur-min(reservedDescriptors, limit.Cur/2)) //nolint:unconvert // Cur is signed on FreeBSD
}
