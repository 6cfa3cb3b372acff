package store_test

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/store/redis"
	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
)

// redisFaults are the failure scenarios specific to Redis.
var redisFaults = map[string]func(*testing.T, *realRedis){
	"Redis rolls back":            testRollback,
	"Redis is flushed":            func(t *testing.T, r *realRedis) { testDataLossIsRepaired(t, r, "FLUSHALL") },
	"the entries are evicted":     func(t *testing.T, r *realRedis) { testDataLossIsRepaired(t, r, "DEL", entriesKey) },
	"the log is evicted":          func(t *testing.T, r *realRedis) { testDataLossIsRepaired(t, r, "DEL", logKey) },
	"a node misses part of a log": testReloadAfterLogTrim,
	"a reply is lost":             testLostClaimReply,
	"orphans expire":              testOrphansExpire,
	"another key is refused":      testOtherKeyIsRejected,
	"another key connects first":  testOtherKeyConnectsFirst,
}

const (
	entriesKey = "{punchthrough}:entries"
	nodesKey   = "{punchthrough}:nodes"
	logKey     = "{punchthrough}:log"
)

func (r *realRedis) runCommand(command ...any) any {
	r.t.Helper()
	reply, err := r.server.Client.Do(r.t.Context(), command...).Result()
	if err != nil {
		r.t.Fatal(err)
	}
	return reply
}

// A failover to a replica that lagged is the same as a restart from an old snapshot.
func testRollback(t *testing.T, r *realRedis) {
	one, two, watcher := joinBackend(t, r, 1), joinBackend(t, r, 2), joinBackend(t, r, 3)
	moved, changed, ended, begun := codeOf(1), codeOf(2), codeOf(3), codeOf(4)
	owned := store.Entry{Owner: wire.Key{1}}
	one.expectClaim(moved, owned, nil)
	one.expectClaim(changed, lobbyAt(1), nil)
	one.expectClaim(ended, lobbyAt(1), nil)
	r.server.Save()
	two.expectClaim(moved, owned, nil)
	one.expectClaim(changed, lobbyAt(2), nil)
	one.Release(ended, lobbyAt(2))
	one.expectClaim(begun, lobbyAt(2), nil)
	watcher.mustSync()
	watcher.withLock(func() { clear(watcher.released) })

	r.server.Restore()
	watcher.waitForRecovery()
	for _, n := range []*testNode{watcher, joinBackend(t, r, 4)} {
		if actual := n.syncedEntries(); len(actual) != 3 || actual[moved].Node != 2 || actual[changed].MinRestorableRevision != 2 || actual[begun].MinRestorableRevision != 2 {
			t.Errorf("node %d has %+v", n.ID, actual)
		}
	}
	watcher.withLock(func() {
		delete(watcher.released, ended)
		if len(watcher.released) > 0 {
			t.Errorf("live entries were released: %+v", watcher.released)
		}
	})
	if two.syncedEntries()[moved].Node != 0 {
		t.Error("the code went back to its earlier holder")
	}
}

func testDataLossIsRepaired(t *testing.T, r *realRedis, command ...any) {
	one, two := joinBackend(t, r, 1), joinBackend(t, r, 2)
	one.expectClaim(x, lobbyAt(1), nil)
	two.mustSync()
	r.runCommand(command...)
	two.expectClaim(x, lobbyAt(2), store.ErrTaken)
	two.mustSync()
	if two.changes != 1 {
		t.Errorf("the follower received %d changes", two.changes)
	}
}

func testReloadAfterLogTrim(t *testing.T, r *realRedis) {
	one, two := joinBackend(t, r, 1), joinBackend(t, r, 2)
	one.expectClaim(x, lobbyAt(1), nil)
	one.expectClaim(y, lobbyAt(1), nil)
	two.mustSync()
	r.Disconnect(2)
	two.waitForOutage()
	one.Release(x, lobbyAt(2))
	one.expectClaim(z, lobbyAt(1), nil)
	r.runCommand("XTRIM", logKey, "MAXLEN", 1)
	r.Reconnect(2)
	two.waitForState("the differences alone", func() bool {
		return len(two.entries) == 2 && two.entries[z].Node == 1 && two.released[x].Node == 1 && two.changes == 4
	})
}

