package socket

import (
	"context"
	"net"
	"net/netip"
)

// ListenUDPConn is [net.ListenUDP] that also works under Wine. network is "udp", "udp4" or "udp6".
// Product code opens every UDP socket with this function, [DialUDPConn] or a [Network].
func ListenUDPConn(network string, local netip.AddrPort) (*net.UDPConn, error) {
	return listenWithConfig(net.ListenConfig{Control: prepareUDPSocket}, network, local)
}

// DialUDPConn is [net.Dialer.DialUDP] that also works under Wine. If local is zero, the system chooses it.
func DialUDPConn(ctx context.Context, network string, local, remote netip.AddrPort) (*net.UDPConn, error) {
	dialer := net.Dialer{Control: prepareUDPSocket}
	return dialer.DialUDP(ctx, network, local, remote)
}

func listenWithConfig(config net.ListenConfig, network string, local netip.AddrPort) (*net.UDPConn, error) {
	conn, err := config.ListenPacket(context.Background(), network, net.UDPAddrFromAddrPort(local).String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}
