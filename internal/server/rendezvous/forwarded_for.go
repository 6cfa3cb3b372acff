package rendezvous

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// applyForwardedFor returns conn with the client's address from the X-Forwarded-For field of header, if conn
// is from one of proxies. Each proxy appends the address of its own client, so that is the last entry which
// is not a proxy. The entries before it are the client's own text.
func applyForwardedFor(conn net.Conn, header http.Header, proxies []netip.Prefix) net.Conn {
	remote, _ := netip.ParseAddrPort(conn.RemoteAddr().String()) // valid for every TCP connection
	client := remote.Addr().Unmap()
	for _, entry := range slices.Backward(strings.Split(strings.Join(header.Values("X-Forwarded-For"), ","), ",")) {
		isProxy := slices.ContainsFunc(proxies, func(proxy netip.Prefix) bool { return proxy.Contains(client) })
		forwarded := parseForwardedAddr(strings.TrimSpace(entry))
		if !isProxy || !forwarded.IsValid() {
			break
		}
		client = forwarded
	}
	return forwardedConn{conn, net.TCPAddrFromAddrPort(netip.AddrPortFrom(client, remote.Port()))}
}

// parseForwardedAddr returns the IP address in entry, which may have a port, or the zero address.
func parseForwardedAddr(entry string) netip.Addr {
	addr, err := netip.ParseAddr(entry)
	if err != nil {
		addr = parseRemoteAddr(entry)
	}
	return addr.Unmap().WithZone("")
}

// A forwardedConn is a connection whose remote address has been replaced.
type forwardedConn struct {
	net.Conn
	remote net.Addr
}

func (c forwardedConn) RemoteAddr() net.Addr { return c.remote }

// NetConn returns the underlying connection, for [socket.NewStream].
func (c forwardedConn) NetConn() net.Conn { return c.Conn }
