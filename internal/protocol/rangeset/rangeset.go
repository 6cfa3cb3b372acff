// Package rangeset stores a set of sequence numbers as ranges.
package rangeset

import (
	"cmp"
	"slices"
)

// A Set holds disjoint, inclusive ranges [first, last] in ascending order, which
// is also its CBOR form. The zero value is empty. A Set that a peer sent may be
// unordered; its methods then give wrong answers but do not panic.
type Set [][2]uint64

// search returns the index of the first range that ends at or after number.
func (s Set) search(number uint64) int {
	index, _ := slices.BinarySearchFunc(s, number, func(r [2]uint64, number uint64) int { return cmp.Compare(r[1], number) })
	return index
}

// Contains reports whether number is in the set.
func (s Set) Contains(number uint64) bool { return s.ContainsRange(number, number) }

// ContainsRange reports whether every number from first to last is in the set.
func (s Set) ContainsRange(first, last uint64) bool {
	index := s.search(last)
	return index < len(s) && s[index][0] <= first
}

// Add inserts number.
func (s *Set) Add(number uint64) { s.AddRange(number, number) }

// AddRange inserts every number from first to last.
func (s *Set) AddRange(first, last uint64) {
	set := *s
	start := set.search(max(first, 1) - 1)
	end := start
	for end < len(set) && max(set[end][0], 1)-1 <= last {
		first = min(first, set[end][0])
		last = max(last, set[end][1])
		end++
	}
	*s = slices.Replace(set, start, end, [2]uint64{first, last})
}

// ContiguousEnd returns the end of the range that starts at 0, or 0 if there is none.
func (s Set) ContiguousEnd() uint64 {
	if len(s) == 0 || s[0][0] > 0 {
		return 0
	}
	return s[0][1]
}
