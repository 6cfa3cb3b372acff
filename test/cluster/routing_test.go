package cluster

import (
	"errors"
	"sync"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// routingScenarios must pass with any store.
var routingScenarios = map[string]func(*testing.T, *testCluster){
	"a host on one node is joined from another": func(t *testing.T, s *testCluster) {
		listener := mustSucceed(s.nodes[0].openEndpoint(natsim.PortRestricted).Host(t.Context()))
		_, conn := connectPeers(t, listener, s.nodes[1].openEndpoint(natsim.PortRestricted))
		waitUntil(t, "a direct path", func() bool { return conn.Path() == punch.Direct })
		waitUntil(t, "the joiner to leave its first node", func() bool { return s.nodes[1].readMetric("clients") == 0 })
		if joins := s.readMetric("joins_total"); joins != 1 {
			t.Errorf("%d joins were counted", joins)
		}
	},
	"symmetric NATs are relayed": func(t *testing.T, s *testCluster) {
		listener := mustSucceed(s.nodes[2].openEndpoint(natsim.Random).Host(t.Context()))
		a, b := connectPeers(t, listener, s.nodes[1].openEndpoint(natsim.Random))
		waitUntil(t, "a relay", func() bool { return a.Path() == punch.Relay && b.Path() == punch.Relay })
		exchangeMessages(t, a, b)
	},
	"a joiner with only TLS is redirected": func(t *testing.T, s *testCluster) {
		listener, home := mustSucceed(s.nodes[0].openEndpoint().Host(t.Context())), s.Home(natsim.PortRestricted)
		home.Site().FirewallOutbound(natsim.TCP(443))
		a, b := connectPeers(t, listener, openAtNode(s.nodes[1], punch.Config{Network: home}, punch.Open))
		waitUntil(t, "a relay", func() bool { return a.Path() == punch.Relay && b.Path() == punch.Relay })
		exchangeMessages(t, a, b)
	},
	"hosts on two nodes join each other": func(t *testing.T, s *testCluster) {
		a, b := s.nodes[0].openEndpoint(natsim.Sequential), s.nodes[1].openEndpoint(natsim.PortRestricted)
		atA, atB := mustSucceed(a.Host(t.Context())), mustSucceed(b.Host(t.Context()))
		connectPeers(t, atA, b)
		connectPeers(t, atB, a)
		connectPeers(t, atA, s.nodes[2].openEndpoint())
		connectPeers(t, atB, s.nodes[2].openEndpoint())
	},
	"refusals are the same from any node": func(t *testing.T, s *testCluster) {
		host := mustSucceed(s.nodes[0].openClient().Host(t.Context(), session.Options{Password: "open"}))
		old := openAtNode(s.nodes[2], punch.Config{Network: s.Home(), Version: "0"}, session.Open)
		for expected, join := range map[error]func() (*session.Session, error){
			punch.ErrUnknownCode: func() (*session.Session, error) {
				return s.nodes[1].openClient().Join(t.Context(), "K7QD-4MZX", session.Options{})
			},
			punch.ErrWrongPassword: func() (*session.Session, error) {
				return s.nodes[1].openClient().Join(t.Context(), host.Code(), session.Options{})
			},
			punch.ErrVersionMismatch: func() (*session.Session, error) { return old.Join(t.Context(), host.Code(), session.Options{}) },
		} {
			if _, err := join(); !errors.Is(err, expected) {
				t.Errorf("got %v; expected %v", err, expected)
			}
		}
	},
	"a search spans the nodes, and follows changes": func(t *testing.T, s *testCluster) {
		var hosts []*session.Session
		for _, n := range s.nodes {
			hosts = append(hosts, mustSucceed(n.openClient().Host(t.Context(), session.Options{Name: n.name, Public: true})))
		}
		searcher := s.nodes[0].openClient()
		lists := func(total int, first string) func() bool {
			return func() bool {
				page := mustSucceed(searcher.List(t.Context(), session.Query{Order: session.ByName, Reverse: true}))
				return page.Total == total && page.Sessions[0].Name == first
			}
		}
		waitUntil(t, "all three", lists(3, "node2.test"))
		panicOnError(hosts[1].SetName("zebra"))
		hosts[2].Close()
		waitUntil(t, "the changes", lists(2, "zebra"))
	},
	"50 concurrent joins for 5 slots": func(t *testing.T, s *testCluster) {
		host := mustSucceed(s.nodes[0].openClient().Host(t.Context(), session.Options{MaxPlayers: 6}))
		joined := enterConcurrently(s, 50, func(c *session.Client) (*session.Session, error) {
			return c.Join(t.Context(), host.Code(), session.Options{})
		})
		if joined[host.Code()] != 5 {
			t.Errorf("players by code: %v", joined)
		}
	},
	"concurrent quick matches fill their lobbies": func(t *testing.T, s *testCluster) {
		joined := enterConcurrently(s, 24, func(c *session.Client) (*session.Session, error) {
			return c.QuickMatch(t.Context(), session.Options{MaxPlayers: 8})
		})
		for _, players := range joined {
			if players != 8 || len(joined) != 3 {
				t.Fatalf("players by code: %v", joined)
			}
		}
	},
	"a party goes to another node": func(t *testing.T, s *testCluster) {
		party := s.createLobby()
		open := mustSucceed(s.nodes[2].openClient().Host(t.Context(), session.Options{Public: true}))
		waitUntil(t, "the listing", func() bool { return mustSucceed(s.nodes[0].openClient().List(t.Context(), session.Query{})).Total == 1 })
		match := []*session.Session{open, mustSucceed(session.QuickMatch(t.Context(), "", session.Options{Party: party[0]}))}
		for _, member := range party[1:] {
			match = append(match, waitForEvent[session.PartyMoved](t, member).Session)
			waitForEvent[session.Joined](t, match[len(match)-1])
		}
		expectConsistentSession(t, match...)
		expectConsistentSession(t, party...)
	},
	"a stable code follows its host": func(t *testing.T, s *testCluster) {
		identity, codes := punch.NewIdentity(), map[string]bool{}
		for _, n := range s.nodes {
			host := openAtNode(n, punch.Config{Network: s.Home(), Identity: identity}, punch.Open)
			listener := mustSucceed(host.HostWith(t.Context(), punch.HostOptions{StableCode: true}))
			codes[listener.Code()] = true
			connectPeers(t, listener, n.openEndpoint())
		}
		if len(codes) != 1 {
			t.Errorf("codes: %v", codes)
		}
	},
}

// enterConcurrently calls enter for players clients across all nodes simultaneously, and returns the
// number admitted to each code.
func enterConcurrently(s *testCluster, players int, enter func(*session.Client) (*session.Session, error)) map[string]int {
	var clients []*session.Client
	for i := range players {
		clients = append(clients, s.nodes[i%3].openClient())
	}
	var group sync.WaitGroup
	var mu sync.Mutex
	joined := map[string]int{}
	for _, c := range clients {
		group.Go(func() {
			entered, err := enter(c)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				joined[entered.Code()]++
			} else if !errors.Is(err, punch.ErrSessionFull) {
				s.t.Error(err)
			}
		})
	}
	group.Wait()
	return joined
}

func TestRoutingOnMemoryStore(t *testing.T) {
	for name, scenario := range routingScenarios {
		t.Run(name, func(t *testing.T) { runOnFakeTime(t, scenario) })
	}
}
