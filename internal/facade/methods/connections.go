package methods

import "github.com/punchthrough-net/punchthrough/internal/facade"

func newConnectionMethods() Table {
	return Table{
		"host":   func(p *Params) Action { return StartHost(p, nil) },
		"listen": func(p *Params) Action { return StartListen(p, nil) },
		"join": func(p *Params) Action {
			code, password := p.Text(p.Require("code")), p.Text("password")
			return StartSource(p, func(e *facade.Endpoint) (facade.Handle, error) { return e.Join(code, password) })
		},
		"admit": func(p *Params) Action {
			handle := p.Handle()
			return func() (any, error) { return nil, p.Registry().Admit(handle) }
		},
		"key": func(p *Params) Action {
			return WithSource(p, func(owner facade.KeyOwner) (any, error) {
				key, err := owner.PublicKey()
				return key.String(), err
			})
		},
		"subject": func(p *Params) Action {
			return WithSource(p, func(peer facade.Peer) (any, error) { return peer.Subject() })
		},
		"connection_stats": func(p *Params) Action {
			return WithSource(p, func(peer facade.Peer) (any, error) { return EncodeStats(peer.Stats()), nil })
		},
	}
}

// StartHost is the method "host". startTunnel may be nil.
func StartHost(p *Params, startTunnel facade.TunnelStarter) Action {
	options := readHostOptions(p)
	return StartSource(p, func(e *facade.Endpoint) (facade.Handle, error) { return e.Host(options, startTunnel) })
}

// StartListen is the method "listen". startTunnel may be nil.
func StartListen(p *Params, startTunnel facade.TunnelStarter) Action {
	options := readListenOptions(p)
	return StartSource(p, func(e *facade.Endpoint) (facade.Handle, error) { return e.Listen(options, startTunnel) })
}
