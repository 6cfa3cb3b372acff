package tunnel

import (
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A binding is the joiner's sockets for one port: one at address and, if that is 127.0.0.1, one at ::1.
type binding struct {
	address netip.AddrPort
	udp     []socket.Conn
	tcp     []*net.TCPListener
}

// bindPort listens for protocol at address, whose port may be 0.
func bindPort(protocol Protocol, address netip.AddrPort) (*binding, error) {
	b := &binding{}
	var err error
	b.address, err = b.addSocket(protocol, address)
	if err != nil {
		return nil, err
	}
	if b.address.Addr() == ipv4Loopback {
		_, _ = b.addSocket(protocol, netip.AddrPortFrom(ipv6Loopback, b.address.Port())) // ::1 may be absent, or in use by the host's game
	}
	return b, nil
}

// bindUnusedPort is bindPort for a port that the host has chosen. It fails if a program listens on
// that port at ::1 or at every address. The system may allow the bind, and would then give the host
// that program's local clients.
func bindUnusedPort(protocol Protocol, address netip.AddrPort) (*binding, error) {
	bound, _ := listBoundAddresses(Port{protocol, address.Port()}) // without the list, only the bind detects a conflict
	for _, ip := range bound {
		if ip.IsUnspecified() || ip == ipv6Loopback {
			return nil, &net.OpError{Op: "listen", Net: protocol.String(), Err: fmt.Errorf("a program listens at %v", netip.AddrPortFrom(ip, address.Port()))}
		}
	}
	return bindPort(protocol, address)
}

// addSocket listens for protocol at address, and returns the bound address.
func (b *binding) addSocket(protocol Protocol, address netip.AddrPort) (netip.AddrPort, error) {
	if protocol == TCP {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		if err != nil {
			return netip.AddrPort{}, err
		}
		b.tcp = append(b.tcp, listener)
		return netip.AddrPortFrom(address.Addr(), uint16(listener.Addr().(*net.TCPAddr).Port)), nil
	}
	udp, err := socket.ListenUDPConn("udp", address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return b.adoptSocket(udp)
}

// adoptSocket adds udp to b, and returns its address.
func (b *binding) adoptSocket(udp *net.UDPConn) (netip.AddrPort, error) {
	conn, err := wrapGameSocket(udp, nil)
	if err != nil {
		return netip.AddrPort{}, err
	}
	b.udp = append(b.udp, conn)
	return conn.LocalAddr(), nil
}

func (b *binding) closeSockets() {
	closeAll(b.udp)
	closeAll(b.tcp)
}

func closeAll[T io.Closer](closers []T) {
	for _, closer := range closers {
		closer.Close()
	}
}
