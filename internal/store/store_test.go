package store_test

import (
	"errors"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/testing/memorystore"
)

// contract holds the scenarios that every store must pass.
var contract = map[string]func(*testing.T, backend){
	"entries reach other nodes":            testEntriesReplicate,
	"one claim wins":                       testOneConcurrentClaimWins,
	"an owner moves":                       testOwnerMovesBetweenNodes,
	"a put does not take a held code":      testPutDoesNotTakeHeldCode,
	"writes keep their order":              testWritesKeepOrder,
	"a closed node leaves orphans":         testClosedNodeLeavesOrphans,
	"an unresponsive node loses its codes": testUnresponsiveNodeLosesCodes,
	"a successor ends a lease":             testSuccessorEndsLease,
	"one node leads":                       testOneLeaderPerGame,
	"the highest rules win":                testHighestRulesRevisionWins,
	"an outage keeps everything":           func(t *testing.T, b backend) { testOutageChangesNoEntry(t, b, b.Start) },
	"an emptied store is filled again":     func(t *testing.T, b backend) { testOutageChangesNoEntry(t, b, b.StartEmpty) },
	"an emptied store drops dead nodes":    testEmptyRestartDropsDeadNodes,
	"a sync waits for late nodes":          testSyncWaitsForRecovery,
	"writes during an outage are applied":  testWritesDuringOutageApply,
}

func TestMemory(t *testing.T) {
	for name, scenario := range contract {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { scenario(t, memorystore.New()) }) })
	}
}

func TestRedis(t *testing.T) {
	// These mostly wait for leases, so all run at once whatever -parallel says.
	var all sync.WaitGroup
	run := func(name string, test func(*testing.T)) { all.Go(func() { t.Run(name, test) }) }
	for name, scenario := range contract {
		run(name, func(t *testing.T) { scenario(t, newRealRedis(t)) })
	}
	for name, scenario := range redisFaults {
		run(name, func(t *testing.T) { scenario(t, newRealRedis(t)) })
	}
	all.Wait()
}

var x, y, z = codeOf(1), codeOf(2), codeOf(3)

func testEntriesReplicate(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	shared := store.Entry{
		Game:    wire.Game{Name: "go", Version: "2"},
		Listing: &wire.Listing{Code: x, Name: "Café", Players: 2, Properties: wire.Properties{"map": "dust"}, Created: 7},
		Session: wire.SessionID{9}, MinRestorableRevision: 1 << 60, Matchable: true, Reach: wire.ReachabilityCone, Owner: wire.Key{3},
	}
	whole := shared
	whole.Link, whole.ID, whole.Hidden, whole.Password, whole.MaxPlayers = 4, 5, true, wire.Password{6}, 8
	one.Put(x, whole)
	one.mustSync()
	shared.Node = 1
	for _, n := range []*testNode{two, joinBackend(t, b, 3)} {
		if actual := n.syncedEntries(); !reflect.DeepEqual(actual, map[wire.Code]store.Entry{x: shared}) {
			t.Errorf("node %d has %+v", n.ID, actual)
		}
	}
	one.waitForLiveNodes(1, 2, 3)
	one.Release(x, lobbyAt(99))
	two.waitForState("the release", func() bool {
		return len(two.entries) == 0 && two.released[x].MinRestorableRevision == 99 && two.released[x].Node == 1
	})
	one.mustSync()
	if one.changes != 0 {
		t.Errorf("a node received its own writes %d times", one.changes)
	}
}

func testOneConcurrentClaimWins(t *testing.T, b backend) {
	nodes := []*testNode{joinBackend(t, b, 1), joinBackend(t, b, 2), joinBackend(t, b, 3)}
	for i := range 50 {
		errs := make([]error, len(nodes))
		var claims sync.WaitGroup
		for j, n := range nodes {
			claims.Go(func() {
				errs[j] = n.retryWhileUnavailable(func(done func(error)) { n.Claim(codeOf(i), lobbyAt(0), done) })
			})
		}
		claims.Wait()
		winners := 0
		for j, n := range nodes {
			if errs[j] == nil {
				winners++
				continue
			}
			n.withLock(func() {
				if holder := n.entries[codeOf(i)].Node; !errors.Is(errs[j], store.ErrTaken) || holder == 0 || errs[holder-1] != nil {
					t.Errorf("the claims gave %v, and node %d takes %d for the holder", errs, n.ID, holder)
				}
			})
		}
		if winners != 1 {
			t.Fatalf("the claims gave %v", errs)
		}
	}
}

