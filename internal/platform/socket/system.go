package socket

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/pion/transport/v5/stdnet"
)

// System is the real machine.
var System Network = system{}

// socketBuffer holds a burst of a few thousand packets. It is a ceiling, not
// memory spent, and the system may grant less.
const socketBuffer = 4 << 20

type system struct{}

func (system) ListenUDP(local netip.AddrPort) (Conn, error) {
	return openUDP(net.ListenConfig{Control: prepareUDPSocket}, local)
}

func openUDP(config net.ListenConfig, local netip.AddrPort) (Conn, error) {
	udp, err := listenUDP(config, local)
	if err != nil {
		return nil, err
	}
	return WrapUDPConn(udp, nil)
}

// WrapUDPConn returns a Conn that owns udp, and closes udp on failure. A connected socket can write only to its
// own peer. If onReadError is not nil, Read calls it for each error that it skips, such as an ICMP port
// unreachable.
func WrapUDPConn(udp *net.UDPConn, onReadError func()) (Conn, error) {
	conn, err := newUDPConn(udp, onReadError)
	if err != nil {
		udp.Close()
		return nil, fmt.Errorf("listen udp %s: %w", udp.LocalAddr(), err)
	}
	return conn, nil
}

func listenUDP(config net.ListenConfig, local netip.AddrPort) (*net.UDPConn, error) {
	udp, err := listenWithConfig(config, "udp", toBindAddress(local))
	if err != nil {
		return nil, err
	}
	// A socket with smaller buffers still works.
	_ = udp.SetReadBuffer(socketBuffer)
	_ = udp.SetWriteBuffer(socketBuffer)
	return udp, nil
}

func (system) ListenTCP(local netip.AddrPort) (net.Listener, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(toBindAddress(local)))
	if err != nil {
		return nil, err
	}
	return listener, nil
}

// toBindAddress replaces an unspecified address of either family with the zero address, for which package
// net opens a dual-stack socket, or an IPv4 one on a machine without IPv6.
func toBindAddress(local netip.AddrPort) netip.AddrPort {
	if local.Addr().Unmap().IsUnspecified() {
		return netip.AddrPortFrom(netip.Addr{}, local.Port())
	}
	return local
}

func (system) DialTCP(ctx context.Context, remote netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", remote.String())
}

func (system) Lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i, addr := range addrs {
		addrs[i] = addr.Unmap()
	}
	return addrs, err
}

func (system) Addrs() ([]netip.Prefix, error) {
	// Unlike package net, stdnet can list interfaces on Android.
	machine, err := stdnet.NewNet()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	interfaces, err := machine.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	preferred := defaultSources()
	var first, rest []netip.Prefix
	for _, iface := range interfaces {
		addrs, err := iface.Addrs()
		if err != nil || iface.Flags&net.FlagUp == 0 {
			continue // having no address counts as an error
		}
		for _, addr := range addrs {
			switch prefix, err := netip.ParsePrefix(addr.String()); {
			case err != nil || !prefix.Addr().IsGlobalUnicast():
			case slices.Contains(preferred, prefix.Addr()):
				first = append(first, prefix)
			default:
				rest = append(rest, prefix)
			}
		}
	}
	return append(first, rest...), nil
}

// addrPortOf returns the IP address and port in addr, or zero if it has none.
func addrPortOf(addr net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(addr.String())
	return unmapAddrPort(parsed)
}

func unmapAddrPort(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}
