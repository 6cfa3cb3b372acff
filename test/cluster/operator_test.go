package cluster

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestBanExpelsMemberDisconnectedFromServer(t *testing.T) {
	for name, nodeDies := range map[string]bool{"on its node": false, "in a session that is restored": true} {
		t.Run(name, func(t *testing.T) {
			runOnFakeTime(t, func(t *testing.T, s *testCluster) {
				s.requireTokens()
				ctx, noOptions, home := t.Context(), session.Options{}, s.Home()
				host := mustSucceed(s.nodes[0].openClientWithSubject("a").Host(ctx, noOptions))
				bannedPlayer := mustSucceed(openAtNode(s.nodes[1], punch.Config{Network: home, Token: tokenFor("b")}, session.Open).Join(ctx, host.Code(), noOptions))
				time.Sleep(5 * time.Second)
				for _, n := range s.nodes {
					s.Partition(home.Site(), n.machine.Site())
				}
				time.Sleep(20 * time.Second)
				panicOnError(bannedPlayer.SendToHost([]byte("still here"), punch.Reliable))
				waitForEvent[session.Message](t, host)
				if nodeDies {
					s.nodes[0].crashServer()
				}
				s.nodes[1].changeRules(func(r *access.Rules) { r.Bans[access.SubjectTarget("b")] = "" })
				waitUntil(t, "the banned member's removal", func() bool { return len(host.Members()) == 1 })
				panicOnError(host.Err())
			})
		})
	}
}

func TestBanEndsAllocationsOnEveryNode(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		s.requireTokens()
		ctx, noOptions, home := t.Context(), session.Options{}, s.Home()
		countAllocations := func() (count float64) {
			for _, n := range s.nodes {
				count += testnet.SumMetric(t, n.metrics, "relay_allocations")
			}
			return count
		}
		host := mustSucceed(s.nodes[0].openClientWithSubject("a").Host(ctx, noOptions))
		mustSucceed(openAtNode(s.nodes[1], punch.Config{Network: home, Token: tokenFor("b"), RelayOnly: true}, session.Open).Join(ctx, host.Code(), noOptions))
		time.Sleep(15 * time.Second)
		// The member can no longer release its allocation itself.
		for _, n := range s.nodes {
			s.Partition(home.Site(), n.machine.Site())
		}
		if count := countAllocations(); count != 2 {
			t.Fatalf("%v allocations before the ban, expected 2", count)
		}
		s.nodes[2].changeRules(func(r *access.Rules) { r.Bans[access.SubjectTarget("b")] = "" })
		time.Sleep(time.Minute)
		if count := countAllocations(); count != 0 {
			t.Errorf("%v allocations after the ban, expected 0", count)
		}
	})
}

func TestConcurrentRuleChangesConverge(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		s.nodes[0].changeRules(func(r *access.Rules) {
			r.Games = []string{"one"}
			panicOnError(s.nodes[1].server.ChangeRules(func(r *access.Rules) error { r.Games = []string{"another"}; return nil }))
		})
		for _, n := range s.nodes[1:] {
			if ours, theirs := s.nodes[0].server.Rules().Games, n.server.Rules().Games; !reflect.DeepEqual(ours, theirs) {
				t.Errorf("one node serves %q, and %s %q", ours, n.name, theirs)
			}
		}
	})
}

func TestNodeNeverRedirectsToItsOwnAddress(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		duplicate := s.nodes[1]
		duplicate.stop()
		duplicate.name = s.nodes[0].name
		duplicate.startServer(true)
		host, joiner := mustSucceed(duplicate.openClient().Host(t.Context(), session.Options{})), s.nodes[0].openClient()
		if _, err := joiner.Join(t.Context(), host.Code(), session.Options{}); err == nil || s.nodes[0].readMetric("joins_total") == 0 {
			t.Errorf("the join ended with %v, and the node counts no failure", err)
		}
		for _, n := range s.nodes {
			if !hasWarning(n, "same_node_host") {
				t.Errorf("a node warns only of %v", n.server.Warnings(time.Now()))
			}
		}
	})
}

func TestNodeWarnsOfPrivateNodeHost(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		n := s.nodes[0]
		n.stop()
		n.name = "10.0.0.5"
		n.startServer(true)
		if !hasWarning(n, "private_node_host") || len(s.nodes[1].server.Warnings(time.Now())) > 0 {
			t.Errorf("it warns of %v, and another of %v", n.server.Warnings(time.Now()), s.nodes[1].server.Warnings(time.Now()))
		}
	})
}

func hasWarning(n *node, kind string) bool {
	return slices.ContainsFunc(n.server.Warnings(time.Now()), func(w daemon.Warning) bool { return w.Kind == kind })
}

func TestSessionSurvivesRollingKeyReplacement(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		members, fresh := s.createLobby(natsim.Random), mustSucceed(serverkey.ParseKeys(serverkey.Seed{}.IssueWorkingKey(nil, time.Now().Add(24*time.Hour)).Format()))
		for _, n := range s.nodes {
			panicOnError(n.server.SetKeys(fresh))
			members = append(members, mustSucceed(n.openClient(natsim.Random).Join(t.Context(), members[0].Code(), session.Options{})))
			time.Sleep(time.Minute)
			expectConsistentSession(t, members...)
		}
		time.Sleep(20 * time.Minute) // for every allocation to need its credentials again
		expectConsistentSession(t, members...)
		s.nodes[0].crashServer()
		expectConsistentSession(t, members...)
		if len(members[0].Members()) != len(members) {
			t.Errorf("members: %+v", members[0].Members())
		}
	})
}

func TestSessionSurvivesRollingKeyRenewal(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		members, listener := s.createLobby(), mustSucceed(s.nodes[0].openEndpoint().Host(t.Context()))
		code := listener.Code()
		for _, n := range s.nodes[1:] {
			panicOnError(n.server.SetKeys(mustSucceed(serverkey.ParseKeys(serverkey.Seed{}.IssueWorkingKey(n.server.Keys(), time.Now().Add(time.Hour)).Format()))))
			members = append(members, mustSucceed(n.openClient().Join(t.Context(), members[0].Code(), session.Options{})))
		}
		s.nodes[0].crashServer()
		expectConsistentSession(t, members...)
		connectPeers(t, listener, s.nodes[1].openEndpoint())
		if listener.Code() != code {
			t.Errorf("the code %s became %s", code, listener.Code())
		}
	})
}

func TestRefusedJoinerDisconnectsImmediately(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		host := mustSucceed(s.nodes[0].openClient().Host(t.Context(), session.Options{Password: "open"}))
		for _, code := range []string{"K7QD-4MZX", host.Code(), host.Code(), host.Code()} {
			_, err := session.Join(t.Context(), s.nodes[1].server.URL().String(), code, session.Options{Endpoint: punch.Config{Network: s.Home(), NoPortMapping: true}})
			time.Sleep(time.Second)
			if err == nil || s.readMetric("clients") != 1 {
				t.Errorf("%d clients after %v", s.readMetric("clients"), err)
			}
		}
	})
}

func TestClosedEndpointDisconnectsImmediately(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		host, joiner := s.nodes[0].openEndpoint(), s.nodes[1].openEndpoint()
		connectPeers(t, mustSucceed(host.Host(t.Context())), joiner)
		panicOnError(joiner.Close())
		panicOnError(host.Close())
		time.Sleep(time.Second)
		if s.readMetric("clients") != 0 {
			t.Errorf("%d clients are left", s.readMetric("clients"))
		}
	})
}
