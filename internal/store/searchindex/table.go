// Package searchindex indexes one game's listings. It answers searches and quick matches with the same
// results as [lobby.Search], without scanning every listing.
//
// Each listing has a numbered slot. A query's filters yield a bitset of slots, whose size is the
// total. The page comes from traversing a B-tree of slots in the query's order and keeping those in
// the bitset. No index is built per query, so a new query costs the same as a common one.
package searchindex

import (
	"cmp"
	"iter"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// minIndexedSize is the listing count below which a scan is as fast as an index, and uses less
	// memory.
	minIndexedSize = 64
	// maxSlotsPerListing is the ratio of slots to listings above which the slots are compacted.
	maxSlotsPerListing = 32
	// expectedMatchCount is how many matches a caller of Matches typically consumes.
	expectedMatchCount = 8
	// maxPingCandidates bounds the listings that a search by ping examines, since no index serves it.
	maxPingCandidates = 1000
)

type slot = uint32

// A row is the content of a slot. Its Listing is nil if the slot is free.
type row struct {
	*wire.Listing
	code wire.Code
	// name is normalized by [lobby.FoldText].
	name string
	// matchable reports that a quick match may select the listing.
	matchable bool
}

// A Table holds one game's listings. Searches modify it too, so all use needs one exclusive lock.
type Table struct {
	rows  []row
	slots map[wire.Code]slot
	free  []slot
	// index is nil for a small table.
	index *index
}

// New returns an empty table.
func New() *Table { return &Table{slots: map[wire.Code]slot{}} }

// Len is the number of listings.
func (t *Table) Len() int { return len(t.slots) }

// Set adds or replaces the listing for code, which must not be modified afterwards. Matches yields
// it only if matchable is true, and it is joinable and has no password.
func (t *Table) Set(code wire.Code, listing *wire.Listing, matchable bool) {
	t.putRow(row{listing, code, lobby.FoldText(listing.Name), matchable && listing.Joinable && !listing.HasPassword})
}

func (t *Table) putRow(r row) {
	s, listed := t.slots[r.code]
	if !listed {
		if last := len(t.free) - 1; last >= 0 {
			s, t.free = t.free[last], t.free[:last]
		} else {
			s, t.rows = slot(len(t.rows)), append(t.rows, row{})
		}
		t.slots[r.code] = s
	}
	t.replaceRow(s, r)
	if t.index == nil && t.Len() >= minIndexedSize {
		t.index = newIndex(&t.rows)
		for _, s := range t.slots {
			t.index.updateSlot(s, row{}, t.rows[s])
		}
	}
}

func (t *Table) replaceRow(s slot, to row) {
	if t.index == nil {
		t.rows[s] = to
	} else {
		t.index.updateSlot(s, t.rows[s], to)
	}
}

// Remove deletes the listing for code, if there is one.
func (t *Table) Remove(code wire.Code) {
	s, listed := t.slots[code]
	if !listed {
		return
	}
	delete(t.slots, code)
	t.replaceRow(s, row{})
	t.free = append(t.free, s)
	if t.Len()*maxSlotsPerListing < len(t.rows) {
		rows := t.rows
		*t = *New()
		for _, r := range rows {
			if r.Listing != nil {
				t.putRow(r)
			}
		}
	}
}

// Search returns the page of listings that q selects. q must be validated.
func (t *Table) Search(q wire.Query) wire.SearchResponse {
	if t.index == nil {
		return lobby.Search(t.listingsOf(t.occupiedSlots), q)
	}
	matching := t.index.filterSlots(q, t.index.listed)
	if q.UsesPing() {
		return t.searchByPing(q, matching)
	}
	response := wire.SearchResponse{Total: matching.countBits()}
	skip := int(min(int64(q.Offset), int64(response.Total)))
	size := min(response.Total-skip, int(cmp.Or(q.Limit, lobby.MaxPage)))
	if size == 0 {
		return response
	}
	if t.isSortCheaper(response.Total, skip+size) {
		q.Name, q.Filters = "", nil
		return lobby.Search(t.listingsOf(matching.setBits), q)
	}
	response.Listings = make([]wire.Listing, 0, size)
	t.index.visitInOrder(q, matching, func(s slot) bool {
		skip--
		if skip < 0 {
			response.Listings = append(response.Listings, *t.rows[s].Listing)
		}
		return len(response.Listings) < size
	})
	return response
}

// searchByPing is Search among the first maxPingCandidates slots of matching: in the order of q, or the fullest if that is by ping.
func (t *Table) searchByPing(q wire.Query, matching bitset) wire.SearchResponse {
	scanned := q
	if q.Order == wire.OrderByPing {
		scanned.Order, scanned.Reverse = wire.OrderByPlayers, false
	}
	var candidates []*wire.Listing
	if matching.countBits() <= maxPingCandidates {
		candidates = t.listingsOf(matching.setBits)
	} else {
		t.index.visitInOrder(scanned, matching, func(s slot) bool {
			candidates = append(candidates, t.rows[s].Listing)
			return len(candidates) < maxPingCandidates
		})
	}
	q.Name, q.Filters = "", nil
	return lobby.Search(candidates, q)
}

// Matches yields the codes that a quick match with the validated query q may select, best first.
// The caller applies q.MaxPing. It must not use the table during the iteration.
func (t *Table) Matches(q wire.Query) iter.Seq[wire.Code] {
	return func(yield func(wire.Code) bool) {
		visit := func(s slot) bool { return yield(t.rows[s].code) }
		var candidates []slot
		switch {
		case t.index == nil:
			candidates = slices.DeleteFunc(slices.Collect(t.occupiedSlots), func(s slot) bool {
				return !t.rows[s].matchable || len(lobby.FilterListings([]*wire.Listing{t.rows[s].Listing}, q)) == 0
			})
		case q.Name == "" && len(q.Filters) == 0:
			t.index.matchView.tree.Scan(visit)
		default:
			if matching := t.index.filterSlots(q, t.index.matchable); t.isSortCheaper(matching.countBits(), expectedMatchCount) {
				candidates = slices.Collect(matching.setBits)
			} else {
				t.index.matchView.tree.Scan(matching.filterCallback(visit))
			}
		}
		slices.SortFunc(candidates, func(a, b slot) int { return matchOrder.compareWithTieBreak(&t.rows[a], &t.rows[b]) })
		slices.Values(candidates)(visit)
	}
}

// isSortCheaper reports whether sorting matchCount slots costs less than traversing a sorted view
// until neededCount are found. Sorting one slot costs about 64 steps of a traversal.
func (t *Table) isSortCheaper(matchCount, neededCount int) bool {
	return 64*int64(matchCount)*int64(matchCount) <= int64(min(neededCount, matchCount))*int64(t.Len())
}

func (t *Table) occupiedSlots(yield func(slot) bool) {
	for s, r := range t.rows {
		if r.Listing != nil && !yield(slot(s)) {
			return
		}
	}
}

func (t *Table) listingsOf(slots iter.Seq[slot]) (listings []*wire.Listing) {
	for s := range slots {
		listings = append(listings, t.rows[s].Listing)
	}
	return listings
}
