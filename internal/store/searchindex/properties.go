package searchindex

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A cell is one property value of one listing, or a bound between such cells.
type cell struct {
	property string
	value    lobby.Value
	// side is -1 for a bound before all cells with its value, 1 for a bound after them, and
	// otherwise 0.
	side int8
	slot slot
	code wire.Code
}

func lowerBound(property string, v lobby.Value) cell {
	return cell{property: property, value: v, side: -1}
}
func upperBound(property string, v lobby.Value) cell {
	return cell{property: property, value: v, side: 1}
}

func compareCells(a, b cell) int {
	if c := strings.Compare(a.property, b.property); c != 0 {
		return c
	}
	if c := a.value.Compare(b.value); c != 0 {
		return c
	}
	return cmp.Or(cmp.Compare(a.side, b.side), bytes.Compare(a.code[:], b.code[:]))
}

// A cellRange is the cells of one property between two bounds. It is empty unless from precedes to.
type cellRange struct{ from, to cell }

func fullRange(property string) cellRange {
	first, _ := lobby.ValueOf("0").TypeRange()
	_, beyond := lobby.ValueOf("").TypeRange()
	return cellRange{lowerBound(property, first), lowerBound(property, beyond)}
}

func equalRange(property string, v lobby.Value) cellRange {
	return cellRange{lowerBound(property, v), upperBound(property, v)}
}

func (s cellRange) clipFrom(bound cell) cellRange {
	if compareCells(bound, s.from) > 0 {
		s.from = bound
	}
	return s
}

func (s cellRange) clipTo(bound cell) cellRange {
	if compareCells(bound, s.to) < 0 {
		s.to = bound
	}
	return s
}

// isRangeFilter reports whether f restricts property to one contiguous range, as every operator but "!=" does.
func isRangeFilter(f wire.Filter, property string) bool {
	return f.Property == property && f.Is != "!="
}

// applyFilters returns the part of s that satisfies the filters on its property, ignoring those
// with !=.
func (s cellRange) applyFilters(filters []wire.Filter) cellRange {
	for _, f := range filters {
		if !isRangeFilter(f, s.from.property) {
			continue
		}
		v := lobby.ValueOf(f.Value)
		first, beyond := v.TypeRange()
		s = s.clipFrom(lowerBound(f.Property, first)).clipTo(lowerBound(f.Property, beyond))
		switch equal := equalRange(f.Property, v); f.Is {
		case "<":
			s = s.clipTo(equal.from)
		case "<=":
			s = s.clipTo(equal.to)
		case "=":
			s = s.clipFrom(equal.from).clipTo(equal.to)
		case ">=":
			s = s.clipFrom(equal.from)
		case ">":
			s = s.clipFrom(equal.to)
		}
	}
	return s
}

// A checkpoint holds the slots of all cells of one property that precede at.
type checkpoint struct {
	at    cell
	slots bitset
}

// A propertyIndex holds every cell in order. The slots in a range are those before its end XOR
// those before its start, and each of those sets is a checkpoint plus a short scan.
type propertyIndex struct {
	cells *btree.BTreeG[cell]
	// checkpoints is sorted. A scan adds one after every checkpointSpacing cells without one.
	checkpoints []checkpoint
	walked      []slot
}

// checkpointSpacing returns the cells between checkpoints in a table with slots slots. A property
// that every listing has gets 256 checkpoints, or 32 bytes per listing.
func checkpointSpacing(slots int) int { return max(slots/256, 16) }

func newPropertyIndex() propertyIndex {
	less := func(a, b cell) bool { return compareCells(a, b) < 0 }
	return propertyIndex{cells: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 16})}
}

func (p *propertyIndex) updateSlot(s slot, from, to *row) {
	for c := range differingCells(s, from, to) {
		p.cells.Delete(c)
		p.flipCheckpoints(c)
	}
	for c := range differingCells(s, to, from) {
		p.cells.Set(c)
		p.flipCheckpoints(c)
	}
}

// differingCells yields the cells of r, in slot s, that other does not have.
func differingCells(s slot, r, other *row) iter.Seq[cell] {
	return func(yield func(cell) bool) {
		for property, text := range r.listedProperties() {
			same, has := other.listedProperties()[property]
			if (!has || same != text) && !yield(cell{property: property, value: lobby.ValueOf(text), slot: s, code: r.code}) {
				return
			}
		}
	}
}

// nextCheckpoint returns the index of the first checkpoint after c.
func (p *propertyIndex) nextCheckpoint(c cell) int {
	i, found := slices.BinarySearchFunc(p.checkpoints, c, func(f checkpoint, c cell) int { return compareCells(f.at, c) })
	if found {
		i++
	}
	return i
}

func (p *propertyIndex) flipCheckpoints(c cell) {
	for i := p.nextCheckpoint(c); i < len(p.checkpoints) && p.checkpoints[i].at.property == c.property; i++ {
		p.checkpoints[i].slots.flipBit(c.slot)
	}
}

// collectSlots sets into to the slots of the cells in s. slots is the table's slot count.
func (p *propertyIndex) collectSlots(s cellRange, into *bitset, slots int) {
	// As cells are replaced, checkpoints accumulate in ranges that have few cells.
	if len(p.checkpoints) > 2*p.cells.Len()/checkpointSpacing(slots) {
		p.checkpoints = nil
	}
	into.copyFrom(nil)
	if compareCells(s.from, s.to) < 0 {
		p.flipBefore(s.from, into, checkpointSpacing(slots))
		p.flipBefore(s.to, into, checkpointSpacing(slots))
	}
}

// flipBefore toggles in into the slots of the cells of bound's property that precede bound. It adds
// a checkpoint every spacing cells.
func (p *propertyIndex) flipBefore(bound cell, into *bitset, spacing int) {
	next := p.nextCheckpoint(bound)
	var last checkpoint
	if next > 0 && p.checkpoints[next-1].at.property == bound.property {
		last = p.checkpoints[next-1]
	} else {
		last.at = fullRange(bound.property).from
	}
	walked := p.walked[:0]
	scanBetween(p.cells.Ascend, last.at, bound, func(c cell) bool {
		if len(walked) == spacing {
			last = checkpoint{c, slices.Clone(last.slots)}
			for _, s := range walked {
				last.slots.flipBit(s)
			}
			p.checkpoints, next, walked = slices.Insert(p.checkpoints, next, last), next+1, walked[:0]
		}
		walked = append(walked, c.slot)
		return true
	})
	into.flipAll(last.slots)
	for _, s := range walked {
		into.flipBit(s)
	}
	p.walked = walked
}

// visitRange calls visit for the slots in s, in descending order if reverse is true. It reports
// whether it reached the end without visit returning false.
func (p *propertyIndex) visitRange(s cellRange, reverse bool, visit func(slot) bool) (ended bool) {
	ended = true
	if compareCells(s.from, s.to) >= 0 {
		return ended
	}
	step := func(c cell) bool { ended = visit(c.slot); return ended }
	if reverse {
		scanBetween(p.cells.Descend, s.to, s.from, step)
	} else {
		scanBetween(p.cells.Ascend, s.from, s.to, step)
	}
	return ended
}

// scanBetween uses walk to visit the cells from start up to end. Finding the first cell past end
// beforehand avoids a full comparison per cell.
func scanBetween(walk func(cell, func(cell) bool), start, end cell, visit func(cell) bool) {
	var past cell
	var bounded bool
	walk(end, func(c cell) bool { past, bounded = c, true; return false })
	walk(start, func(c cell) bool {
		return (c.slot != past.slot || c.property != past.property || !bounded) && visit(c)
	})
}
