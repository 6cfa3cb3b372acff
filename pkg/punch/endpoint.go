package punch

import (
	"context"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/dedicated"
	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// closeTimeout is how long Close lets connections finish.
const closeTimeout = 3 * time.Second

// engineRef lets package session build on an Endpoint's engine. The alias keeps the embedded field unexported.
type engineRef = endpoint.Ref

// An Endpoint is one player: a key, a UDP socket and a link to the server. It
// can host and join any number of sessions at once.
type Endpoint struct {
	engineRef
	engine    *endpoint.Endpoint
	dedicated *dedicated.Server
}

// Open returns an endpoint that uses the server at serverURL, which rendezvousd
// prints, or [NoServer]. It does not wait for the server. The endpoint must be closed.
func Open(serverURL string, config Config) (*Endpoint, error) {
	var url wire.ServerURL
	var err error
	if serverURL != NoServer {
		url, err = wire.ParseServerURL(serverURL)
	}
	if err != nil {
		return nil, endpoint.Classify(ErrInvalid, err)
	}
	engineConfig, err := config.buildEngineConfig(url)
	if err != nil {
		return nil, err
	}
	engine, err := endpoint.Open(engineConfig)
	if err != nil {
		return nil, err
	}
	return &Endpoint{engineRef: engine.Ref(), engine: engine, dedicated: dedicated.NewServer(engine)}, nil
}

// Key is the name that peers know this endpoint by.
func (e *Endpoint) Key() Key { return Key(e.engine.Config().Identity.Key()) }

// QueuePosition is this player's position in the queue of a server that has more players arriving
// than it can admit: 1 if it is next, and zero if it is not queued. It is updated every 1 to 8 s.
func (e *Endpoint) QueuePosition() int {
	e.engine.Lock()
	defer e.engine.Unlock()
	return e.engine.QueuePosition(time.Now())
}

// Batch calls queue, and then sends what has been queued on the endpoint's
// connections meanwhile, in as few packets and system calls as can be. Without
// it another goroutine is woken to send, and may start before the last is queued.
// Use it around a server's tick; queue should not wait for anything, since sends
// from other goroutines wait for it too.
func (e *Endpoint) Batch(queue func()) { e.engine.Batch(queue) }

// Done is closed once [Endpoint.Close] or [Endpoint.Shutdown] has ended every connection.
func (e *Endpoint) Done() <-chan struct{} { return e.engine.Context().Done() }

// Close is [Endpoint.Shutdown] with 3 s to finish.
func (e *Endpoint) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return e.Shutdown(ctx)
}

// Shutdown closes every listener and connection, and waits until the peers
// have what was sent reliably, or ctx ends. It then frees everything, and
// returns [ErrUndelivered] if reliable messages were still unacknowledged.
func (e *Endpoint) Shutdown(ctx context.Context) error { return e.engine.Shutdown(ctx) }

// waitUntilReady waits until ready or done is closed, or until ctx ends. In the
// last case it calls cancel, under the engine's lock, with ctx's error.
func (e *Endpoint) waitUntilReady(ctx context.Context, ready, done <-chan struct{}, cancel func(now time.Time, contextErr error)) {
	select {
	case <-ready:
	case <-done:
	case <-ctx.Done():
		e.engine.Do(func(now time.Time) { cancel(now, ctx.Err()) })
	}
}
