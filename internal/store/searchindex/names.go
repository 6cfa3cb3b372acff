package searchindex

import (
	"slices"
	"strings"
)

const (
	// maxCachedSearches is how many expensive name searches are cached and kept current.
	maxCachedSearches = 32
	// minCachedScanCount is how many names a search must scan to be cached.
	minCachedScanCount = 32
)

// A nameIndex finds the slots whose names contain a substring.
type nameIndex struct {
	// byGram maps the hash of an n-gram of up to three bytes to the slots whose names contain one.
	byGram [256]bitset
	// cache is an LRU list, with the most recently used last.
	cache []nameSearch
}

type nameSearch struct {
	text  string
	slots bitset
}

// hashNGrams returns the hashes of text's substrings of one, two and three bytes.
func hashNGrams(text string) bitset {
	hashes := make(bitset, 256/64)
	var window uint32
	for i := range len(text) {
		window = window<<8 | uint32(text[i])
		for size := 1; size <= min(3, i+1); size++ {
			hashes.setBit(window&(1<<(8*size)-1)*0x9E3779B1>>24, true)
		}
	}
	return hashes
}

func (n *nameIndex) updateSlot(s slot, from, to string) {
	changed := hashNGrams(from)
	changed.flipAll(hashNGrams(to))
	for hash := range changed.setBits {
		n.byGram[hash].flipBit(s)
	}
	for i := range n.cache {
		n.cache[i].slots.setBit(s, strings.Contains(to, n.cache[i].text))
	}
}

// findContaining returns the slots in listed whose names in rows contain text, which is folded and
// not empty. The result may alias scratch.
func (n *nameIndex) findContaining(text string, rows []row, listed bitset, scratch *bitset) bitset {
	if i := slices.IndexFunc(n.cache, func(s nameSearch) bool { return s.text == text }); i >= 0 {
		search := n.cache[i]
		n.cache = append(slices.Delete(n.cache, i, i+1), search)
		return search.slots
	}
	scratch.copyFrom(listed)
	for hash := range hashNGrams(text).setBits {
		scratch.intersectWith(n.byGram[hash])
	}
	scanCount := 0
	for s := range scratch.setBits {
		scanCount++
		if !strings.Contains(rows[s].name, text) {
			scratch.flipBit(s)
		}
	}
	if scanCount >= minCachedScanCount {
		if len(n.cache) == maxCachedSearches {
			n.cache = slices.Delete(n.cache, 0, 1)
		}
		n.cache = append(n.cache, nameSearch{text, slices.Clone(*scratch)})
	}
	return *scratch
}
