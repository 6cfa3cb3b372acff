package load_test

import (
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/internal/tool/load"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func mustGet[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newConfig(w *testnet.World, players, sessionSize int) load.Config {
	return load.Config{
		URL: mustGet(wire.ParseServerURL(w.URL)), Network: w.Home(natsim.PortRestricted), Game: wire.Game{Name: "test"},
		Players: players, SessionSize: sessionSize, PlayingPercent: 50, Rate: 1000,
	}
}

func startSwarm(w *testnet.World, config load.Config) *load.Swarm {
	swarm := mustGet(load.Start(w.T.Context(), config))
	w.T.Cleanup(swarm.Close)
	return swarm
}

// traffic is the packets and bytes that a server's machine receives and sends.
type traffic map[string]float64

// measureTraffic returns the server's traffic while action runs, and for a time after.
func measureTraffic(w *testnet.World, after time.Duration, action func()) traffic {
	var mu sync.Mutex
	seen := traffic{}
	stop := w.Tap(func(d natsim.Datagram) {
		way := "in"
		if d.Host == w.Machine {
			way = "out"
		} else if d.To.Addr() != w.Machine.Addr() {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		seen["packets "+way]++
		seen["bytes "+way] += float64(len(d.Data))
		if header, err := wire.ParseHeader(d.Data); err == nil && header.Link.IsPeer() {
			seen["forwarded packets "+way]++
			seen["forwarded bytes "+way] += float64(len(d.Data))
		}
	})
	action()
	time.Sleep(after)
	stop()
	return seen
}

// runSDKSession has four of the SDK's players join one session, each behind a NAT.
func runSDKSession(w *testnet.World, plays bool) {
	var host *session.Session
	for i := range 4 {
		client := mustGet(session.Open(w.URL, punch.Config{Network: w.Home(natsim.PortRestricted), Game: "test"}))
		w.T.Cleanup(func() { client.Close() })
		options := session.Options{PlayerName: fmt.Sprint("player ", i+1), Name: "load test", Public: true, MaxPlayers: 4}
		if host == nil {
			host = mustGet(client.Host(w.T.Context(), options))
		} else {
			mustGet(client.Join(w.T.Context(), host.Code(), options))
		}
		time.Sleep(100 * time.Millisecond)
	}
	if plays {
		mustGet(0, host.Start())
	}
}

func TestSimulatedTrafficMatchesSDK(t *testing.T) {
	phases := []struct {
		name      string
		tolerance float64
	}{{"joining", 0.15}, {"idle", 0.02}, {"returning", 0.15}}
	measure := func(arrive func(w *testnet.World)) (seen []traffic) {
		testnet.Run(t, 1, func(w *testnet.World) {
			w.StartServer()
			seen = append(seen, measureTraffic(w, 10*time.Second, func() { arrive(w) }), measureTraffic(w, 5*time.Minute, func() {}))
			w.StopServer()
			seen = append(seen, measureTraffic(w, 10*time.Second, w.StartServer))
			if sessions, pairs := w.Metric("rendezvous_sessions"), w.Metric("rendezvous_pairs"); sessions != 2 || pairs != 6 {
				t.Errorf("the server holds %v sessions and %v pairs; expected 2 and 6", sessions, pairs)
			}
		})
		return seen
	}
	actual := measure(func(w *testnet.World) {
		var sessions sync.WaitGroup
		sessions.Go(func() { runSDKSession(w, false) })
		sessions.Go(func() { runSDKSession(w, true) })
		sessions.Wait()
	})
	simulated := measure(func(w *testnet.World) {
		startSwarm(w, newConfig(w, 8, 4))
		time.Sleep(time.Second)
	})
	for i, phase := range phases {
		t.Logf("%s\n%v\n%v", phase.name, actual[i], simulated[i])
		for what, expected := range actual[i] {
			if got := simulated[i][what]; math.Abs(got-expected) > expected*phase.tolerance {
				t.Errorf("%s: %v %s, and with the SDK %v", phase.name, got, what, expected)
			}
		}
	}
}