// A claim that Redis granted, but whose caller was told that it failed, must not hold the code.
func testLostClaimReply(t *testing.T, r *realRedis) {
	one, two := joinBackend(t, r, 1), joinBackend(t, r, 2)
	// A renewal may lose its reply first, and then the claim is never sent.
	one.waitUntil("a claim to be granted with its reply lost", func() bool {
		r.proxies[1].dropReplies.Store(false)
		one.mustSync()
		r.proxies[1].dropReplies.Store(true)
		if err := waitForResult(func(done func(error)) { one.Claim(x, lobbyAt(1), done) }); !errors.Is(err, store.ErrUnavailable) {
			t.Fatalf("the claim gave %v", err)
		}
		return two.syncedEntries()[x].Node == 1
	})
	r.proxies[1].dropReplies.Store(false)
	two.waitForHolder(x, 0)
}

func testOrphansExpire(t *testing.T, r *realRedis) {
	one, two := joinBackend(t, r, 1), joinBackend(t, r, 2)
	one.expectClaim(x, lobbyAt(7), nil)
	two.mustSync()
	one.Close()
	id := binary.BigEndian.AppendUint64(nil, 1)
	lease := []byte(r.runCommand("HGET", nodesKey, id).(string))
	binary.BigEndian.PutUint64(lease, uint64(time.Now().Add(-store.OrphanTTL).UnixMicro()))
	r.runCommand("HSET", nodesKey, id, lease)
	two.waitForState("the release", func() bool { return two.released[x].MinRestorableRevision == 7 })
	if entries, nodes := r.runCommand("HLEN", entriesKey), r.runCommand("HLEN", nodesKey); entries != int64(0) || nodes != int64(1) {
		t.Errorf("Redis holds %d entries and %d nodes", entries, nodes)
	}
}

func (r *realRedis) openWithOtherKey() (store.Store, error) {
	return redis.Open(r.t.Context(), redis.Config{URL: r.server.URL, Node: nodeAt(9, 9), Root: [32]byte{9}})
}

func testOtherKeyIsRejected(t *testing.T, r *realRedis) {
	one := joinBackend(t, r, 1)
	if _, err := r.openWithOtherKey(); !errors.Is(err, redis.ErrOtherRoot) {
		t.Fatalf("beside a live node: %v", err)
	}
	one.Close()
	other, err := r.openWithOtherKey()
	if err != nil {
		t.Fatalf("with no live node: %v", err)
	}
	if err := other.Close(); err != nil {
		t.Error(err)
	}
}

func testOtherKeyConnectsFirst(t *testing.T, r *realRedis) {
	one := joinBackend(t, r, 1)
	r.Disconnect(1)
	one.waitForOutage()
	r.StartEmpty()
	other, err := r.openWithOtherKey()
	if err != nil {
		t.Fatal(err)
	}
	intruder := followStore(t, other, nodeAt(9, 9))
	r.Reconnect(1)
	one.mustSync()
	intruder.waitForOutage()
	one.waitForLiveNodes(1)
}

func TestRedisWithTLSAndPassword(t *testing.T) {
	server := redistest.StartSecure(t)
	one, two := joinURL(t, server.URL, 1), joinURL(t, server.URL, 2)
	one.Put(x, lobbyAt(1))
	two.waitForHolder(x, 1)

	withoutCA, _, _ := strings.Cut(server.URL, "?")
	expectOpenError := func(url, expected string) {
		t.Helper()
		_, err := redis.Open(t.Context(), redis.Config{URL: url, Node: nodeAt(3, 3)})
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "same") {
			t.Errorf("%s: %v, expected %q", url, err, expected)
		}
	}
	expectOpenError(strings.Replace(server.URL, ":open", ":shut", 1), "check the user and password")
	expectOpenError("rediss://"+server.URL[strings.Index(server.URL, "@")+1:], "check the user and password")
	expectOpenError(withoutCA, "certificate")
	expectOpenError(withoutCA+"?ca_file=/no/such/file", "ca_file")
	expectOpenError("redis://"+server.Address.String(), "rediss:// if Redis has TLS")
	expectOpenError("redis://"+redistest.Start(t).Address.String()+"?master_name=main", "must name a Sentinel")
	server.Kill()
	expectOpenError(server.URL, "connection refused")
	if err := one.Close(); err != nil {
		t.Errorf("a node that stops without Redis fails: %v", err)
	}
}
