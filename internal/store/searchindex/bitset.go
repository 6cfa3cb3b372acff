package searchindex

import "math/bits"

// A bitset has one bit per slot. Slots beyond its length are absent.
type bitset []uint64

func (s bitset) hasBit(i slot) bool { return int(i/64) < len(s) && s[i/64]>>(i%64)&1 != 0 }

func (s *bitset) flipBit(i slot) {
	s.growTo(int(i/64) + 1)
	(*s)[i/64] ^= 1 << (i % 64)
}

func (s *bitset) setBit(i slot, in bool) {
	if s.hasBit(i) != in {
		s.flipBit(i)
	}
}

func (s *bitset) growTo(words int) {
	if missing := words - len(*s); missing > 0 {
		*s = append(*s, make(bitset, missing)...)
	}
}

func (s *bitset) copyFrom(other bitset) { *s = append((*s)[:0], other...) }

func (s *bitset) flipAll(other bitset) {
	s.growTo(len(other))
	words := (*s)[:len(other)]
	for i, word := range other {
		words[i] ^= word
	}
}

func (s *bitset) intersectWith(other bitset) {
	words := (*s)[:min(len(*s), len(other))]
	for i, word := range other[:len(words)] {
		words[i] &= word
	}
	*s = words
}

func (s bitset) subtractSet(other bitset) {
	for i, word := range other[:min(len(s), len(other))] {
		s[i] &^= word
	}
}

func (s bitset) countBits() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

func (s bitset) setBits(yield func(slot) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(slot(i*64 + bits.TrailingZeros64(word))) {
				return
			}
		}
	}
}

// filterCallback wraps visit so that it skips the slots that are not in s.
func (s bitset) filterCallback(visit func(slot) bool) func(slot) bool {
	return func(i slot) bool { return !s.hasBit(i) || visit(i) }
}
