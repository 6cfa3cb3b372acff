package relay

import (
	"cmp"
	"slices"
)

// maxCounters bounds the keys of a topCounters.
const maxCounters = 2048

// topCounters keeps totals by key in bounded memory. When it exceeds maxCounters keys it discards
// the smaller half.
type topCounters[K comparable] map[K]int64

type counterEntry[K any] struct {
	key   K
	total int64
}

func (t topCounters[K]) addAmount(key K, amount int64) {
	t[key] += amount
	if len(t) <= maxCounters {
		return
	}
	kept := selectLargest(t.listEntries(), maxCounters/2)
	clear(t)
	for _, e := range kept {
		t[e.key] = e.total
	}
}

func (t topCounters[K]) listEntries() []counterEntry[K] {
	entries := make([]counterEntry[K], 0, len(t))
	for key, total := range t {
		entries = append(entries, counterEntry[K]{key, total})
	}
	return entries
}

// selectLargest sorts entries by descending total and returns the first count.
func selectLargest[K any](entries []counterEntry[K], count int) []counterEntry[K] {
	slices.SortFunc(entries, func(a, b counterEntry[K]) int { return cmp.Compare(b.total, a.total) })
	return entries[:min(count, len(entries))]
}
