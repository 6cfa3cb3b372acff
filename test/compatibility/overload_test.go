//go:build linux

package compatibility

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/punchthrough-net/punchthrough/internal/platform/cgroup"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/internal/tool/load"
)

// An exhaustedSystem is always over its CPU quota, so its server queues every player and admits about 10 a second.
type exhaustedSystem struct{ cpuTime atomic.Int64 }

func (s *exhaustedSystem) CPUTime() time.Duration {
	return time.Duration(s.cpuTime.Add(int64(time.Second)))
}

func (*exhaustedSystem) ReadStats() cgroup.CPUStats {
	return cgroup.CPUStats{Quota: 10 * time.Millisecond, Period: 100 * time.Millisecond}
}

func TestReleasedClientsGetInThroughAdmissionQueue(t *testing.T) {
	const playerCount = 30
	requireBuilds(t)
	metrics := prometheus.NewRegistry()
	server := must(rendezvous.Listen(rendezvous.Config{
		Network: socket.System, Seed: serverkey.Seed{1}, Listen: testenv.Address(t), System: &exhaustedSystem{}, Metrics: metrics,
	}))
	var serving sync.WaitGroup
	defer serving.Wait()
	defer server.Close()
	serving.Go(func() { _ = server.Serve() }) // a failure shows as a timeout

	swarm := must(load.Start(t.Context(), load.Config{URL: server.URL(), Players: playerCount, Rate: 1000}))
	defer swarm.Close()
	countQueued := func() float64 { return testnet.SumMetric(t, metrics, "rendezvous_queued_players") }
	waitUntil(t, 10*time.Millisecond, func() error {
		if arrived := countQueued() + testnet.SumMetric(t, metrics, "rendezvous_clients"); arrived < playerCount {
			return fmt.Errorf("%v of %d players have reached the server", arrived, playerCount)
		}
		return nil
	})

	// The released host arrives behind those players, so it repeats its Hello at least once.
	queuedBefore := countQueued()
	host, _ := released.hostTunnel(t, server.URL().String())
	if queuedAfter := countQueued(); queuedAfter > playerCount/4 {
		t.Errorf("the released host has overtaken %v of %v queued players", queuedAfter, queuedBefore)
	}
	if warnings := server.Warnings(time.Now()); !slices.ContainsFunc(warnings, func(w daemon.Warning) bool { return w.Kind == "overloaded" }) {
		t.Errorf("no player has queued; the warnings are %v", warnings)
	}
	requireEchoes(released.joinTunnel(t, host.waitForOutput(`"invite":"(.*?)"`)))
}
