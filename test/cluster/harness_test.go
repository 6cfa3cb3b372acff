package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/testing/memorystore"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// waitTimeout bounds a wait that would otherwise hang a failing test.
const waitTimeout = time.Minute

var listenAddress = netip.MustParseAddrPort("[::]:3478")

// A testCluster is three nodes. The name all.test resolves to all of them, and each has its own name too.
type testCluster struct {
	*natsim.Internet
	t     *testing.T
	nodes [3]*node
	// memory is nil with Redis.
	memory *memorystore.Memory
	join   func(store.Node, [32]byte) (store.Store, error)
}

type node struct {
	s       *testCluster
	name    string
	machine *natsim.Host
	id      store.NodeID
	server  *rendezvous.Server
	metrics *prometheus.Registry
	stop    func()
	// rulesFile is empty if the node does not save its rules.
	rulesFile string
}

// runOnFakeTime runs scenario on fake time with the memory store.
func runOnFakeTime(t *testing.T, scenario func(*testing.T, *testCluster)) {
	t.Helper()
	runWithSeed(t, 1, scenario)
}

func runWithSeed(t *testing.T, seed uint64, scenario func(*testing.T, *testCluster)) {
	t.Helper()
	testnet.Run(t, seed, func(w *testnet.World) {
		s := &testCluster{Internet: w.Internet, t: w.T, memory: memorystore.New()}
		s.join = func(self store.Node, _ [32]byte) (store.Store, error) { return s.memory.Join(self), nil }
		scenario(w.T, s.startNodes())
	})
}

func (s *testCluster) startNodes() *testCluster {
	var machines []*natsim.Host
	for i := range s.nodes {
		n := &node{s: s, name: fmt.Sprintf("node%d.test", i), machine: s.Site().Host()}
		s.Name(n.name, n.machine)
		s.nodes[i], machines = n, append(machines, n.machine)
		n.startServer(false)
		s.t.Cleanup(func() { n.stop() })
	}
	s.Name("all.test", machines...)
	waitUntil(s.t, "the nodes to discover each other", func() bool {
		return len(s.nodes[0].server.Nodes()) == 3 && len(s.nodes[1].server.Nodes()) == 3 && len(s.nodes[2].server.Nodes()) == 3
	})
	return s
}

func (n *node) startServer(restarted bool) {
	n.metrics = prometheus.NewRegistry()
	server := mustSucceed(rendezvous.Listen(rendezvous.Config{
		Network: n.machine, Listen: listenAddress, ListenTLS: netip.MustParseAddrPort("[::]:443"),
		PublicHost: "all.test", MaxPerIP: rendezvous.DefaultMaxPerIP, Metrics: n.metrics, Restarted: restarted, RulesFile: n.rulesFile,
		Cluster: &rendezvous.Cluster{NodeHost: n.name, Join: func(self store.Node, root [32]byte) (store.Store, error) {
			n.id = self.ID
			return n.s.join(self, root)
		}},
	}))
	served := make(chan error)
	go func() { served <- server.Serve() }()
	n.server, n.stop = server, func() {
		n.stop = func() {}
		server.Close()
		if err := <-served; err != nil {
			n.s.t.Errorf("%s failed: %v", n.name, err)
		}
	}
}

// crashServer stops n without notifying its clients or the memory store.
func (n *node) crashServer() {
	n.s.memory.Disconnect(n.id)
	n.stop()
}

func (n *node) readMetric(metric string) int {
	return int(testnet.SumMetric(n.s.t, n.metrics, "rendezvous_"+metric))
}

func (s *testCluster) readMetric(metric string) (sum int) {
	for _, n := range s.nodes {
		sum += n.readMetric(metric)
	}
	return sum
}

// openAtNode calls open with config and a server name that resolves only to n, and waits until n has the
// client. The name then resolves to all nodes.
func openAtNode[T interface{ Close() error }](n *node, config punch.Config, open func(string, punch.Config) (T, error)) T {
	s, before := n.s, n.readMetric("clients")
	url := n.server.URL()
	url.Host = fmt.Sprintf("all%d.test", time.Now().UnixNano())
	s.Name(url.Host, n.machine)
	config.NoPortMapping = true
	opened := mustSucceed(open(url.String(), config))
	s.t.Cleanup(func() { opened.Close() })
	waitUntil(s.t, "a link to "+n.name, func() bool { return n.readMetric("clients") > before })
	s.Name(url.Host, s.nodes[0].machine, s.nodes[1].machine, s.nodes[2].machine)
	return opened
}

func (n *node) openClient(kinds ...natsim.Kind) *session.Client {
	return openAtNode(n, punch.Config{Network: n.s.Home(kinds...)}, session.Open)
}

func (n *node) openEndpoint(kinds ...natsim.Kind) *punch.Endpoint {
	return openAtNode(n, punch.Config{Network: n.s.Home(kinds...)}, punch.Open)
}

// createLobby returns a host at the first node and one member that joined through each node, behind NATs
// of kinds.
func (s *testCluster) createLobby(kinds ...natsim.Kind) []*session.Session {
	return s.createLobbyWithOptions(session.Options{}, kinds...)
}

func (s *testCluster) createLobbyWithOptions(options session.Options, kinds ...natsim.Kind) []*session.Session {
	members := []*session.Session{mustSucceed(s.nodes[0].openClient(kinds...).Host(s.t.Context(), options))}
	for _, n := range s.nodes {
		members = append(members, mustSucceed(n.openClient(kinds...).Join(s.t.Context(), members[0].Code(), session.Options{})))
	}
	expectConsistentSession(s.t, members...)
	return members
}

// expectConsistentSession checks that a change by the host reaches all members, and that their messages
// reach the host.
func expectConsistentSession(t *testing.T, members ...*session.Session) {
	t.Helper()
	marker := time.Now().String()
	var host *session.Session
	waitUntil(t, "a host", func() bool {
		for _, m := range members {
			if m.IsHost() {
				host = m
			}
		}
		return host != nil
	})
	panicOnError(host.SetProperty("word", marker))
	for _, m := range members {
		waitUntil(t, "the host's change", func() bool { return m.Info().Properties["word"] == marker })
		panicOnError(m.SendToHost([]byte(marker), punch.Reliable))
		for string(waitForEvent[session.Message](t, host).Data) != marker {
			continue
		}
	}
}

func waitForEvent[E session.Event](t *testing.T, s *session.Session) E {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	for {
		event, err := s.Next(ctx)
		if e, ok := event.(E); ok {
			return e
		} else if err != nil {
			t.Fatalf("member %d had no %T: %v", s.Me(), e, err)
		}
	}
}

func connectPeers(t *testing.T, listener *punch.Listener, joiner *punch.Endpoint) (a, b *punch.Conn) {
	t.Helper()
	b = mustSucceed(joiner.Dial(t.Context(), listener.Code()))
	a = mustSucceed(listener.Accept(t.Context()))
	exchangeMessages(t, a, b)
	return a, b
}

func exchangeMessages(t *testing.T, a, b *punch.Conn) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	for _, pair := range [][2]*punch.Conn{{a, b}, {b, a}} {
		panicOnError(pair[0].Send(ctx, []byte("hello"), punch.Reliable))
		if message, err := pair[1].Receive(ctx); err != nil || string(message.Data) != "hello" {
			t.Fatalf("got %q, %v", message.Data, err)
		}
	}
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
}

func mustSucceed[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}
