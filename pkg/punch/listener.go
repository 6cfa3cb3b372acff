package punch

import (
	"context"
	"maps"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Listener is a hosted session: a code, and the players who have joined by it.
// The code lasts until Close, or until 10 s after the endpoint falls silent; it
// comes back by itself after a lost connection or a restart of the server.
// The listener of a dedicated server has an address, and a code only if it is listed.
type Listener struct {
	endpoint *Endpoint
	listener *endpoint.Listener
}

// HostOptions say who can find and join a session. The zero value admits
// everyone who has been told the code.
type HostOptions struct {
	// Name, of at most 64 bytes, lists the session for all who search its game,
	// as session.List does. Up to 32 Properties, 2,048 bytes in all, are listed with it.
	Name       string
	Properties map[string]string
	// Password is checked by the server, before either side learns an address.
	Password string
	// MaxPlayers, at most 250, is how many may have joined at once. A slot is
	// free again when its connection has ended. Zero is no limit.
	MaxPlayers int
	// StableCode derives the code from Config.Identity, Config.Game and Name, so that
	// it is the same at each start. Config.Identity must be set. If two listeners
	// derive the same code, the later one takes it over.
	StableCode bool
}

// Host registers a session, and returns once its code can be joined.
func (e *Endpoint) Host(ctx context.Context) (*Listener, error) {
	return e.HostWith(ctx, HostOptions{})
}

// HostWith is [Endpoint.Host] with a listing, a password, a limit on players or a stable code.
func (e *Endpoint) HostWith(ctx context.Context, options HostOptions) (*Listener, error) {
	return e.StartHostWith(options).waitUntilReady(ctx)
}

// StartHost is [Endpoint.Host] without the waiting. In time either the
// listener's Code or its Err is set.
func (e *Endpoint) StartHost() *Listener { return e.StartHostWith(HostOptions{}) }

// StartHostWith is [Endpoint.HostWith] without the waiting.
func (e *Endpoint) StartHostWith(options HostOptions) *Listener {
	game := e.engine.Config().Game
	return &Listener{e, e.engine.StartHost(wire.RegisterRequest{
		Game: game, Name: strings.TrimSpace(options.Name), Properties: maps.Clone(options.Properties),
		Password: wire.HashPassword(game.Name, options.Password), MaxPlayers: options.MaxPlayers, StableCode: options.StableCode,
	})}
}

// waitUntilReady returns l once it can be joined, or the error with which it has ended.
func (l *Listener) waitUntilReady(ctx context.Context) (*Listener, error) {
	l.endpoint.waitUntilReady(ctx, l.listener.Ready(), l.listener.Done(), l.listener.CancelStart)
	if err := l.Err(); err != nil {
		return nil, err
	}
	return l, nil
}

// Code is what joiners need, such as "K7QD-4MZX". It is empty until the server has answered.
func (l *Listener) Code() string {
	l.endpoint.engine.Lock()
	defer l.endpoint.engine.Unlock()
	return l.listener.Code()
}

// Err is why the listener has ended, or nil if it has not.
func (l *Listener) Err() error {
	l.endpoint.engine.Lock()
	defer l.endpoint.engine.Unlock()
	return l.listener.Err()
}

// Accept waits for the next player.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	select {
	case c := <-l.listener.Backlog():
		return l.endpoint.wrapConn(c), nil
	case <-l.listener.Done():
		return nil, l.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Poll returns the next player, if one has joined.
func (l *Listener) Poll() (*Conn, bool) {
	c, ok := l.listener.Poll()
	if !ok {
		return nil, false
	}
	return l.endpoint.wrapConn(c), true
}

// Close gives up the code. Connections that were accepted go on; the rest are closed.
func (l *Listener) Close() error {
	l.endpoint.engine.Do(func(now time.Time) { l.listener.End(now, ErrClosed) })
	return nil
}
