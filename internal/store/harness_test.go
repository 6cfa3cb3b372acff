package store_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/store/redis"
	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
)

// A backend is a store implementation with fault injection.
type backend interface {
	Join(store.Node) store.Store
	Disconnect(store.NodeID)
	Reconnect(store.NodeID)
	Stop()
	Start()
	StartEmpty()
}

// realRedis reaches a server through a proxy for each node, so that one can be cut off.
type realRedis struct {
	t       *testing.T
	server  *redistest.Server
	proxies map[store.NodeID]*proxy
}

func newRealRedis(t *testing.T) *realRedis {
	return &realRedis{t, redistest.Start(t), map[store.NodeID]*proxy{}}
}

func (r *realRedis) Join(node store.Node) store.Store {
	r.proxies[node.ID] = newProxy(r.t, r.server.Address.String())
	return openStore(r.t, "redis://"+r.proxies[node.ID].Addr().String(), node)
}

func (r *realRedis) Disconnect(id store.NodeID) { r.proxies[id].setCut(true) }
func (r *realRedis) Reconnect(id store.NodeID)  { r.proxies[id].setCut(false) }
func (r *realRedis) Stop()                      { r.server.Save(); r.server.Kill() }
func (r *realRedis) Start()                     { r.server.Restore() }
func (r *realRedis) StartEmpty()                { r.server.Restart() }

