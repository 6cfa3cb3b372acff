package searchindex

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func codeOf(i int) wire.Code { return wire.Code([]byte(fmt.Sprintf("%08d", i))) }

func pickRandom[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func edgeCaseValue(r *rand.Rand) string {
	if r.IntN(2) == 0 {
		return strconv.Itoa(r.IntN(200) - 20)
	}
	return pickRandom(r, "", " ", "0", "-0", "1e1", "10", " 10", "9.5", "inf", "a", "B", "caf\u00e9", "cafe\u0301", "76561198000000001", "76561198000000002")
}

func edgeCaseName(r *rand.Rand) string {
	return pickRandom(r, "", "Room", "room ", "CAF\u00c9", "cafe\u0301", "o") + pickRandom(r, "", strconv.Itoa(r.IntN(120)))
}

func edgeCaseListing(r *rand.Rand, code wire.Code) *wire.Listing {
	l := &wire.Listing{
		Code: code, Name: edgeCaseName(r), Players: r.IntN(5), Joinable: r.IntN(3) > 0, HasPassword: r.IntN(5) == 0,
		Phase: wire.Phase(r.IntN(4)), Created: r.Int64N(50), Properties: wire.Properties{},
	}
	for i, property := range []string{"a", "b", "c"} {
		if r.IntN(10) >= 4*i {
			l.Properties[property] = edgeCaseValue(r)
		}
	}
	return l
}

func edgeCaseQuery(r *rand.Rand) wire.Query {
	q := wire.Query{
		Name: pickRandom(r, "", "", edgeCaseName(r)), Joinable: r.IntN(2) == 0, Reverse: r.IntN(2) == 0,
		Order: wire.Order(r.IntN(4)), Property: pickRandom(r, "a", "b", "c", "none", ""),
		Offset: pickRandom(r, 0, 0, r.Uint32N(30), r.Uint32N(600), 1<<32-1), Limit: pickRandom[uint32](r, 0, 1, 7),
	}
	for range pickRandom(r, 0, 0, 1, 1, 2, 3) {
		q.Filters = append(q.Filters, wire.Filter{
			Property: pickRandom(r, "a", "a", "b", "c", "none"), Is: pickRandom(r, "=", "!=", "<", "<=", ">", ">="), Value: edgeCaseValue(r),
		})
	}
	return q
}

func TestIndexedResultsEqualLinearScan(t *testing.T) {
	for seed := range testenv.SizeForRace[uint64](4, 1) {
		r := rand.New(rand.NewPCG(seed, 0))
		c, listings := New(), map[wire.Code]*wire.Listing{}
		matchable := func(l *wire.Listing) bool { return l.Created%7 != 0 }
		// The table grows past minIndexedSize, churns, shrinks and grows again.
		for _, removals := range []int{10, 50, 100, 100, 20} {
			for step := range 2000 {
				code := codeOf(r.IntN(700))
				if r.IntN(100) < removals {
					c.Remove(code)
					delete(listings, code)
				} else {
					l := edgeCaseListing(r, code)
					if was := listings[code]; was != nil && r.IntN(2) == 0 {
						l.Name, l.Created, l.Properties = was.Name, was.Created, was.Properties
					}
					c.Set(code, l, matchable(l))
					listings[code] = l
				}
				if step%8 != 0 {
					continue
				}
				q := edgeCaseQuery(r)
				if actual, expected := c.Search(q), lobby.Search(slices.Collect(maps.Values(listings)), q); !reflect.DeepEqual(actual, expected) {
					t.Fatalf("seed %d: %+v found\n%+v, expected\n%+v", seed, q, actual, expected)
				}
				if actual, expected := slices.Collect(c.Matches(q)), scanMatches(listings, q, matchable); !slices.Equal(actual, expected) {
					t.Fatalf("seed %d: %+v matched\n%v, expected\n%v", seed, q, actual, expected)
				}
			}
		}
	}
}

func scanMatches(all map[wire.Code]*wire.Listing, q wire.Query, matchable func(*wire.Listing) bool) (codes []wire.Code) {
	listings := lobby.FilterListings(slices.Collect(maps.Values(all)), q)
	slices.SortFunc(listings, func(a, b *wire.Listing) int {
		return cmp.Or(int(min(a.Phase, wire.Loading))-int(min(b.Phase, wire.Loading)), b.Players-a.Players,
			int(a.Created-b.Created), slices.Compare(a.Code[:], b.Code[:]))
	})
	for _, l := range listings {
		if matchable(l) && l.Joinable && !l.HasPassword {
			codes = append(codes, l.Code)
		}
	}
	return codes
}

// A property whose values only increase, such as a timestamp, leaves stale checkpoints.
func TestNewQueriesHoldBoundedMemory(t *testing.T) {
	const size = 1000
	c := New()
	for i := range 30 * size {
		c.Set(codeOf(i%size), &wire.Listing{Name: fmt.Sprint("room ", i), Properties: wire.Properties{"began": strconv.Itoa(i)}}, true)
		if i%10 == 0 {
			c.Search(wire.Query{Name: strconv.Itoa(i / 10 % 100), Filters: []wire.Filter{{Property: "began", Is: "<", Value: strconv.Itoa(i)}}})
		}
	}
	if checkpoints, names := len(c.index.properties.checkpoints), len(c.index.names.cache); checkpoints == 0 || checkpoints > 3*size/checkpointSpacing(size) || names != maxCachedSearches {
		t.Errorf("%d checkpoints and %d name searches are cached", checkpoints, names)
	}
	for i := range size - 1 {
		c.Remove(codeOf(i))
	}
	if c.index != nil || len(c.rows) > maxSlotsPerListing {
		t.Errorf("one listing keeps %d slots, or an index", len(c.rows))
	}
}

// typicalListing returns a listing with four properties that, like most sessions, is usually full.
func typicalListing(r *rand.Rand, i int) *wire.Listing {
	players := min(1+r.IntN(12), 4)
	return &wire.Listing{
		Code: codeOf(i), Name: fmt.Sprintf("%s %d", pickRandom(r, "Friday night", "Casual", "No camping", "Ranked"), i),
		Players: players, MaxPlayers: 4, Joinable: players < 4, Created: int64(i),
		Properties: wire.Properties{
			"mode": pickRandom(r, "duel", "teams", "flag"), "region": pickRandom(r, "eu", "us", "asia", "oceania"),
			"map": fmt.Sprint("map", r.IntN(12)), "skill": strconv.Itoa(r.IntN(3000)),
		},
	}
}

var sizes = []int{2_500, 25_000, 250_000}

func newFilledTable(r *rand.Rand, size int) (*Table, []*wire.Listing) {
	c, listings := New(), make([]*wire.Listing, size)
	for i := range listings {
		listings[i] = typicalListing(r, i)
		c.Set(listings[i].Code, listings[i], true)
	}
	return c, listings
}

// changePlayerCount simulates a player joining or leaving a random session.
func changePlayerCount(r *rand.Rand, c *Table, listings []*wire.Listing) {
	l := *pickRandom(r, listings...)
	l.Players = min(1+r.IntN(12), 4)
	l.Joinable = l.Players < 4
	c.Set(l.Code, &l, true)
}

func skillRange(r *rand.Rand) []wire.Filter {
	skill := r.IntN(2800)
	return []wire.Filter{
		{Property: "mode", Is: "=", Value: "duel"},
		{Property: "skill", Is: ">=", Value: strconv.Itoa(skill)}, {Property: "skill", Is: "<=", Value: strconv.Itoa(skill + 200)},
	}
}

// Each operation is one change and then one query, with its answer encoded as the server must.
func BenchmarkQueries(b *testing.B) {
	for _, size := range sizes {
		r := rand.New(rand.NewPCG(1, 1))
		c, listings := newFilledTable(r, size)
		run := func(name string, query func()) {
			b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
				for b.Loop() {
					changePlayerCount(r, c, listings)
					query()
				}
			})
		}
		search := func(name string, q func() wire.Query) { run(name, func() { wire.Encode(c.Search(q())) }) }
		match := func(name string, q func() wire.Query) {
			run(name, func() {
				seen := 0
				c.Matches(q())(func(wire.Code) bool { seen++; return seen < expectedMatchCount })
			})
		}
		run("change alone", func() {})
		search("search joinable", func() wire.Query { return wire.Query{Joinable: true} })
		search("search new range", func() wire.Query { return wire.Query{Filters: skillRange(r)} })
		search("search by property", func() wire.Query { return wire.Query{Order: wire.OrderByProperty, Property: "skill"} })
		search("search common name", func() wire.Query { return wire.Query{Name: "night"} })
		search("search new name", func() wire.Query { return wire.Query{Name: pickRandom(r, listings...).Name} })
		search("search last page", func() wire.Query { return wire.Query{Offset: uint32(size - lobby.MaxPage)} })
		iteration := 0
		search("search costliest", func() wire.Query {
			iteration++ // cycle through more substrings of a common name than are cached
			from := iteration % 7
			q := wire.Query{Name: "friday night"[from : from+1+iteration/7%6], Order: wire.OrderByProperty, Property: "skill", Offset: uint32(size / 5)}
			for range 16 {
				q.Filters = append(q.Filters, wire.Filter{Property: "skill", Is: "!=", Value: strconv.Itoa(r.IntN(3000))})
			}
			return q
		})
		match("match any", func() wire.Query { return wire.Query{} })
		match("match mode", func() wire.Query { return wire.Query{Filters: skillRange(r)[:1]} })
		match("match new range", func() wire.Query { return wire.Query{Filters: skillRange(r)} })
	}
}

func BenchmarkMemory(b *testing.B) {
	const size = 25_000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for b.Loop() {
		r := rand.New(rand.NewPCG(1, 1))
		c, listings := newFilledTable(r, size)
		for range 100 {
			c.Search(wire.Query{Filters: skillRange(r)})
		}
		with := heap()
		runtime.KeepAlive(c)
		b.ReportMetric((with-heap())/size, "B/listing")
		runtime.KeepAlive(listings)
	}
}
