package punch_test

import (
	"context"
	"encoding/binary"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

type world struct{ *testnet.World }

// runWithServer runs a scenario with the server up.
func runWithServer(t *testing.T, seed uint64, scenario func(t *testing.T, w world)) {
	t.Helper()
	runWithoutServer(t, seed, func(t *testing.T, w world) {
		w.StartServer()
		scenario(t, w)
	})
}

// runWithoutServer leaves starting the server to the scenario.
func runWithoutServer(t *testing.T, seed uint64, scenario func(t *testing.T, w world)) {
	t.Helper()
	testnet.Run(t, seed, func(w *testnet.World) { scenario(w.T, world{w}) })
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w world) openEndpoint(machine *natsim.Host, config punch.Config) *punch.Endpoint {
	w.T.Helper()
	config.Network = machine
	endpoint := must(punch.Open(w.URL, config))
	w.T.Cleanup(func() { endpoint.Close() })
	return endpoint
}

func (w world) startListener(machine *natsim.Host, config punch.Config) *punch.Listener {
	w.T.Helper()
	listener, err := w.openEndpoint(machine, config).Host(w.T.Context())
	if err != nil {
		w.T.Fatal(err)
	}
	return listener
}

// connectPair returns both ends of a new connection.
func (w world) connectPair(listener *punch.Listener, joiner *punch.Endpoint) (hostEnd, joinerEnd *punch.Conn) {
	w.T.Helper()
	joinerEnd, err := joiner.Dial(w.T.Context(), listener.Code())
	if err != nil {
		w.T.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(w.T.Context(), 10*time.Second)
	defer cancel()
	hostEnd, err = listener.Accept(ctx)
	if err != nil {
		w.T.Fatal(err)
	}
	return hostEnd, joinerEnd
}

// A game sends from joiner to host at 100 Hz, and the host echoes.
type game struct {
	t            *testing.T
	host, joiner *punch.Conn
	started      time.Time

	mu        sync.Mutex
	firstEcho time.Duration
	lastEcho  time.Time
	gap       time.Duration
	// paths is the joiner's path history, and since is when the last path was selected.
	paths []punch.Path
	since time.Duration
}

func (w world) startGame(host, joiner *natsim.Host) *game {
	w.T.Helper()
	return w.joinGame(w.startListener(host, punch.Config{}), joiner, punch.Config{}, 100)
}

// joinGame starts a game of size-byte messages, timed from the opening of the joiner's endpoint.
func (w world) joinGame(listener *punch.Listener, machine *natsim.Host, config punch.Config, size int) *game {
	w.T.Helper()
	ctx := w.T.Context()
	g := &game{t: w.T, started: time.Now()}
	var err error
	g.joiner, err = w.openEndpoint(machine, config).Dial(ctx, listener.Code())
	if err != nil {
		w.T.Fatal(err)
	}
	go func() {
		for status := range g.joiner.Changes() {
			g.mu.Lock()
			if len(g.paths) == 0 || g.paths[len(g.paths)-1] != status.Path {
				g.paths, g.since = append(g.paths, status.Path), time.Since(g.started)
			}
			g.mu.Unlock()
		}
	}()
	go func() {
		message := make([]byte, size)
		for n := uint32(0); ctx.Err() == nil && g.joiner.TrySend(message, punch.Unreliable) == nil; n++ {
			binary.BigEndian.PutUint32(message, n)
			sleepUnlessDone(ctx, 10*time.Millisecond)
		}
	}()
	go g.receiveEchoes(ctx, size)
	g.host, err = listener.Accept(ctx)
	if err != nil {
		w.T.Fatal(err)
	}
	go echoMessages(ctx, g.host)
	return g
}

// sleepUnlessDone sleeps, but not past the end of the test, when fake time stops.
func sleepUnlessDone(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func echoMessages(ctx context.Context, conn *punch.Conn) {
	for {
		message, err := conn.Receive(ctx)
		if err != nil || conn.Send(ctx, message.Data, message.Channel) != nil {
			return
		}
	}
}

func (g *game) receiveEchoes(ctx context.Context, size int) {
	for {
		message, err := g.joiner.Receive(ctx)
		if err != nil {
			return
		}
		if len(message.Data) != size {
			g.t.Errorf("an echo of %d bytes, expected %d", len(message.Data), size)
		}
		g.mu.Lock()
		if g.lastEcho.IsZero() {
			g.firstEcho = time.Since(g.started)
		} else {
			g.gap = max(g.gap, time.Since(g.lastEcho))
		}
		g.lastEcho = time.Now()
		g.mu.Unlock()
	}
}

// waitForPath waits until both ends are on path, and reports whether they were within limit.
func (g *game) waitForPath(path punch.Path, limit time.Duration) bool {
	for end := time.Now().Add(limit); g.host.Path() != path || g.joiner.Path() != path; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func (g *game) expectPath(path punch.Path, limit time.Duration) {
	g.t.Helper()
	if !g.waitForPath(path, limit) {
		g.t.Fatalf("not on the %v path after %v: host %+v, joiner %+v", path, limit, g.host.Stats(), g.joiner.Stats())
	}
}

// expectGap runs the game for playing, and fails if the longest gap between echoes since the last call
// exceeds limit.
func (g *game) expectGap(playing, limit time.Duration) {
	g.t.Helper()
	time.Sleep(playing)
	g.mu.Lock()
	defer g.mu.Unlock()
	gap := max(g.gap, time.Since(g.lastEcho))
	g.t.Logf("gap %v, paths %v", gap, g.paths)
	if gap > limit {
		g.t.Errorf("a gap of %v, expected at most %v", gap, limit)
	}
	g.gap = 0
}

func (g *game) expectFirstEcho(limit time.Duration) {
	g.t.Helper()
	time.Sleep(time.Until(g.started.Add(limit + time.Millisecond)))
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.firstEcho == 0 || g.firstEcho > limit {
		g.t.Errorf("first echo after %v (0 is none), expected at most %v", g.firstEcho, limit)
	}
}

func (g *game) pathHistory() ([]punch.Path, time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.paths, g.since
}

func (g *game) expectReason(expected string) {
	g.t.Helper()
	for _, conn := range []*punch.Conn{g.host, g.joiner} {
		if got := conn.Stats().Reason; got != expected {
			g.t.Errorf("the reason is %q, expected %q", got, expected)
		}
	}
}
