package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A Cluster makes a server one node of a cluster.
type Cluster struct {
	Store store.Store
	// Self is this node, as registered in Store.
	Self store.Node
	// Root is the key in the cluster's URL.
	Root [32]byte
	// OnRulesChange is called with the operator's rules when any node changes them.
	OnRulesChange func(store.Rules)
	// OnMembershipChange is called with the live nodes when they change, under the server's lock.
	OnMembershipChange func([]store.Node)
}

func (c *Cluster) formatNodeURL(node store.Node) string {
	return wire.ServerURL{Host: node.Host, Port: node.Port, TLSPort: node.TLSPort, Root: c.Root}.String()
}

// A clusterView is what a server knows of the nodes of its cluster.
type clusterView struct {
	Cluster
	selfURL  string
	liveURLs map[store.NodeID]string
}

// storeFaults has the text for players of each unhealthy state of the store.
var storeFaults = map[store.Health]string{
	store.Unreachable: "its session database is unreachable",
	store.ReadOnly:    "its session database is read-only",
	store.OutOfMemory: "its session database is out of memory",
}

// explainWait returns status with the store's fault as its detail, if status tells a client to
// wait and the store has one. v is nil on a standalone server.
func (v *clusterView) explainWait(status wire.Status) wire.Status {
	if v != nil && status.Code == wire.StatusRestoring {
		status.Detail = storeFaults[v.Store.Health()]
	}
	return status
}

// storeAdapter is a [Server] as the receiver of its store's callbacks.
type storeAdapter Server

// OnPut records another node's entry for code, and redirects the local clients that use that code.
func (a *storeAdapter) OnPut(code wire.Code, entry store.Entry) {
	(*Server)(a).runLocked(func(now time.Time) {
		a.codes.directory.Set(code, entry)
		if instance := a.lobbies.Find(code); instance != nil {
			redirect := a.codes.redirectTo(entry.Node)
			if redirect.Code != wire.StatusRedirect {
				redirect = wire.Status{Code: wire.StatusRedirect, Detail: a.codes.nodeURL()} // which makes the members resume
			}
			a.lobbies.Evict(now, instance, redirect)
		}
		a.listeners.affinities.redirectJoiner(now, code)
	})
}

// OnRelease removes another node's entry for code. If last is a lobby's, it becomes a tombstone.
func (a *storeAdapter) OnRelease(code wire.Code, last store.Entry) {
	(*Server)(a).runLocked(func(now time.Time) {
		a.codes.removeRemoteEntry(now, code)
		if last.Session != (wire.SessionID{}) {
			a.lobbies.AddTombstone(last.Session, last.MinRestorableRevision, now.Add(store.OrphanTTL))
		}
	})
}

// OnMembershipChange replaces the set of live nodes.
func (a *storeAdapter) OnMembershipChange(nodes []store.Node) {
	(*Server)(a).runLocked(func(time.Time) {
		cluster := a.codes.cluster
		cluster.liveURLs = map[store.NodeID]string{}
		for _, node := range nodes {
			cluster.liveURLs[node.ID] = cluster.formatNodeURL(node)
		}
		cluster.OnMembershipChange(nodes)
	})
}

// OnRulesChange passes rules to Cluster.OnRulesChange.
func (a *storeAdapter) OnRulesChange(rules store.Rules) { a.codes.cluster.OnRulesChange(rules) }
