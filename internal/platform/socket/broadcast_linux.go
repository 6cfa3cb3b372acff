package socket

import (
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// selectBindAddresses returns destinations themselves. Linux can bind a broadcast or multicast
// address, and such a socket receives no unicast datagram.
func selectBindAddresses(destinations []netip.Addr) []netip.Addr { return destinations }

// listenShared binds local with SO_REUSEADDR. Package net would replace a multicast address with the
// unspecified one.
func listenShared(local netip.AddrPort) (*net.UDPConn, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), local.String())
	defer file.Close()
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: local.Addr().As4(), Port: int(local.Port())}))
	if err != nil {
		return nil, err
	}
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

// SelectLocalReplyAddress returns the address at which a socket on 127.0.0.1 reaches source, a socket
// of this machine.
func SelectLocalReplyAddress(source netip.AddrPort) netip.AddrPort { return source }
