// Package punchtest runs the real server, and clients behind simulated NATs, inside a game's test
// process. It needs no network and no other process.
//
//	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
//		w.SetConditions(natsim.Conditions{Delay: 40 * time.Millisecond, Loss: 0.05})
//		host := w.Endpoint(w.Home(natsim.PortRestricted), punch.Config{})
//		guest := w.Endpoint(w.Home(natsim.Random), punch.Config{})
//		...
//	})
//
// [Run] uses fake time and [NewWorld] real time. [NewServer] starts only a server, on real sockets,
// for clients in other processes.
//
// Like package httptest, it panics if setup fails.
package punchtest

import (
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A World is a simulated Internet with one server. Until SetConditions is called, the round-trip time
// between any two sites is 50 ms, with no loss.
type World struct {
	*natsim.Internet
	Server *Server
	// ServerSite is where the server runs, for partitions and firewalls.
	ServerSite *natsim.Site

	mu      sync.Mutex
	players []io.Closer
}

// Run runs scenario in a new world on fake time, and then closes the world. The rules of
// [synctest.Test] apply: every goroutine that scenario starts must end, and none may wait for a real
// socket or process.
//
// A client that the game opens itself therefore needs a host of the world as its Config.Network, and
// must be closed. Otherwise synctest reports blocked goroutines.
func Run(t *testing.T, scenario func(t *testing.T, w *World)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := NewWorld(1)
		t.Cleanup(w.Close)
		scenario(t, w)
	})
}

// NewWorld returns a world, which the caller must close. It runs on real time, unless it is created in
// a synctest bubble. seed determines the network's losses, delays and ports; keys, codes and goroutine
// scheduling still vary between runs.
func NewWorld(seed uint64) *World {
	w := &World{Internet: natsim.New(seed)}
	w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond})
	w.ServerSite = w.Site()
	machine := w.ServerSite.Host()
	w.Server = newServer(machine, machine.Addr())
	return w
}

// Endpoint opens a [punch.Endpoint] on machine. [World.Close] closes it.
func (w *World) Endpoint(machine *natsim.Host, config punch.Config) *punch.Endpoint {
	return openClient(w, punch.Open, machine, config)
}

// Client opens a [session.Client] on machine. [World.Close] closes it.
func (w *World) Client(machine *natsim.Host, config punch.Config) *session.Client {
	return openClient(w, session.Open, machine, config)
}

func openClient[P io.Closer](w *World, openPlayer func(string, punch.Config) (P, error), machine *natsim.Host, config punch.Config) P {
	config.Network = machine
	player, err := openPlayer(w.Server.URL, config)
	panicOnError(err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.players = append(w.players, player)
	return player
}

// Close closes the clients that the world opened, the server and the Internet.
func (w *World) Close() {
	w.mu.Lock()
	players := w.players
	w.players = nil
	w.mu.Unlock()

	var closing sync.WaitGroup
	for _, player := range players {
		closing.Go(func() { player.Close() })
	}
	closing.Wait()
	w.Server.Close()
	w.Internet.Close()
}
