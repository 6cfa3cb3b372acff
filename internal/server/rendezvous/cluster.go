package rendezvous

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/signaling"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A Cluster configures a server as one node of several.
type Cluster struct {
	// Join connects the node self to the shared store of the service whose public key is root.
	Join func(self store.Node, root [32]byte) (store.Store, error)
	// NodeHost is the name or address that reaches only this node, to which other nodes redirect
	// players. The default is the URL's host if that is an IP address, or else the machine's public
	// address.
	NodeHost string
}

// clusterState is a server's store and view of the other nodes. It is zero for a standalone server.
type clusterState struct {
	store     store.Store
	self      store.Node
	liveNodes atomic.Pointer[[]store.Node]
}

// joinCluster connects to the store in config.Cluster. It returns nil for a standalone server.
func (s *Server) joinCluster(config Config) (*signaling.Cluster, error) {
	if config.Cluster == nil {
		return nil, nil
	}
	host, err := s.selectNodeHost(config)
	if err != nil {
		return nil, err
	}
	self := store.Node{ID: store.NodeID(rand.Uint64() | 1), Host: host, Port: s.url.Port, TLSPort: s.url.TLSPort}
	s.cluster.store, err = config.Cluster.Join(self, s.url.Root)
	if err != nil {
		return nil, err
	}
	s.cluster.self = self
	promauto.With(config.Metrics).NewGaugeFunc(
		prometheus.GaugeOpts{Namespace: "rendezvous", Name: "nodes", Help: "Live nodes of the cluster, as last seen by this node."},
		func() float64 { return float64(len(s.Nodes())) })
	return &signaling.Cluster{Store: s.cluster.store, Self: self, Root: s.url.Root, OnRulesChange: s.rules.mergeShared, OnMembershipChange: func(nodes []store.Node) {
		nodes = slices.SortedFunc(slices.Values(nodes), func(a, b store.Node) int { return cmp.Compare(a.Address(), b.Address()) })
		s.cluster.liveNodes.Store(&nodes)
		config.Log.Info("the service's nodes have changed", zap.Int("nodes", len(nodes)), zap.String("self", self.Address()))
	}}, nil
}

// selectNodeHost returns [Cluster.NodeHost] or its default. It never uses the URL's DNS name, which
// may resolve to any node.
func (s *Server) selectNodeHost(config Config) (string, error) {
	if _, err := netip.ParseAddr(s.url.Host); err == nil || config.Cluster.NodeHost != "" {
		return cmp.Or(config.Cluster.NodeHost, s.url.Host), nil
	}
	local, err := config.Network.Addrs()
	if addr := selectBestAddr(local); err == nil && socket.IsPublic(addr) {
		return addr.String(), nil
	}
	return "", errors.Join(err, fmt.Errorf("this machine has no public address of its own, and %s may resolve to any node; "+
		"give the name or address that reaches this node alone as --node-host", s.url.Host))
}

// Nodes returns the live nodes sorted by address, or nil for a standalone server.
func (s *Server) Nodes() []store.Node {
	if nodes := s.cluster.liveNodes.Load(); nodes != nil {
		return *nodes
	}
	return nil
}

// issueRelayGrants returns the relay credentials for player of game at now. In a cluster it lists
// every node's built-in relay by address, so that peers on different nodes have a relay in common,
// and a relayed game survives a node's failure.
func (s *Server) issueRelayGrants(now time.Time, game string, player access.Player) []wire.RelayGrant {
	grants, nodes := s.relayPool.issueGrants(now, s.Keys(), game, player), s.Nodes()
	i := slices.IndexFunc(grants, func(g wire.RelayGrant) bool { return g.Address == "" })
	if i < 0 || len(nodes) == 0 {
		return grants
	}
	grant := grants[i]
	grants = slices.Delete(grants, i, i+1)
	for _, node := range nodes[:min(len(nodes), wire.MaxRelays-len(grants))] {
		grant.Address, grant.TLSPort = node.Address(), node.TLSPort
		grants = append(grants, grant)
	}
	return grants
}

// listLandmarks returns the addresses of the separate relays that respond, and of the cluster's nodes.
func (s *Server) listLandmarks() (addresses []string) {
	for _, entry := range *s.relayPool.entries.Load() {
		if !entry.isBuiltIn() && entry.status.Load().State != stateUnresponsive {
			addresses = append(addresses, entry.Address)
		}
	}
	for _, node := range s.Nodes() {
		addresses = append(addresses, node.Address())
	}
	return addresses
}

// readHealth returns the store's health. A standalone server is always healthy.
func (m *clusterState) readHealth() store.Health {
	if m.store == nil {
		return store.Healthy
	}
	return m.store.Health()
}

// storeWarnings has the operator's warning for each unhealthy state. The store logs them itself.
var storeWarnings = map[store.Health]daemon.Warning{
	store.Unreachable: {Kind: "redis_down", Logged: true, Text: "this node cannot reach Redis; games go on, " +
		"but the nodes do not learn of each other's new sessions, and cannot take over a dead node's"},
	store.ReadOnly: {Kind: "redis_read_only", Logged: true, Text: "Redis is read-only; games go on, but the nodes do not learn of each other's new sessions; " +
		"make it a master that accepts writes, or give --redis the master's URL"},
	store.OutOfMemory: {Kind: "redis_full", Logged: true, Text: "Redis is out of memory; games go on, " +
		"but the nodes do not learn of each other's new sessions until others end; raise its maxmemory"},
}

func (m *clusterState) closeStore() error {
	if m.store == nil {
		return nil
	}
	return m.store.Close()
}
