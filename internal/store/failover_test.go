//go:build lab

package store_test

import (
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/store/redis"
	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
)

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	expectErrorHint(t, sentinel.URL, "master_name=")
	checkFailover(t, sentinel)
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, entriesKey)
	expectErrorHint(t, cluster.Replica.URL, "cluster=true")
	checkFailover(t, cluster)
}

func expectErrorHint(t *testing.T, url, option string) {
	url, _, _ = strings.Cut(url, "?")
	if _, err := redis.Open(t.Context(), redis.Config{URL: url, Node: nodeAt(9, 9)}); err == nil || !strings.Contains(err.Error(), option) {
		t.Errorf("without %s: %v", option, err)
	}
}

func checkFailover(t *testing.T, r *redistest.Replicated) {
	one, two := joinURL(t, r.URL, 1), joinURL(t, r.URL, 2)
	const codes = 2000
	for i := range codes {
		one.Put(codeOf(i), lobbyAt(1))
	}
	one.mustSync()
	two.mustSync()
	r.FailOver()
	whole := time.Now()
	two.expectClaim(codeOf(codes), lobbyAt(1), nil)
	t.Logf("a new code was claimed %v after the failover", time.Since(whole))
	two.expectClaim(x, lobbyAt(2), store.ErrTaken)
	one.waitForHolder(codeOf(codes), 2)
	if len(two.syncedEntries()) != codes || two.changes != codes {
		t.Errorf("the follower has %d entries after %d changes", len(two.entries), two.changes)
	}
}
