package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// An affinityTable brings both ends of a pair to one node of a cluster. Members of a lobby follow
// that lobby, but a listener's host may reconnect to any node, and may have released its code. So a
// host that restores a pair claims a code that both ends' nodes can derive, and the joiner is redirected there.
//
// On a standalone server it stays empty.
type affinityTable struct {
	*environment
	codes   *codeRegistry
	clients *clientTable
	// runLocked is Server.runLocked, for the store's callbacks.
	runLocked func(func(now time.Time))

	byPair map[*pair]*pairAffinity
	byCode map[wire.Code]*pair
}

type pairAffinity struct {
	// code is stored, since deriving it again after a key change would give another.
	code wire.Code
	// isClaimed is set if code has been claimed from the store, and so must be released.
	isClaimed bool
}

func newAffinityTable(env *environment, codes *codeRegistry, clients *clientTable, runLocked func(func(time.Time))) *affinityTable {
	return &affinityTable{
		environment: env, codes: codes, clients: clients, runLocked: runLocked,
		byPair: map[*pair]*pairAffinity{}, byCode: map[wire.Code]*pair{},
	}
}

// trackPair returns the affinity of p, a pair outside any lobby, and creates it if needed. It returns nil on a standalone server.
func (t *affinityTable) trackPair(p *pair) *pairAffinity {
	if t.codes.cluster != nil && t.byPair[p] == nil {
		code := t.keys.StableCode(p.host.peerKey(), wire.Game{}, string(wire.Encode([]any{p.id, p.joiner.peerKey()})))
		t.byPair[p], t.byCode[code] = &pairAffinity{code: code}, p
	}
	return t.byPair[p]
}

// restoreEnd handles the return of end to a pair outside any lobby: a host claims the code, and a joiner follows it.
func (t *affinityTable) restoreEnd(now time.Time, end *pairEnd) {
	p := end.pair
	affinity := t.trackPair(p)
	if affinity == nil {
		return
	}
	if end == &p.joiner {
		t.redirectJoiner(now, affinity.code)
		return
	}
	entry, clusterStore := store.Entry{Owner: p.host.peerKey()}, t.codes.cluster.Store
	affinity.isClaimed = true
	clusterStore.Claim(affinity.code, entry, func(error) {
		t.runLocked(func(time.Time) {
			if affinity.isClaimed {
				t.codes.directory.Release(affinity.code)
				clusterStore.Put(affinity.code, entry) // for when an unavailable store returns
			}
		})
	})
}

// redirectJoiner sends the joiner of the pair with code, if any, to the live node that has claimed that code.
func (t *affinityTable) redirectJoiner(now time.Time, code wire.Code) {
	p := t.byCode[code]
	if p == nil || p.joiner.client == nil {
		return
	}
	if entry, _ := t.codes.directory.Find(code); t.codes.isOnLiveNode(entry) {
		t.clients.sendJoinStatus(now, p.joiner.client, p.id, t.codes.redirectTo(entry.Node))
	}
}

// releaseEnd releases the claim of end, which is being detached, and removes the affinity with the last end.
func (t *affinityTable) releaseEnd(end *pairEnd) {
	p := end.pair
	affinity := t.byPair[p]
	if affinity == nil {
		return
	}
	if end == &p.host && affinity.isClaimed {
		affinity.isClaimed = false
		t.codes.cluster.Store.Release(affinity.code, store.Entry{})
	}
	if end.otherEnd().client == nil {
		delete(t.byPair, p)
		delete(t.byCode, affinity.code)
	}
}
