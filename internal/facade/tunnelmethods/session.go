package tunnelmethods

import (
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnels"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

func newSessionMethods() methods.Table {
	withTunnel := func(p *methods.Params, action func(tunnels.SessionTunnel) (any, error)) methods.Action {
		return methods.WithFound(p, tunnels.FindSessionTunnel, action)
	}
	return methods.Table{
		"session_tunnel_attach": func(p *methods.Params) methods.Action {
			return methods.WithSource(p, func(s *facade.Session) (any, error) { return nil, tunnels.Attach(s) })
		},
		"session_tunnel_serve": func(p *methods.Params) methods.Action {
			port, protocols := p.Uint32(p.Require("port")), readProtocols(p)
			return withTunnel(p, func(t tunnels.SessionTunnel) (any, error) { return nil, t.Serve(port, protocols...) })
		},
		"session_tunnel_connect": func(p *methods.Params) methods.Action {
			return withTunnel(p, func(t tunnels.SessionTunnel) (any, error) { return t.Connect() })
		},
		"session_tunnel_find_member": func(p *methods.Params) methods.Action {
			protocol, address, port := readProtocol(p), p.Text(p.Require("address")), p.Uint32("port")
			return withTunnel(p, func(t tunnels.SessionTunnel) (any, error) { return t.FindMember(protocol, address, port) })
		},
		"session_tunnel_addresses": func(p *methods.Params) methods.Action {
			protocol, member := readProtocol(p), session.MemberID(p.Uint32(p.Require("member")))
			return withTunnel(p, func(t tunnels.SessionTunnel) (any, error) {
				return methods.EncodeList(t.SDK.ListAddresses(protocol, member), encodeAddress), nil
			})
		},
		"session_tunnel_close": func(p *methods.Params) methods.Action {
			return withTunnel(p, func(t tunnels.SessionTunnel) (any, error) { return nil, t.SDK.Close() })
		},
	}
}

func readProtocol(p *methods.Params) tunnel.Protocol {
	return tunnel.Protocol(p.Enum("protocol", "udp", "tcp"))
}

// readProtocols reads a protocol that may also be "both".
func readProtocols(p *methods.Params) []tunnel.Protocol {
	return [][]tunnel.Protocol{{tunnel.UDP}, {tunnel.TCP}, {tunnel.UDP, tunnel.TCP}}[p.Enum("protocol", "udp", "tcp", "both")]
}

func encodeAddress(address netip.AddrPort) methods.Object {
	return methods.Object{"address": address.Addr().String(), "port": address.Port()}
}
