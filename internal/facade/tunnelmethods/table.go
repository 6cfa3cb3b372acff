// Package tunnelmethods adds the methods of tunnels to those of package methods.
package tunnelmethods

import (
	"maps"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnels"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// NewTable returns every method.
func NewTable() methods.Table {
	table := methods.NewTable()
	maps.Copy(table, newHostMethods())
	maps.Copy(table, newJoinerMethods())
	maps.Copy(table, newSessionMethods())
	return table
}

func newJoinerMethods() methods.Table {
	return methods.Table{
		"tunnel_join": func(p *methods.Params) methods.Action {
			code, password, localPort := p.Text(p.Require("code")), p.Text("password"), p.Uint32("local_port")
			return methods.StartSource(p, func(e *facade.Endpoint) (facade.Handle, error) { return tunnels.Join(e, code, password, localPort) })
		},
		"tunnel_join_as": func(p *methods.Params) methods.Action {
			code, password, name, gamePort := p.Text(p.Require("code")), p.Text("password"), p.Text("name"), p.Uint32("game_port")
			return methods.StartSource(p, func(e *facade.Endpoint) (facade.Handle, error) {
				return tunnels.JoinAs(e, code, password, name, gamePort)
			})
		},
		"tunnel_get_ports": func(p *methods.Params) methods.Action {
			return methods.WithSource(p, func(c *tunnels.Connection) (any, error) { return methods.EncodeList(c.Ports(), encodePort), nil })
		},
		"tunnel_set_discovery": func(p *methods.Params) methods.Action {
			addresses := p.Texts(p.Require("addresses"))
			return methods.WithSource(p, func(e *facade.Endpoint) (any, error) { return nil, tunnels.SetDiscovery(e, addresses) })
		},
		"invite_parse": func(p *methods.Params) methods.Action {
			text := p.Text(p.Require("text"))
			return func() (any, error) {
				invite, err := tunnel.ParseInvite(text)
				if err != nil {
					return nil, facade.AsArgumentError(err)
				}
				return encodeInvite(invite), nil
			}
		},
	}
}

func encodePort(port tunnel.LocalPort) methods.Object {
	return methods.Object{"protocol": port.Protocol.String(), "host_port": port.HostPort, "local_port": port.Address.Port()}
}

func encodeInvite(invite tunnel.Invite) methods.Object {
	return methods.Object{"server_url": invite.Server(), "code": invite.Code(), "game_port": invite.Port()}
}
