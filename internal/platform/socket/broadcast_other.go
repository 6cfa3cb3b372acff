//go:build !linux

package socket

import (
	"net"
	"net/netip"
)

// selectBindAddresses returns one address, because every socket from listenShared receives the
// datagrams for all destinations.
func selectBindAddresses([]netip.Addr) []netip.Addr { return []netip.Addr{AllHosts} }

// listenShared binds the port of local, a multicast address, for which package net sets SO_REUSEADDR
// and substitutes the unspecified address.
func listenShared(local netip.AddrPort) (*net.UDPConn, error) { return ListenUDPConn("udp4", local) }

// SelectLocalReplyAddress returns the address at which a socket on 127.0.0.1 reaches source, a socket
// of this machine. Windows does not route from the loopback interface to another.
func SelectLocalReplyAddress(source netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), source.Port())
}
