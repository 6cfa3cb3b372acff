package tunnels

import (
	"context"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// Join starts to join code with password, and returns the connection's handle. 127.0.0.1:localPort then leads to the
// host's game. If localPort is 0, the system chooses one.
func Join(e *facade.Endpoint, code, password string, localPort uint32) (facade.Handle, error) {
	return e.StartSource(func() (facade.Source, error) {
		address, err := newLoopbackAddress(localPort)
		if err != nil {
			return nil, err
		}
		local, err := tunnel.ListenAt(address)
		if err != nil {
			return nil, err
		}
		return startJoiner(e, local, code, password, ""), nil
	})
}

// JoinAs is like [Join], for the player with name and on the host's own port numbers. gamePort is the invite's.
func JoinAs(e *facade.Endpoint, code, password, name string, gamePort uint32) (facade.Handle, error) {
	return e.StartSource(func() (facade.Source, error) {
		port, err := facade.ParsePort(gamePort)
		if err != nil {
			return nil, err
		}
		return startJoiner(e, tunnel.Listen(port), code, password, name), nil
	})
}

// startJoiner starts to join code with password, as the player with name, and then forwards from local.
func startJoiner(e *facade.Endpoint, local *tunnel.LocalPorts, code, password, name string) *Connection {
	ctx, cancel := context.WithCancel(e.Context())
	c := &Connection{root: e.Root, cancelJoin: func() {
		cancel()
		local.Close() // at once, so that the game can join again on the same port
	}}
	options := tunnel.JoinOptions{Name: name, Discovery: loadDiscovery(e), Report: c.handleReport}
	go func() {
		conn, err := e.SDK.DialWithPassword(ctx, code, password)
		if err != nil {
			c.events.Enqueue(facade.NewEndedEvent(facade.AsArgumentError(err))) // the dial also validates code
			return
		}
		_ = tunnel.JoinWith(ctx, conn, local, options) // its last report has the error
	}()
	return c
}
