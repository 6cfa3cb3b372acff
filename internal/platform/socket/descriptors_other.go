//go:build !unix

package socket

// isReservedDescriptor returns false, since this system has no limit on a process's descriptors.
func isReservedDescriptor(uintptr) bool { return false }
