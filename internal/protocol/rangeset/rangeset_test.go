package rangeset

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSetAgreesWithBitmap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		var bitmap [70]bool
		for range rapid.IntRange(0, 40).Draw(t, "additions") {
			first := rapid.Uint64Range(0, 60).Draw(t, "first")
			last := first + rapid.Uint64Range(0, 4).Draw(t, "length")
			set.AddRange(first, last)
			for number := first; number <= last; number++ {
				bitmap[number] = true
			}
		}
		rangeCount, contiguous := 0, true
		for number, present := range bitmap {
			if present && (number == 0 || !bitmap[number-1]) {
				rangeCount++
			}
			contiguous = contiguous && present
			if set.Contains(uint64(number)) != present || number > 0 && contiguous != (uint64(number) <= set.ContiguousEnd()) {
				t.Fatalf("%v is wrong about %d", set, number)
			}
			first := max(number-3, 0)
			if set.ContainsRange(uint64(first), uint64(number)) == slices.Contains(bitmap[first:number+1], false) {
				t.Fatalf("%v is wrong about %d to %d", set, first, number)
			}
		}
		if len(set) != rangeCount {
			t.Fatalf("%v has %d ranges, expected %d", set, len(set), rangeCount)
		}
	})
}
