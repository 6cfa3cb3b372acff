package tunnels

import (
	"fmt"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A Host is the tunnel of a listener.
type Host struct {
	// EventQueue announces the connections that server has accepted.
	facade.EventQueue
	root   *facade.Root
	server *tunnel.Server
	// connections maps each *punch.Conn of server to its *Connection.
	connections sync.Map
}

// SharePorts returns the starter of a tunnel to ports, which runs until its listener or its endpoint is closed.
func SharePorts(ports []tunnel.SharedPort) facade.TunnelStarter {
	return func(l *facade.Listener) (_ facade.ListenerTunnel, err error) {
		h := &Host{root: l.Endpoint.Root}
		h.server, err = tunnel.NewServer(tunnel.ServerConfig{Ports: ports, Discovery: loadDiscovery(l.Endpoint), Report: h.handleReport})
		if err != nil {
			return nil, err
		}
		go func() { _ = h.server.Serve(h.root.Context(), l.SDK) }() // the listener reports the same error
		return h, nil
	}
}

// ShareUDPPort is [SharePorts] for one UDP port. It returns nil if port is 0.
func ShareUDPPort(port uint32) (facade.TunnelStarter, error) {
	shared, err := NewSharedPort(tunnel.UDP, port)
	if err != nil || port == 0 {
		return nil, err
	}
	return SharePorts([]tunnel.SharedPort{shared}), nil
}

// handleReport creates a source for each new connection, and passes each report to its connection.
func (h *Host) handleReport(received tunnel.Event) {
	if received.Kind == tunnel.Joined {
		c := &Connection{root: h.root, cancelJoin: func() {}, server: h.server, player: received.Player}
		h.connections.Store(received.Conn, c)
		defer h.Enqueue(facade.Event{NewChild: func(parent facade.Handle) facade.Source {
			c.listener = parent
			return c
		}})
	}
	c, _ := h.connections.Load(received.Conn)
	c.(*Connection).handleReport(received)
	if received.Kind == tunnel.Left {
		h.connections.Delete(received.Conn)
	}
}

// FindHost returns the tunnel of the listener with handle.
func FindHost(r *facade.Registry, handle facade.Handle) (*Host, error) {
	l, err := facade.Find[*facade.Listener](r, handle)
	if err != nil {
		return nil, err
	}
	h, ok := l.Tunnel().(*Host)
	if !ok {
		return nil, fmt.Errorf("%w: the listener has no tunnel", punch.ErrInvalid)
	}
	return h, nil
}

// SetBan adds or removes the ban of the player with key and subject.
func (h *Host) SetBan(key, subject string, isBanned bool) error {
	parsed, err := facade.ParseKey(key)
	if err != nil {
		return err
	}
	ban := tunnel.Ban{Key: parsed, Subject: subject}
	if isBanned {
		h.server.AddBan(ban)
	} else {
		h.server.RemoveBan(ban)
	}
	return nil
}

// CheckGame is [tunnel.Server.CheckGame], with [facade.ErrNotFound] for [tunnel.ErrNoGame].
func (h *Host) CheckGame() error { return classifyNoGame(h.server.CheckGame()) }

// FindPlayer returns the connection with handle, which must be a player of a tunnel's host.
func FindPlayer(r *facade.Registry, handle facade.Handle) (*Connection, error) {
	c, err := facade.Find[*Connection](r, handle)
	if err == nil && c.server == nil {
		err = fmt.Errorf("%w: %d is a joiner's connection; expected a host's", facade.ErrHandle, handle)
	}
	return c, err
}

// Player describes the player of a connection from [FindPlayer]. address is empty if it has none of its own.
func (c *Connection) Player() (number int, name, address string) {
	if c.player.Address.IsValid() {
		address = c.player.Address.String()
	}
	return c.player.Number, c.player.Name, address
}

// Kick disconnects the player of a connection from [FindPlayer] with reason, and bans it if isBanned.
func (c *Connection) Kick(reason string, isBanned bool) {
	// Each fails only if the player has left, which is the purpose.
	if !isBanned {
		_ = c.server.KickPlayer(c.player.Number, reason)
	} else if c.server.BanPlayer(c.player.Number, reason) != nil {
		c.server.AddBan(tunnel.Ban{Key: c.player.Key, Subject: c.player.Subject})
	}
}
