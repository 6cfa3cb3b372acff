//go:build linux || darwin

package socket

import (
	"net"

	"golang.org/x/sys/unix"
)

// maxUnsent is how much the kernel may hold that it has not yet sent. Bytes in
// flight do not count, so this does not limit throughput.
const maxUnsent = 4 << 10

// limitUnsent returns a function that waits until tcp holds less than maxUnsent,
// or has failed. The option alone is not enough: it governs when a socket counts
// as writable, but small writes still pile up in the last unsent segment.
func limitUnsent(tcp *net.TCPConn) (waitWritable func()) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return func() {}
	}
	// Without the option the stream works, with a longer queue.
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
	})
	polled := make([]unix.PollFd, 1)
	writable := func(fd uintptr) bool {
		polled[0] = unix.PollFd{Fd: int32(fd), Events: unix.POLLOUT}
		ready, err := unix.Poll(polled, 0)
		return ready > 0 || err != nil
	}
	return func() { _ = raw.Write(writable) } // the next write reports a failure
}