func testOwnerMovesBetweenNodes(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	one.expectClaim(x, store.Entry{Owner: wire.Key{1}}, nil)
	two.expectClaim(x, store.Entry{Owner: wire.Key{2}}, store.ErrTaken)
	two.expectClaim(x, store.Entry{Owner: wire.Key{1}}, nil)
	one.Release(x, store.Entry{})
	one.waitForHolder(x, 2)
	one.mustSync()
	if joinBackend(t, b, 3).syncedEntries()[x].Node != 2 {
		t.Error("the former holder freed the code")
	}
}

func testPutDoesNotTakeHeldCode(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	one.expectClaim(x, lobbyAt(1), nil)
	two.mustSync()
	two.withLock(func() { delete(two.entries, x) })
	two.Put(x, lobbyAt(2))
	two.waitForHolder(x, 1)
	if len(one.syncedEntries()) != 0 {
		t.Error("a put took a held code")
	}
}

func testWritesKeepOrder(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	const codes = 3000 // several batches and pages
	for i := range codes {
		one.Put(codeOf(i), lobbyAt(1))
		if i%3 == 0 {
			one.Claim(codeOf(i), lobbyAt(2), func(error) {})
		}
		one.Release(codeOf(i), lobbyAt(3))
		if i%2 == 0 {
			one.Put(codeOf(i), lobbyAt(4))
		}
	}
	one.mustSync()
	for _, n := range []*testNode{two, joinBackend(t, b, 3)} {
		view := n.syncedEntries()
		for i := range codes {
			if expected := wire.Revision(4 * (1 - i%2)); view[codeOf(i)].MinRestorableRevision != expected {
				t.Fatalf("node %d has %+v under code %d, expected revision %d", n.ID, view[codeOf(i)], i, expected)
			}
		}
	}
}

func testClosedNodeLeavesOrphans(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	one.Put(x, lobbyAt(5))
	if err := one.Close(); err != nil {
		t.Fatal(err)
	}
	if two.syncedEntries()[x].MinRestorableRevision != 5 {
		t.Fatal("the last write was lost")
	}
	two.withLock(func() {
		if len(two.liveNodes) != 1 {
			t.Errorf("the live nodes are %v", two.liveNodes)
		}
	})
	two.expectClaim(x, lobbyAt(6), nil)
	if err := waitForResult(one.Sync); !errors.Is(err, store.ErrUnavailable) || one.Connected() {
		t.Errorf("a closed store said %v", err)
	}
}

func testUnresponsiveNodeLosesCodes(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	one.expectClaim(x, lobbyAt(1), nil)
	one.expectClaim(y, lobbyAt(1), nil)
	two.mustSync()
	b.Disconnect(1)
	one.waitForOutage()
	one.Put(x, lobbyAt(2))
	two.waitForLiveNodes(2)
	two.expectClaim(x, lobbyAt(3), nil)
	b.Reconnect(1)
	one.waitForHolder(x, 2)
	two.waitForLiveNodes(1, 2)
	two.expectClaim(y, lobbyAt(3), store.ErrTaken)
	two.Release(x, lobbyAt(4))
	two.mustSync()
	one.mustSync()
	if two.syncedEntries()[x].Node != 0 {
		t.Error("the code came back to the node that had lost it")
	}
}

func testSuccessorEndsLease(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	one.expectClaim(x, lobbyAt(1), nil)
	b.Disconnect(1)
	one.waitForOutage()
	successor := nodeAt(3, one.Port)
	followStore(t, b.Join(successor), successor)
	two.mustSync()
	two.withLock(func() {
		if !reflect.DeepEqual(two.liveNodes, []store.NodeID{2, 3}) {
			t.Errorf("the live nodes are %v", two.liveNodes)
		}
	})
	two.expectClaim(x, lobbyAt(2), nil)
}

// A slow machine only makes the wait longer.
func testSyncWaitsForRecovery(t *testing.T, b backend) {
	one := joinBackend(t, b, 1)
	b.Stop()
	one.waitForOutage()
	startTime := time.Now()
	b.Start()
	one.mustSync()
	if time.Since(startTime) < store.RecoveryPeriod {
		t.Errorf("Sync succeeded %v after an outage", time.Since(startTime))
	}
}

