package memorystore

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A nodeConn is one node's connection to a [Memory], whose lock guards it.
type nodeConn struct {
	memory               *Memory
	id                   store.NodeID
	disconnected, closed bool

	// The state that this node has written.
	ownEntries map[wire.Code]*store.Entry
	released   map[wire.Code]*store.Entry
	rules      store.Rules

	// The state that the follower will have once the pending callbacks have run.
	remoteEntries map[wire.Code]*store.Entry
	liveNodes     []store.Node
	revision      int64

	follower    store.Follower
	callbacks   []func()
	dispatching bool
	// pendingPuts counts each code's entries among the pending callbacks.
	pendingPuts map[wire.Code]int
}

func newNodeConn(memory *Memory, id store.NodeID) *nodeConn {
	return &nodeConn{
		memory: memory, id: id, ownEntries: map[wire.Code]*store.Entry{}, released: map[wire.Code]*store.Entry{},
		remoteEntries: map[wire.Code]*store.Entry{}, pendingPuts: map[wire.Code]int{},
	}
}

// replicatedEntry returns the fields of e that other nodes receive.
func (n *nodeConn) replicatedEntry(e store.Entry) *store.Entry {
	return &store.Entry{
		Node: n.id, Game: e.Game, Listing: e.Listing,
		Session: e.Session, MinRestorableRevision: e.MinRestorableRevision, Matchable: e.Matchable, Reach: e.Reach, Owner: e.Owner,
	}
}

func (n *nodeConn) acquireLock() (unlock func()) {
	n.memory.mu.Lock()
	return n.memory.mu.Unlock
}

func (n *nodeConn) isConnected() bool { return !n.memory.down && !n.disconnected && !n.closed }

func (n *nodeConn) Connected() bool {
	defer n.acquireLock()()
	return n.isConnected()
}

func (n *nodeConn) Follow(follower store.Follower) {
	defer n.acquireLock()()
	n.follower = follower
	n.startDispatcher()
}

func (n *nodeConn) Claim(code wire.Code, entry store.Entry, done func(error)) {
	defer n.acquireLock()()
	var err error
	switch stored := n.memory.entries[code]; {
	case !n.isConnected(), n.memory.isRecovering() && n.ownEntries[code] == nil:
		err = store.ErrUnavailable
	case stored != nil && stored.Node != n.id && n.memory.isLive(stored.Node) && (entry.Owner == wire.Key{} || entry.Owner != stored.Owner):
		err = store.ErrTaken
	default:
		n.ownEntries[code] = n.replicatedEntry(entry)
		n.memory.storeEntry(code, n.ownEntries[code])
	}
	n.enqueueCallback(func() { done(err) })
}

func (n *nodeConn) Put(code wire.Code, entry store.Entry) {
	defer n.acquireLock()()
	if n.pendingPuts[code] > 0 && n.ownEntries[code] == nil {
		return // A pending callback will report that another node owns the code.
	}
	delete(n.released, code)
	n.ownEntries[code] = n.replicatedEntry(entry)
	if n.isConnected() {
		n.publishEntry(code)
	}
}

func (n *nodeConn) publishEntry(code wire.Code) {
	switch stored := n.memory.entries[code]; {
	case stored != nil && stored.Node != n.id:
		delete(n.remoteEntries, code) // This makes the follower receive the entry again.
		n.notifyPut(code, stored)
	case stored != n.ownEntries[code]:
		n.memory.storeEntry(code, n.ownEntries[code])
	}
}

func (n *nodeConn) Release(code wire.Code, last store.Entry) {
	defer n.acquireLock()()
	if n.ownEntries[code] == nil {
		return
	}
	delete(n.ownEntries, code)
	if n.isConnected() {
		n.memory.releaseEntry(code, n.replicatedEntry(last))
	} else {
		n.released[code] = n.replicatedEntry(last)
	}
}

func (n *nodeConn) Sync(done func(error)) {
	defer n.acquireLock()()
	var err error
	if !n.isConnected() || n.memory.isRecovering() {
		err = store.ErrUnavailable
	}
	n.enqueueCallback(func() { done(err) })
}

