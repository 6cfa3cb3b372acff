package cluster

import (
	"errors"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// Each scenario makes the first node or the store fail, and returns once the cluster has recovered as far
// as it can.
var failureScenarios = map[string]func(*testCluster){
	"a node crashes":  func(s *testCluster) { s.nodes[0].crashServer(); time.Sleep(5 * time.Second) },
	"a node stops":    func(s *testCluster) { s.nodes[0].stop(); time.Sleep(5 * time.Second) },
	"a node restarts": func(s *testCluster) { s.nodes[0].crashServer(); time.Sleep(time.Second); s.nodes[0].startServer(true) },
	"the store is unavailable": func(s *testCluster) {
		s.memory.Stop()
		time.Sleep(time.Minute)
		s.memory.Start()
	},
	"the store restarts empty": func(s *testCluster) {
		s.memory.Stop()
		time.Sleep(time.Minute)
		s.memory.StartEmpty()
	},
	"a node and the store crash": func(s *testCluster) {
		s.memory.Stop()
		s.nodes[0].crashServer()
		time.Sleep(time.Minute)
		s.memory.StartEmpty()
		time.Sleep(store.RecoveryPeriod) // only then is the node known to be dead
	},
	"a node is partitioned from the store": func(s *testCluster) {
		s.memory.Disconnect(s.nodes[0].id)
		time.Sleep(2 * time.Minute)
		s.memory.Reconnect(s.nodes[0].id)
	},
}

func TestGamesSurviveNodeAndStoreFailures(t *testing.T) {
	for name, fail := range failureScenarios {
		for nats, kind := range map[string]natsim.Kind{"direct": natsim.PortRestricted, "relayed": natsim.Random} {
			if name == "a node and the store crash" && nats == "relayed" {
				continue // if that node was their relay too, no path remains to reconnect the peers
			}
			t.Run(name+"/"+nats, func(t *testing.T) {
				runOnFakeTime(t, func(t *testing.T, s *testCluster) {
					members := s.createLobby(kind)
					listener := mustSucceed(s.nodes[0].openEndpoint(kind).Host(t.Context()))
					code := listener.Code()
					a, b := connectPeers(t, listener, s.nodes[1].openEndpoint(kind))
					late, lateEndpoint := s.nodes[2].openClient(), s.nodes[2].openEndpoint()
					time.Sleep(20 * time.Second)

					fail(s)
					recoveredAt := time.Now()
					joined := mustSucceed(late.Join(t.Context(), members[0].Code(), session.Options{}))
					mustSucceed(lateEndpoint.Dial(t.Context(), code))
					if elapsed := time.Since(recoveredAt); elapsed > 5*time.Second {
						t.Errorf("joins took %v", elapsed)
					}
					exchangeMessages(t, a, b)
					expectConsistentSession(t, append(members, joined)...)
					time.Sleep(2 * time.Minute)
					if !members[0].IsHost() || len(joined.Members()) != 5 || listener.Code() != code {
						t.Errorf("the first host hosts: %v; members %+v; code %s", members[0].IsHost(), joined.Members(), listener.Code())
					}
				})
			})
		}
	}
}

func TestNodesServeWithoutTheStore(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		members := s.createLobby()
		s.memory.Stop()
		expectConsistentSession(t, append(members, mustSucceed(s.nodes[1].openClient().Join(t.Context(), members[0].Code(), session.Options{})))...)
		listener := mustSucceed(s.nodes[2].openEndpoint().Host(t.Context()))
		connectPeers(t, listener, s.nodes[2].openEndpoint())
		mustSucceed(s.nodes[1].openClient().QuickMatch(t.Context(), session.Options{}))
		s.memory.StartEmpty()
		connectPeers(t, listener, s.nodes[0].openEndpoint())
	})
}

func TestJoinWaitsForNodeThatReconnectsLateToStore(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		joiner, late := s.nodes[0].openClient(), s.nodes[1]
		s.memory.Stop()
		host := mustSucceed(late.openClient().Host(t.Context(), session.Options{}))
		s.memory.Disconnect(late.id)
		s.memory.Start()
		time.AfterFunc(store.RecoveryPeriod/2, func() { s.memory.Reconnect(late.id) })
		if _, err := joiner.Join(t.Context(), host.Code(), session.Options{}); err != nil {
			t.Error(err)
		}
	})
}

func TestPairWithoutCodeIsRestoredOnOneNode(t *testing.T) {
	for range 6 { // each side picks its next node at random
		runOnFakeTime(t, func(t *testing.T, s *testCluster) {
			home := s.Home(natsim.PortRestricted)
			listener := mustSucceed(s.nodes[0].openEndpoint(natsim.PortRestricted).Host(t.Context()))
			a, b := connectPeers(t, listener, openAtNode(s.nodes[0], punch.Config{Network: home}, punch.Open))
			listener.Close()
			s.nodes[0].crashServer()
			time.Sleep(20 * time.Second)
			home.MoveTo(s.Site(natsim.NAT{Kind: natsim.PortRestricted})) // only a node can now reconnect them
			exchangeMessages(t, a, b)
			if pairs, clients := s.nodes[1].readMetric("pairs")+s.nodes[2].readMetric("pairs"), s.nodes[1].readMetric("clients")*s.nodes[2].readMetric("clients"); pairs != 1 || clients != 0 {
				t.Errorf("%d pairs, and clients on both nodes: %v", pairs, clients != 0)
			}
		})
	}
}

func TestBanSurvivesNodeCrash(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		members, home := s.createLobby(), s.Home()
		bannedPlayer := mustSucceed(openAtNode(s.nodes[1], punch.Config{Network: home}, session.Open).Join(t.Context(), members[0].Code(), session.Options{}))
		time.Sleep(time.Second)
		// The member never receives its ban, and is the first to bring its copy to another node.
		s.Partition(home.Site(), s.nodes[0].machine.Site())
		panicOnError(members[0].Ban(bannedPlayer.Me(), "cheating"))
		time.Sleep(200 * time.Millisecond)
		s.nodes[0].crashServer()
		if ended := waitForEvent[session.Ended](t, bannedPlayer); !errors.Is(ended.Err, session.ErrDropped) {
			t.Errorf("the banned member's session ended with %v", ended.Err)
		}
		expectConsistentSession(t, members...)
		if len(members[0].Members()) != 4 {
			t.Errorf("members: %+v", members[0].Members())
		}
	})
}

func TestClientsSpreadOverLiveNodeAddresses(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		s.nodes[0].crashServer()
		for range 30 {
			endpoint := mustSucceed(punch.Open(s.nodes[1].server.URL().String(), punch.Config{Network: s.Home(), NoPortMapping: true}))
			defer endpoint.Close()
			start := time.Now()
			mustSucceed(endpoint.Host(t.Context()))
			if time.Since(start) > 300*time.Millisecond {
				t.Errorf("hosting took %v", time.Since(start))
			}
		}
		if a, b := s.nodes[1].readMetric("clients"), s.nodes[2].readMetric("clients"); a < 5 || b < 5 || s.readMetric("handshakes") != 0 {
			t.Errorf("the nodes have %d and %d clients, and %d handshakes are unfinished", a, b, s.readMetric("handshakes"))
		}
	})
}
