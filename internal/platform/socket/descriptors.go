package socket

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// LimitDescriptors returns a listener that closes each new connection which has a reserved file
// descriptor, so that clients cannot keep a daemon from opening files or serving its admin address.
//
// The system always assigns the lowest free descriptor. Refusing the highest numbers therefore
// keeps them free, for all listeners together and without counting.
func LimitDescriptors(listener net.Listener) net.Listener { return descriptorLimiter{listener} }

type descriptorLimiter struct{ net.Listener }

func (l descriptorLimiter) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		system, hasDescriptor := conn.(syscall.Conn)
		if !hasDescriptor || !holdsReservedDescriptor(system) {
			return conn, err
		}
		conn.Close()
	}
}

func holdsReservedDescriptor(conn syscall.Conn) (isReserved bool) {
	raw, err := conn.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { isReserved = isReservedDescriptor(fd) }) // fails only if conn is closed
	}
	return isReserved
}

// AreDescriptorsLow reports whether only reserved file descriptors are free.
func AreDescriptorsLow() bool {
	probe, err := os.Open(os.DevNull)
	if err != nil {
		return errors.Is(err, syscall.EMFILE)
	}
	defer probe.Close()
	return holdsReservedDescriptor(probe)
}
