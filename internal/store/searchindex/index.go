package searchindex

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A comparator orders rows, and may report them equal.
type comparator func(a, b *row) int

// compareWithTieBreak compares a and b, and breaks ties by code so that pages do not overlap.
func (o comparator) compareWithTieBreak(a, b *row) int {
	if c := o(a, b); c != 0 {
		return c
	}
	return bytes.Compare(a.code[:], b.code[:])
}

var searchOrders = [...]comparator{
	wire.OrderByPlayers: func(a, b *row) int { return cmp.Compare(b.Players, a.Players) },
	wire.OrderByName:    func(a, b *row) int { return strings.Compare(a.name, b.name) },
	wire.OrderByAge:     func(a, b *row) int { return cmp.Compare(b.Created, a.Created) },
	// This orders the rows that lack the property.
	wire.OrderByProperty: func(_, _ *row) int { return 0 },
}

var matchOrder comparator = func(a, b *row) int {
	return cmp.Or(
		cmp.Compare(min(a.Phase, wire.Loading), min(b.Phase, wire.Loading)),
		cmp.Compare(b.Players, a.Players), cmp.Compare(a.Created, b.Created))
}

// A sortedView holds, in order, the slots of the rows for which includes returns true.
type sortedView struct {
	order    comparator
	includes func(*row) bool
	tree     *btree.BTreeG[slot]
}

// An index holds the secondary indexes of a table, and is updated with every change to its rows.
type index struct {
	rows                        *[]row
	listed, joinable, matchable bitset
	properties                  propertyIndex
	names                       nameIndex

	views []*sortedView
	// Joinable rows have separate views; otherwise a traversal would first skip every full session.
	listedViews, joinableViews [len(searchOrders)]*sortedView
	matchView                  *sortedView

	// These buffers avoid an allocation per query.
	result, scratch bitset
}

func newIndex(rows *[]row) *index {
	x := &index{rows: rows, properties: newPropertyIndex()}
	add := func(o comparator, includes func(*row) bool) *sortedView {
		less := func(a, b slot) bool { return o.compareWithTieBreak(&(*rows)[a], &(*rows)[b]) < 0 }
		x.views = append(x.views, &sortedView{o, includes, btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})})
		return x.views[len(x.views)-1]
	}
	for i, o := range searchOrders {
		x.listedViews[i], x.joinableViews[i] = add(o, isListed), add(o, isJoinable)
	}
	x.matchView = add(matchOrder, func(r *row) bool { return r.matchable })
	return x
}

func isListed(r *row) bool   { return r.Listing != nil }
func isJoinable(r *row) bool { return isListed(r) && r.Joinable }

func (r *row) listedProperties() wire.Properties {
	if !isListed(r) {
		return nil
	}
	return r.Properties
}

// updateSlot replaces the row from with the row to in slot s, and modifies only the affected
// indexes.
func (x *index) updateSlot(s slot, from, to row) {
	var viewsToInsert []*sortedView
	for _, v := range x.views {
		was, is := v.includes(&from), v.includes(&to)
		if was && is && v.order(&from, &to) == 0 {
			continue
		}
		if was {
			v.tree.Delete(s)
		}
		if is {
			viewsToInsert = append(viewsToInsert, v)
		}
	}
	(*x.rows)[s] = to
	for _, v := range viewsToInsert {
		v.tree.Set(s)
	}
	x.listed.setBit(s, isListed(&to))
	x.joinable.setBit(s, isJoinable(&to))
	x.matchable.setBit(s, to.matchable)
	if from.name != to.name {
		x.names.updateSlot(s, from.name, to.name)
	}
	if !maps.Equal(from.listedProperties(), to.listedProperties()) {
		x.properties.updateSlot(s, &from, &to)
	}
}

// filterSlots returns the slots in among that match q. The result is valid until the next call.
func (x *index) filterSlots(q wire.Query, among bitset) bitset {
	x.result.copyFrom(among)
	if q.Joinable {
		x.result.intersectWith(x.joinable)
	}
	for i, f := range q.Filters {
		if f.Is == "!=" {
			x.result.subtractSet(x.slotsInRange(equalRange(f.Property, lobby.ValueOf(f.Value))))
		} else if !slices.ContainsFunc(q.Filters[:i], func(e wire.Filter) bool { return isRangeFilter(e, f.Property) }) {
			x.result.intersectWith(x.slotsInRange(fullRange(f.Property).applyFilters(q.Filters)))
		}
	}
	if name := lobby.FoldText(strings.TrimSpace(q.Name)); name != "" {
		x.result.intersectWith(x.names.findContaining(name, *x.rows, x.listed, &x.scratch))
	}
	return x.result
}

// slotsInRange returns the slots of the cells in s. The result is valid until the next call.
func (x *index) slotsInRange(s cellRange) bitset {
	x.properties.collectSlots(s, &x.scratch, len(*x.rows))
	return x.scratch
}

// visitInOrder calls visit for each slot of matching in q's order, until visit returns false.
func (x *index) visitInOrder(q wire.Query, matching bitset, visit func(slot) bool) {
	v := x.listedViews[q.Order]
	if q.Joinable {
		v = x.joinableViews[q.Order]
	}
	scan := v.tree.Scan
	if q.Reverse {
		scan = v.tree.Reverse
	}
	if q.Order != wire.OrderByProperty {
		scan(matching.filterCallback(visit))
		return
	}

	// Rows that lack the property sort as the empty string: after the numbers and before other
	// strings.
	all, empty := fullRange(q.Property).applyFilters(q.Filters), equalRange(q.Property, lobby.ValueOf(""))
	first, last := all.clipTo(empty.from), all.clipFrom(empty.to)
	if q.Reverse {
		first, last = last, first
	}
	if !x.properties.visitRange(first, q.Reverse, matching.filterCallback(visit)) {
		return
	}
	missingProperty, more := slices.Clone(matching), true
	missingProperty.subtractSet(x.slotsInRange(first))
	missingProperty.subtractSet(x.slotsInRange(last))
	if missingProperty.countBits() > 0 {
		scan(missingProperty.filterCallback(func(s slot) bool { more = visit(s); return more }))
	}
	if more {
		x.properties.visitRange(last, q.Reverse, matching.filterCallback(visit))
	}
}
