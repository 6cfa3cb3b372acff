//go:build !linux && !darwin

package socket

import "net"

// limitUnsent does nothing where there is no TCP_NOTSENT_LOWAT.
func limitUnsent(*net.TCPConn) (waitWritable func()) { return func() {} }
