//go:build lab

package store_test

import (
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/testing/memorystore"
)

// A randomWriter writes to a store as a server does: under the lock that its follower takes, and
// only to codes that it believes are its own or free.
type randomWriter struct {
	*testNode
	claiming map[wire.Code]bool
}

func (u *randomWriter) writeRandomly(r *rand.Rand, revision wire.Revision) {
	u.mu.Lock()
	defer u.mu.Unlock()
	code := codeOf(r.IntN(40))
	entry := store.Entry{Node: u.ID, MinRestorableRevision: revision, Owner: wire.Key{code[7] % 2}}
	switch previous, taken := u.entries[code]; {
	case u.claiming[code]:
	case previous.Node == u.ID && r.IntN(3) == 0:
		delete(u.entries, code)
		u.Release(code, entry)
	case previous.Node == u.ID, !taken && r.IntN(2) == 0:
		u.entries[code] = entry
		u.Put(code, entry)
	default:
		u.claiming[code] = true
		u.Claim(code, entry, func(err error) {
			u.withLock(func() {
				delete(u.claiming, code)
				if err == nil {
					u.entries[code] = entry
				}
			})
		})
	}
}

// checkConvergence has three nodes contend for a few codes while faults are injected, and then
// checks that they agree.
func checkConvergence(t *testing.T, b backend, seed uint64, faults ...func(store.NodeID)) {
	r := rand.New(rand.NewPCG(seed, 0))
	var writers []*randomWriter
	for id := range store.NodeID(3) {
		writers = append(writers, &randomWriter{joinBackend(t, b, id+1), map[wire.Code]bool{}})
	}
	faults = append(faults, b.Disconnect, b.Reconnect, b.Reconnect, b.Reconnect,
		func(store.NodeID) { b.Stop(); b.Start() }, func(store.NodeID) { b.Stop(); b.StartEmpty() })
	tick := time.Tick(time.Millisecond)
	for revision := range wire.Revision(6000) {
		<-tick
		u := writers[r.IntN(len(writers))]
		u.writeRandomly(r, revision)
		if r.IntN(400) == 0 {
			faults[r.IntN(len(faults))](u.ID)
		}
	}
	for _, u := range writers {
		b.Reconnect(u.ID)
	}
	for _, u := range writers {
		u.waitForRecovery()
	}
	newNode := joinBackend(t, b, 4)
	for _, u := range writers {
		u.waitUntil("all to agree", func() bool { return maps.Equal(u.syncedEntries(), newNode.syncedEntries()) })
	}
}

func TestNodesAgreeAfterChaos(t *testing.T) {
	for seed := range uint64(5) {
		synctest.Test(t, func(t *testing.T) { t.Log("seed", seed); checkConvergence(t, memorystore.New(), seed) })
	}
	var all sync.WaitGroup
	for seed := range uint64(4) {
		all.Go(func() {
			t.Run("Redis", func(t *testing.T) {
				t.Log("seed", seed)
				r := newRealRedis(t)
				rollBack := func(store.NodeID) { r.server.Restore() }
				checkConvergence(t, r, seed, rollBack, rollBack, func(store.NodeID) { r.server.Save() }, func(id store.NodeID) {
					p := r.proxies[id]
					p.dropReplies.Store(true)
					time.AfterFunc(20*time.Millisecond, func() { p.dropReplies.Store(false) })
				})
			})
		})
	}
	all.Wait()
}