func openStore(t testing.TB, url string, node store.Node) store.Store {
	t.Helper()
	s, err := redis.Open(t.Context(), redis.Config{URL: url, Node: node})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

type proxy struct {
	net.Listener
	// dropReplies drops Redis's next reply, and closes the connection.
	dropReplies atomic.Bool

	mu    sync.Mutex
	cut   bool
	conns []net.Conn
}

func newProxy(t *testing.T, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{Listener: listener}
	t.Cleanup(func() { p.Close(); p.setCut(true) })
	go func() {
		for client, err := p.Accept(); err == nil; client, err = p.Accept() {
			go p.forwardConn(client, target)
		}
	}()
	return p
}

func (p *proxy) forwardConn(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	p.mu.Lock()
	cut := p.cut
	p.conns = append(p.conns, client, server)
	p.mu.Unlock()
	if cut {
		return
	}
	go func() { _, _ = io.Copy(server, client) }()
	for buffer := make([]byte, 32<<10); ; {
		n, err := server.Read(buffer)
		if err != nil || p.dropReplies.Load() {
			return
		}
		_, _ = client.Write(buffer[:n])
	}
}

func (p *proxy) setCut(cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = cut
	if cut {
		for _, conn := range p.conns {
			conn.Close()
		}
	}
}

// A testNode is a connection to a store, and a follower that records its callbacks.
type testNode struct {
	store.Store
	store.Node
	t testing.TB

	mu       sync.Mutex
	entries  map[wire.Code]store.Entry
	released map[wire.Code]store.Entry
	// changes counts the puts and releases received.
	changes   int
	liveNodes []store.NodeID
	rules     []store.Rules
}

func nodeAt(id store.NodeID, port uint16) store.Node {
	return store.Node{ID: id, Host: "192.0.2.1", Port: port, TLSPort: 443}
}

func joinBackend(t *testing.T, b backend, id store.NodeID) *testNode {
	self := nodeAt(id, uint16(id))
	return followStore(t, b.Join(self), self)
}

func joinURL(t testing.TB, url string, id store.NodeID) *testNode {
	self := nodeAt(id, uint16(id))
	return followStore(t, openStore(t, url, self), self)
}

func followStore(t testing.TB, s store.Store, self store.Node) *testNode {
	n := &testNode{Store: s, Node: self, t: t, entries: map[wire.Code]store.Entry{}, released: map[wire.Code]store.Entry{}}
	s.Follow(n)
	t.Cleanup(func() { s.Close() })
	n.mustSync()
	return n
}

func (n *testNode) withLock(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

func (n *testNode) OnPut(code wire.Code, entry store.Entry) {
	n.withLock(func() { n.entries[code] = entry; n.changes++ })
}

func (n *testNode) OnRelease(code wire.Code, last store.Entry) {
	n.withLock(func() {
		if n.entries[code].Node != n.ID {
			delete(n.entries, code)
		}
		n.released[code] = last
		n.changes++
	})
}

func (n *testNode) OnMembershipChange(nodes []store.Node) {
	n.withLock(func() {
		n.liveNodes = nil
		for _, other := range nodes {
			n.liveNodes = append(n.liveNodes, other.ID)
			if other != nodeAt(other.ID, other.Port) {
				n.t.Errorf("a node arrived as %+v", other)
			}
		}
	})
}

func (n *testNode) OnRulesChange(rules store.Rules) {
	n.withLock(func() { n.rules = append(n.rules, rules) })
}

// waitTimeout only bounds the duration of a failing test.
const waitTimeout = store.OrphanTTL * 3 / 2

func (n *testNode) waitUntil(description string, condition func() bool) {
	n.t.Helper()
	for deadline, tick := time.Now().Add(waitTimeout), time.Tick(5*time.Millisecond); !condition(); <-tick {
		if time.Now().After(deadline) {
			n.t.Fatalf("node %d timed out waiting for %s", n.ID, description)
		}
	}
}

// waitForState waits until condition, called under the node's lock, returns true.
func (n *testNode) waitForState(description string, condition func() bool) {
	n.t.Helper()
	n.waitUntil(description, func() (ok bool) { n.withLock(func() { ok = condition() }); return ok })
}

func (n *testNode) waitForLiveNodes(ids ...store.NodeID) {
	n.t.Helper()
	n.waitForState(fmt.Sprint("the live nodes to be ", ids), func() bool { return slices.Equal(n.liveNodes, ids) })
}

func (n *testNode) waitForHolder(code wire.Code, holder store.NodeID) {
	n.t.Helper()
	n.waitForState(fmt.Sprintf("node %d to hold %v", holder, code), func() bool { return n.entries[code].Node == holder })
}

func (n *testNode) waitForOutage() {
	n.t.Helper()
	n.waitUntil("the outage", func() bool { return !n.Connected() })
}

func waitForResult(call func(done func(error))) error {
	result := make(chan error, 1)
	call(func(err error) { result <- err })
	return <-result
}

// retryWhileUnavailable repeats call while it fails with ErrUnavailable, which a stalled machine
// can cause at any time.
func (n *testNode) retryWhileUnavailable(call func(done func(error))) (err error) {
	n.t.Helper()
	n.waitUntil("the store", func() bool { err = waitForResult(call); return !errors.Is(err, store.ErrUnavailable) })
	return err
}

func (n *testNode) mustSync() {
	n.t.Helper()
	if err := n.retryWhileUnavailable(n.Sync); err != nil {
		n.t.Fatal(err)
	}
}

func (n *testNode) expectClaim(code wire.Code, entry store.Entry, expected error) {
	n.t.Helper()
	if err := n.retryWhileUnavailable(func(done func(error)) { n.Claim(code, entry, done) }); !errors.Is(err, expected) {
		n.t.Fatalf("node %d claimed %v: %v, expected %v", n.ID, code, err, expected)
	}
	if expected == nil {
		n.withLock(func() { delete(n.entries, code) })
	}
}

// waitForRecovery returns once the node can claim new codes. Its only side effect is one release.
func (n *testNode) waitForRecovery() {
	n.t.Helper()
	n.expectClaim(codeOf(-int(n.ID)), lobbyAt(0), nil)
	n.Release(codeOf(-int(n.ID)), lobbyAt(0))
	n.mustSync()
}

// syncedEntries returns the other nodes' entries, after receiving all of their writes.
func (n *testNode) syncedEntries() (entries map[wire.Code]store.Entry) {
	n.t.Helper()
	n.mustSync()
	n.withLock(func() { entries = maps.Clone(n.entries) })
	return entries
}

func codeOf(i int) wire.Code { return wire.Code([]byte(fmt.Sprintf("%08d", i))) }

func lobbyAt(revision wire.Revision) store.Entry {
	return store.Entry{Session: wire.SessionID{1}, MinRestorableRevision: revision}
}
