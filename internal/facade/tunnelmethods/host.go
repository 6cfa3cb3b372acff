package tunnelmethods

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnels"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

func newHostMethods() methods.Table {
	return methods.Table{
		"host":   func(p *methods.Params) methods.Action { return methods.StartHost(p, readTunnelPort(p)) },
		"listen": func(p *methods.Params) methods.Action { return methods.StartListen(p, readTunnelPort(p)) },
		"tunnel_share": func(p *methods.Params) methods.Action {
			ports := methods.ReadObjects(p, p.Require("ports"), readSharedPort)
			return methods.WithSource(p, func(l *facade.Listener) (any, error) {
				return nil, facade.AsArgumentError(l.StartTunnel(tunnels.SharePorts(ports)))
			})
		},
		"tunnel_get_player": func(p *methods.Params) methods.Action {
			return methods.WithFound(p, tunnels.FindPlayer, func(c *tunnels.Connection) (any, error) { return encodePlayer(c), nil })
		},
		"tunnel_kick": func(p *methods.Params) methods.Action {
			reason, isBanned := p.Text("reason"), p.Bool("ban")
			return methods.WithFound(p, tunnels.FindPlayer, func(c *tunnels.Connection) (any, error) {
				c.Kick(reason, isBanned)
				return nil, nil
			})
		},
		"tunnel_set_ban": func(p *methods.Params) methods.Action {
			key, subject, isBanned := p.Text(p.Require("key")), p.Text("subject"), p.Bool(p.Require("is_banned"))
			return methods.WithFound(p, tunnels.FindHost, func(h *tunnels.Host) (any, error) { return nil, h.SetBan(key, subject, isBanned) })
		},
		"tunnel_check_game": func(p *methods.Params) methods.Action {
			return methods.WithFound(p, tunnels.FindHost, func(h *tunnels.Host) (any, error) { return nil, h.CheckGame() })
		},
		"tunnel_find_game": func(p *methods.Params) methods.Action {
			name := p.Text(p.Require("name"))
			return func() (any, error) {
				ports, err := tunnels.FindGamePorts(name)
				return methods.EncodeList(ports, encodePort), err
			}
		},
		"invite_format": func(p *methods.Params) methods.Action {
			serverURL, code, gamePort := p.Text(p.Require("server_url")), p.Text(p.Require("code")), p.Uint32("game_port")
			return func() (any, error) { return tunnels.FormatInvite(serverURL, code, gamePort) }
		},
	}
}

func readTunnelPort(p *methods.Params) facade.TunnelStarter {
	startTunnel, err := tunnels.ShareUDPPort(p.Uint32("tunnel_port"))
	p.Check(err)
	return startTunnel
}

func readSharedPort(p *methods.Params) tunnel.SharedPort {
	p.Uint32("local_port") // ignored, so that the result of tunnel_find_game can be passed
	port, err := tunnels.NewSharedPort(readProtocol(p), p.Uint32(p.Require("host_port")))
	p.Check(err)
	return port
}

func encodePlayer(c *tunnels.Connection) methods.Object {
	number, name, address := c.Player()
	return methods.Object{"number": number, "name": name, "address": address}
}
