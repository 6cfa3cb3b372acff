//go:build !windows

package tunnel

import "net"

// enableRefusalErrors does nothing: a connected socket already reports an unreachable port.
func enableRefusalErrors(*net.UDPConn) {}