func (n *nodeConn) ElectLeader(game wire.Game, done func(store.NodeID, error)) {
	defer n.acquireLock()()
	if !n.isConnected() {
		n.enqueueCallback(func() { done(0, store.ErrUnavailable) })
		return
	}
	leader := n.memory.electLeader(game, n.id)
	n.enqueueCallback(func() { done(leader, nil) })
}

func (n *nodeConn) PublishRules(rules store.Rules) {
	defer n.acquireLock()()
	if rules.Revision > n.rules.Revision {
		n.rules = rules
	}
	if n.isConnected() {
		n.memory.storeRules(rules)
	}
}

func (n *nodeConn) Close() error {
	n.memory.applyAndReconcile(func() {
		switch {
		case n.isConnected():
			n.memory.endLease(n.id, 0)
		case !n.disconnected && !n.closed:
			n.memory.endLease(n.id, store.NodeLease)
		}
		n.closed = true
	})
	return nil
}

// republishEntries writes the changes that the store missed or lost.
func (n *nodeConn) republishEntries() {
	for code, last := range n.released {
		n.memory.releaseEntry(code, last)
	}
	clear(n.released)
	for code := range n.ownEntries {
		n.publishEntry(code)
	}
	n.memory.storeRules(n.rules)
}

// catchUp queues callbacks for the changes that the follower missed.
func (n *nodeConn) catchUp() {
	if liveNodes := n.memory.listLiveNodes(n.liveNodes); !slices.Equal(liveNodes, n.liveNodes) {
		n.liveNodes = liveNodes
		n.enqueueCallback(func() { n.follower.OnMembershipChange(slices.Clone(liveNodes)) })
	}
	for code, entry := range n.memory.entries {
		n.notifyPut(code, entry)
	}
	for code, entry := range n.remoteEntries {
		if n.memory.entries[code] == nil && !n.memory.isRecovering() {
			n.notifyRelease(code, entry)
		}
	}
	n.notifyRules()
}

func (n *nodeConn) notifyPut(code wire.Code, entry *store.Entry) {
	if entry.Node == n.id {
		delete(n.remoteEntries, code)
		return
	}
	delete(n.ownEntries, code)
	if n.remoteEntries[code] == entry {
		return
	}
	n.remoteEntries[code] = entry
	n.pendingPuts[code]++
	n.enqueueCallback(func() {
		n.follower.OnPut(code, *entry)
		defer n.acquireLock()()
		n.pendingPuts[code]--
		if n.pendingPuts[code] == 0 {
			delete(n.pendingPuts, code)
		}
	})
}

func (n *nodeConn) notifyRelease(code wire.Code, last *store.Entry) {
	if n.remoteEntries[code] != nil {
		delete(n.remoteEntries, code)
		n.enqueueCallback(func() { n.follower.OnRelease(code, *last) })
	}
}

func (n *nodeConn) notifyRules() {
	rules := n.memory.rules
	if rules.Revision > n.rules.Revision {
		n.rules = rules
	}
	if rules.Revision > n.revision {
		n.revision = rules.Revision
		n.enqueueCallback(func() { n.follower.OnRulesChange(rules) })
	}
}

func (n *nodeConn) enqueueCallback(callback func()) {
	n.callbacks = append(n.callbacks, callback)
	n.startDispatcher()
}

// startDispatcher keeps one goroutine running for as long as callbacks are pending.
func (n *nodeConn) startDispatcher() {
	if n.dispatching || n.follower == nil {
		return
	}
	n.dispatching = true
	go func() {
		for callbacks := n.takeCallbacks(); callbacks != nil; callbacks = n.takeCallbacks() {
			for _, callback := range callbacks {
				callback()
			}
		}
	}()
}

func (n *nodeConn) takeCallbacks() (callbacks []func()) {
	defer n.acquireLock()()
	callbacks, n.callbacks, n.dispatching = n.callbacks, nil, n.callbacks != nil
	return callbacks
}

func (n *nodeConn) Health() store.Health {
	if n.Connected() {
		return store.Healthy
	}
	return store.Unreachable
}
