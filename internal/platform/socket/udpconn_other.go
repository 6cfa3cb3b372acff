//go:build !windows

package socket

import "syscall"

// prepareUDPSocket does nothing: only Windows sockets need preparation.
func prepareUDPSocket(_, _ string, _ syscall.RawConn) error { return nil }