func testOneLeaderPerGame(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	leader := func(n *testNode, game string) (id store.NodeID) {
		if err := n.retryWhileUnavailable(func(done func(error)) {
			n.ElectLeader(wire.Game{Name: game}, func(leader store.NodeID, err error) { id = leader; done(err) })
		}); err != nil {
			t.Fatal(err)
		}
		return id
	}
	one.waitUntil("both to name the first who asked", func() bool { return leader(one, "go") == 1 && leader(two, "go") == 1 })
	if leader(two, "chess") != 2 {
		t.Error("one game's leader leads another")
	}
	two.waitUntil("the leadership to expire", func() bool { return leader(two, "go") == 2 })
	two.Close()
	if leader(one, "go") != 1 {
		t.Error("a dead node leads")
	}
}

func testHighestRulesRevisionWins(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	high := store.Rules{Revision: 1<<62 + 1, Data: []byte("high")}
	one.PublishRules(high)
	one.mustSync()
	two.PublishRules(store.Rules{Revision: 1 << 62, Data: []byte("low")})
	two.mustSync()
	one.Close()
	b.Stop()
	b.StartEmpty()
	for _, n := range []*testNode{one, two, joinBackend(t, b, 3)} {
		n.waitForState("only the highest rules", func() bool { return reflect.DeepEqual(n.rules, []store.Rules{high}) })
	}
}

func testOutageChangesNoEntry(t *testing.T, b backend, start func()) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	one.expectClaim(x, lobbyAt(1), nil)
	two.expectClaim(y, lobbyAt(1), nil)
	one.mustSync()
	b.Stop()
	one.waitForOutage()
	if err := waitForResult(func(done func(error)) { one.Claim(z, lobbyAt(1), done) }); !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("a claim during the outage gave %v", err)
	}
	time.Sleep(store.NodeLease) // so that every lease has run out
	start()
	one.expectClaim(y, lobbyAt(2), store.ErrTaken)
	two.expectClaim(x, lobbyAt(2), store.ErrTaken)
	for _, n := range []*testNode{one, two} {
		n.withLock(func() {
			if n.changes != 1 || len(n.liveNodes) != 2 {
				t.Errorf("node %d received %d changes, and the live nodes are %v", n.ID, n.changes, n.liveNodes)
			}
		})
	}
	if actual := joinBackend(t, b, 3).syncedEntries(); len(actual) != 2 {
		t.Errorf("a new node finds %v", actual)
	}
}

func testEmptyRestartDropsDeadNodes(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	one.expectClaim(x, lobbyAt(7), nil)
	two.mustSync()
	b.Disconnect(1)
	b.Stop()
	b.StartEmpty()
	two.waitForState("the release", func() bool { return two.released[x].MinRestorableRevision == 7 })
	two.waitForLiveNodes(2)
}

func testWritesDuringOutageApply(t *testing.T, b backend) {
	one, two := joinBackend(t, b, 1), joinBackend(t, b, 2)
	one.expectClaim(x, lobbyAt(1), nil)
	one.expectClaim(y, lobbyAt(1), nil)
	two.mustSync()
	b.Stop()
	one.waitForOutage()
	one.Release(x, lobbyAt(2))
	one.Put(y, lobbyAt(3))
	one.Put(z, lobbyAt(4))
	b.StartEmpty()
	two.waitForState("the writes", func() bool {
		return len(two.entries) == 2 && two.entries[y].MinRestorableRevision == 3 && two.entries[z].MinRestorableRevision == 4 && two.released[x].Node == 1
	})
}

func TestMemoryAppliesTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := memorystore.New()
		one, two := joinBackend(t, memory, 1), joinBackend(t, memory, 2)
		one.expectClaim(x, lobbyAt(1), nil)
		expectDuration := func(expected time.Duration, do func()) {
			t.Helper()
			startTime := time.Now()
			do()
			if time.Since(startTime).Round(100*time.Millisecond) != expected {
				t.Errorf("took %v, expected %v", time.Since(startTime), expected)
			}
		}
		memory.Disconnect(1)
		expectDuration(store.NodeLease, func() { two.waitForLiveNodes(2) })
		expectDuration(store.OrphanTTL, func() { two.waitForHolder(x, 0) })
		memory.Stop()
		memory.Start()
		expectDuration(store.RecoveryPeriod, two.waitForRecovery)
	})
}
