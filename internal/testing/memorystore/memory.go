// Package memorystore is an in-memory [store.Store] for tests. It needs no Redis and works on fake
// time.
package memorystore

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// Memory is the state shared by the nodes of one process. It can fail on demand in the ways that a
// real store does, and works inside a testing/synctest bubble.
type Memory struct {
	mu          sync.Mutex
	conns       map[store.NodeID]*nodeConn
	down        bool
	recoveryEnd time.Time

	// The state that a restart may lose.
	entries map[wire.Code]*store.Entry
	leaders map[wire.Game]store.NodeID
	rules   store.Rules

	// leaseEnds holds when each node's lease ends or ended. A node that is renewing its lease is
	// absent.
	leaseEnds map[store.NodeID]time.Time
	nodes     map[store.NodeID]store.Node
}

// New returns an empty store.
func New() *Memory {
	return &Memory{
		conns: map[store.NodeID]*nodeConn{}, entries: map[wire.Code]*store.Entry{}, leaders: map[wire.Game]store.NodeID{},
		leaseEnds: map[store.NodeID]time.Time{}, nodes: map[store.NodeID]store.Node{},
	}
}

// Join connects a node.
func (m *Memory) Join(node store.Node) store.Store {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, other := range m.nodes {
		if _, expiring := m.leaseEnds[id]; expiring && m.isLive(id) && other.Address() == node.Address() {
			m.endLease(id, 0)
		}
	}
	m.nodes[node.ID], m.conns[node.ID] = node, newNodeConn(m, node.ID)
	m.reconcileNodes()
	return m.conns[node.ID]
}

// Disconnect disconnects the node id from the store, so that its lease expires. Other nodes see a crash,
// even if the node closes its [store.Store] meanwhile.
func (m *Memory) Disconnect(id store.NodeID) {
	m.applyAndReconcile(func() {
		m.conns[id].disconnected = true
		m.endLease(id, store.NodeLease)
	})
}

// Reconnect reconnects the node id after [Memory.Disconnect].
func (m *Memory) Reconnect(id store.NodeID) {
	m.applyAndReconcile(func() {
		m.conns[id].disconnected = false
		delete(m.leaseEnds, id)
	})
}

// Stop makes the store unavailable.
func (m *Memory) Stop() { m.applyAndReconcile(func() { m.down = true }) }

// Start restarts the store with its previous contents.
func (m *Memory) Start() { m.applyAndReconcile(m.beginRecovery) }

// StartEmpty restarts the store with no contents.
func (m *Memory) StartEmpty() {
	m.applyAndReconcile(func() {
		clear(m.entries)
		clear(m.leaders)
		m.rules = store.Rules{}
		m.beginRecovery()
	})
}

func (m *Memory) beginRecovery() {
	m.down, m.recoveryEnd = false, time.Now().Add(store.RecoveryPeriod)
	m.scheduleReconciliation(store.RecoveryPeriod)
}

func (m *Memory) applyAndReconcile(apply func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	apply()
	m.reconcileNodes()
}

func (m *Memory) scheduleReconciliation(wait time.Duration) {
	time.AfterFunc(wait, func() { m.applyAndReconcile(func() {}) })
}

func (m *Memory) endLease(id store.NodeID, wait time.Duration) {
	m.leaseEnds[id] = time.Now().Add(wait)
	m.scheduleReconciliation(wait)
	m.scheduleReconciliation(wait + store.OrphanTTL)
}

func (m *Memory) isRecovering() bool { return time.Now().Before(m.recoveryEnd) }

func (m *Memory) isLive(id store.NodeID) bool {
	leaseEnd, expiring := m.leaseEnds[id]
	return !expiring || time.Now().Before(leaseEnd)
}

// reconcileNodes synchronizes the store with every connected node.
func (m *Memory) reconcileNodes() {
	if m.down {
		return
	}
	for id, leaseEnd := range m.leaseEnds {
		if time.Since(leaseEnd) >= store.OrphanTTL && !m.isRecovering() {
			maps.DeleteFunc(m.entries, func(_ wire.Code, entry *store.Entry) bool { return entry.Node == id })
		}
	}
	for n := range m.connectedNodes {
		n.republishEntries()
	}
	for n := range m.connectedNodes {
		n.catchUp()
	}
}

func (m *Memory) connectedNodes(yield func(*nodeConn) bool) {
	for _, n := range m.conns {
		if n.isConnected() && !yield(n) {
			return
		}
	}
}

// listLiveNodes returns the nodes that hold a lease. During recovery, the nodes in known count as
// live too.
func (m *Memory) listLiveNodes(known []store.Node) (liveNodes []store.Node) {
	for id, node := range m.nodes {
		if m.isLive(id) || m.isRecovering() && slices.Contains(known, node) {
			liveNodes = append(liveNodes, node)
		}
	}
	slices.SortFunc(liveNodes, func(a, b store.Node) int { return cmp.Compare(a.ID, b.ID) })
	return liveNodes
}

func (m *Memory) storeEntry(code wire.Code, entry *store.Entry) {
	m.entries[code] = entry
	for n := range m.connectedNodes {
		n.notifyPut(code, entry)
	}
}

func (m *Memory) releaseEntry(code wire.Code, last *store.Entry) {
	if stored := m.entries[code]; stored != nil && stored.Node != last.Node {
		return
	}
	delete(m.entries, code)
	for n := range m.connectedNodes {
		n.notifyRelease(code, last)
	}
}

func (m *Memory) storeRules(rules store.Rules) {
	if rules.Revision > m.rules.Revision {
		m.rules = rules
		for n := range m.connectedNodes {
			n.notifyRules()
		}
	}
}

func (m *Memory) electLeader(game wire.Game, candidate store.NodeID) store.NodeID {
	if leader, found := m.leaders[game]; found && m.isLive(leader) {
		return leader
	}
	m.leaders[game] = candidate
	time.AfterFunc(store.LeaderTTL, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.leaders[game] == candidate {
			delete(m.leaders, game)
		}
	})
	return candidate
}
