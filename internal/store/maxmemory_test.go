package store_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
)

func readUsedMemory(t *testing.T, server *redistest.Server) int {
	t.Helper()
	used, err := strconv.Atoi(server.Client.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
	if err != nil {
		t.Fatal(err)
	}
	return used
}

func TestRedisAtMaxmemoryRecoversWhenSessionsEnd(t *testing.T) {
	t.Parallel()
	const sessionCount, keptCount, headroom = 6000, 100, 2 << 20
	server := redistest.Start(t)
	owner, other := joinURL(t, server.URL, 1), joinURL(t, server.URL, 2)
	limit := readUsedMemory(t, server) + headroom
	if err := server.Client.ConfigSet(t.Context(), "maxmemory", fmt.Sprint(limit)).Err(); err != nil {
		t.Fatal(err)
	}
	entry := lobbyAt(1)
	entry.Listing = &wire.Listing{Properties: wire.Properties{"text": strings.Repeat("x", 1000)}}
	for i := range sessionCount {
		owner.Put(codeOf(i), entry)
	}
	owner.waitUntil("Redis to be full", func() bool { return owner.Health() == store.OutOfMemory })
	if err := waitForResult(func(done func(error)) { owner.Claim(codeOf(sessionCount), entry, done) }); err != nil && !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("a claim failed with %v", err)
	}
	if used := readUsedMemory(t, server); used > limit+headroom {
		t.Errorf("Redis uses %d bytes; expected about %d", used, limit)
	}

	// The sessions that are kept are the last, which Redis had no memory for.
	for i := range sessionCount - keptCount {
		owner.Release(codeOf(i), lobbyAt(1))
	}
	owner.Release(codeOf(sessionCount), lobbyAt(1))
	other.waitForState("exactly the running sessions", func() bool {
		return len(other.entries) == keptCount && other.entries[codeOf(sessionCount-keptCount)].Node == 1
	})
	other.waitForRecovery()
	other.waitUntil("Redis to be healthy", func() bool { return other.Health() == store.Healthy && owner.Health() == store.Healthy })
}
