package searchindex

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// newPingTable returns listingCount listings, in which a fuller session is farther from the only landmark.
func newPingTable(listingCount int) *Table {
	table := New()
	for i := range listingCount {
		table.Set(codeOf(i), &wire.Listing{Code: codeOf(i), Players: i, RTTs: wire.RTTVector{}.Append(0, time.Duration(i+1)*time.Millisecond)}, false)
	}
	return table
}

func TestSearchByPingExaminesOnlyFullestListings(t *testing.T) {
	table, query := newPingTable(maxPingCandidates+200), wire.Query{Order: wire.OrderByPing, RTTs: wire.RTTVector{}.Append(0, 0)}
	if page := table.Search(query); page.Total != maxPingCandidates || page.Listings[0].Code != codeOf(200) {
		t.Errorf("the page has total %d and starts with %+v; expected %d and listing 200", page.Total, page.Listings[0], maxPingCandidates)
	}
	query.Order, query.MaxPing = wire.OrderByPlayers, 210
	if page := table.Search(query); page.Total != 10 || page.Listings[0].Code != codeOf(209) {
		t.Errorf("the page is %+v; expected listings 209 to 200", page)
	}
}

func BenchmarkSearchByPing(b *testing.B) {
	table, query := newPingTable(25_000), wire.Query{Order: wire.OrderByPing, RTTs: wire.RTTVector{}.Append(0, 0)}
	for b.Loop() {
		table.Search(query)
	}
}
