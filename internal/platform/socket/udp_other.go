//go:build !linux

package socket

import (
	"errors"
	"net"
)

func newUDPConn(udp *net.UDPConn, onReadError func()) (Conn, error) {
	return newPortableConn(udp, onReadError), nil
}

// OpenReusePortSocket returns [errors.ErrUnsupported]: only Linux spreads one port's packets
// over several sockets.
func OpenReusePortSocket(Conn) (Conn, error) { return nil, errors.ErrUnsupported }

func newSystemPool[T any](size int, newReceiver func() Receiver[T]) (Pool[T], error) {
	return &portablePool[T]{network: System, size: size, newReceiver: newReceiver}, nil
}
