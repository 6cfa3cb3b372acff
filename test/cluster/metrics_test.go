package cluster

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func TestJoinsAndMigrationsAreCountedOnceAtSessionNode(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		home := s.nodes[0]
		listener := mustSucceed(home.openEndpoint(natsim.Random).Host(t.Context()))
		connectPeers(t, listener, s.nodes[1].openEndpoint(natsim.FullCone))
		connectPeers(t, listener, s.nodes[2].openEndpoint(natsim.Random))
		time.Sleep(time.Minute)
		for _, nat := range []string{"stable", "random"} {
			if actual := testnet.SumMetric(t, home.metrics, "rendezvous_connections_total", nat); actual != 1 {
				t.Errorf("%v connections from %s NATs", actual, nat)
			}
		}

		members := s.createLobby()
		if joins := s.readMetric("joins_total"); joins != 2+3 {
			t.Errorf("%d joins were counted", joins)
		}
		panicOnError(members[0].HandOver(members[1].Me()))
		waitUntil(t, "the handover", func() bool { return members[1].Host() == members[1].Me() })
		members[1].Close()
		for _, reason := range []string{"handed_over", "host_left"} {
			if actual := testnet.SumMetric(t, home.metrics, "rendezvous_migrations_total", reason); actual != 1 || s.readMetric("migrations_total") != 2 {
				t.Errorf("%v migrations were %s, of %d", actual, reason, s.readMetric("migrations_total"))
			}
		}
	})
}
