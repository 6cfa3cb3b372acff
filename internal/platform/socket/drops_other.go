//go:build !linux

package socket

// DropCount returns zero, because only Linux reports the packets that it drops for a socket.
func DropCount(Conn) uint32 { return 0 }
