package daemon

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// An Address is a flag value that holds a listening address: ":3478" or "3478" for all local
// addresses, or "HOST:PORT". Port 0 selects any free port.
type Address struct{ netip.AddrPort }

// UnmarshalText parses an address and resolves its host.
func (a *Address) UnmarshalText(text []byte) error {
	address := cmdline.TrimAddress(string(text))
	if isPort(address) {
		address = ":" + address
	}
	if address == "" {
		return errors.New("no address; write :PORT or HOST:PORT")
	}
	// ResolveUDPAddr would select a random port for ":$PORT" with PORT unset.
	if strings.HasSuffix(address, ":") {
		return fmt.Errorf("%q has no port; write :PORT, HOST:PORT or [IPV6]:PORT", address)
	}
	resolved, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return fmt.Errorf("%w; write :PORT, HOST:PORT or [IPV6]:PORT", err)
	}
	ip := resolved.AddrPort().Addr().Unmap()
	if !ip.IsValid() {
		ip = netip.IPv4Unspecified()
	}
	a.AddrPort = netip.AddrPortFrom(ip, uint16(resolved.Port))
	return nil
}

// An OptionalAddress is an [Address] or the word off.
type OptionalAddress struct {
	Address
	// Off is true if the flag disables the listener.
	Off bool
}

// UnmarshalText parses off, or an address.
func (a *OptionalAddress) UnmarshalText(text []byte) error {
	*a = OptionalAddress{Off: strings.EqualFold(cmdline.TrimAddress(string(text)), "off")}
	if a.Off {
		return nil
	}
	return a.Address.UnmarshalText(text)
}

// isPort reports whether address consists only of digits.
func isPort(address string) bool { return address != "" && strings.Trim(address, "0123456789") == "" }

// maxPortAttempts bounds the search for a port that is free for both UDP and TCP.
const maxPortAttempts = 16

// Listen opens UDP and TCP on the same port of local. If that port is 0, it selects one that is
// free for both.
func Listen(network socket.Network, local netip.AddrPort) (socket.Conn, net.Listener, error) {
	for attempt := 1; ; attempt++ {
		conn, err := ListenUDP(network, local, "--listen")
		if err != nil {
			return nil, nil, err
		}
		listener, err := network.ListenTCP(netip.AddrPortFrom(local.Addr(), conn.LocalAddr().Port()))
		if err == nil {
			return conn, socket.LimitDescriptors(listener), nil
		}
		conn.Close()
		if local.Port() != 0 || attempt == maxPortAttempts {
			return nil, nil, explainListenError(err, "--listen")
		}
	}
}

// ListenUDP opens a UDP socket at local. Its error names flag, the setting that local came from.
func ListenUDP(network socket.Network, local netip.AddrPort, flag string) (socket.Conn, error) {
	conn, err := network.ListenUDP(local)
	return conn, explainListenError(err, flag)
}

// ListenTCP opens a TCP listener at local. Its error names flag, the setting that local came from.
func ListenTCP(network socket.Network, local netip.AddrPort, flag string) (net.Listener, error) {
	listener, err := network.ListenTCP(local)
	if err != nil {
		return nil, explainListenError(err, flag)
	}
	return socket.LimitDescriptors(listener), nil
}

// explainListenError adds to err, which may be nil, the remedy for the setting flag.
func explainListenError(err error, flag string) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w; stop the program that has the port, or choose another with %s", err, flag)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w; %s needs an address on one of this machine's interfaces, or just :PORT", err, flag)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w; ports below 1024 need root or CAP_NET_BIND_SERVICE, or choose another with %s", err, flag)
	case err != nil:
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}
