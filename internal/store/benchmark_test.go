package store_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
)

func listedEntry(i int) store.Entry {
	return store.Entry{Game: wire.Game{Name: "dodgeball"}, Session: wire.SessionID{1}, Listing: &wire.Listing{
		Code: codeOf(i), Name: fmt.Sprint("Friday night ", i), Players: 4, MaxPlayers: 4, Created: 1_700_000_000_000,
		Properties: wire.Properties{"mode": "duel", "region": "eu", "map": "gym", "skill": strconv.Itoa(i % 3000)},
	}}
}

func BenchmarkRedis(b *testing.B) {
	for _, size := range []int{2_500, 25_000} {
		server := redistest.Start(b)
		one, two := joinURL(b, server.URL, 1), joinURL(b, server.URL, 2)
		for i := range size {
			one.Put(codeOf(i), listedEntry(i))
		}
		one.mustSync()
		two.mustSync()
		b.Run(fmt.Sprint("claim/", size), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				one.expectClaim(codeOf(i%size), listedEntry(size+i), nil)
			}
			bytes, _ := server.Client.MemoryUsage(b.Context(), entriesKey).Result()
			b.ReportMetric(float64(bytes)/float64(size), "B/entry")
			bytes, _ = server.Client.MemoryUsage(b.Context(), logKey).Result()
			b.ReportMetric(float64(bytes)/1e6, "MB/log")
		})
		b.Run(fmt.Sprint("new node/", size), func(b *testing.B) {
			for id := store.NodeID(3); b.Loop(); id++ {
				joinURL(b, server.URL, id).Close()
			}
		})
		b.Run(fmt.Sprint("restart empty/", size), func(b *testing.B) {
			var whole time.Duration
			for b.Loop() {
				server.Restart()
				back := time.Now()
				two.expectClaim(x, listedEntry(1), store.ErrTaken)
				whole += time.Since(back)
			}
			b.ReportMetric(whole.Seconds()/float64(b.N), "s/recovery")
			if actual := len(joinURL(b, server.URL, 1<<15).syncedEntries()); actual != size {
				b.Errorf("%d entries are back", actual)
			}
		})
		one.Close()
		two.Close()
	}
}
