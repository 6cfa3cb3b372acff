package store_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

func TestDirectoryMatchesMapModel(t *testing.T) {
	const codes = 6
	games := []wire.Game{{Name: "go"}, {Name: "chess"}}
	rapid.Check(t, func(t *rapid.T) {
		d, expected := store.NewDirectory(), map[wire.Code]store.Entry{}
		draw := func(t *rapid.T) (wire.Code, store.Entry) {
			code := codeOf(rapid.IntRange(0, codes-1).Draw(t, "code"))
			entry := store.Entry{
				Node: store.NodeID(rapid.IntRange(0, 2).Draw(t, "node")), Game: rapid.SampledFrom(games).Draw(t, "game"),
				Session: wire.SessionID{rapid.ByteMax(1).Draw(t, "session")}, Matchable: rapid.Bool().Draw(t, "matchable"),
			}
			if rapid.Bool().Draw(t, "public") {
				entry.Listing = &wire.Listing{Code: code, Joinable: true}
			}
			return code, entry
		}
		count := func(counts func(store.Entry) bool) int {
			return len(expected) - len(slices.DeleteFunc(slices.Collect(maps.Values(expected)), counts))
		}
		t.Repeat(map[string]func(*rapid.T){
			"set":     func(t *rapid.T) { code, entry := draw(t); d.Set(code, entry); expected[code] = entry },
			"release": func(t *rapid.T) { code, _ := draw(t); d.Release(code); delete(expected, code) },
			"": func(t *rapid.T) {
				has := map[wire.Code]store.Entry{}
				for i := range codes {
					if entry, found := d.Find(codeOf(i)); found {
						has[codeOf(i)] = entry
					}
				}
				if !maps.Equal(has, expected) || d.LocalCount() != count(func(e store.Entry) bool { return e.Node == 0 }) {
					t.Fatalf("has %v, of which %d own; expected %v", has, d.LocalCount(), expected)
				}
				for _, game := range games {
					listed := func(e store.Entry) bool { return e.Game == game && e.Listing != nil }
					found, matches := d.Search(game, wire.Query{}).Total, len(slices.Collect(d.Matches(game, wire.Query{})))
					if found != count(listed) || matches != count(func(e store.Entry) bool { return listed(e) && e.Matchable }) {
						t.Fatalf("%v has %d listings and %d matches among %v", game, found, matches, expected)
					}
				}
			},
		})
	})
}
