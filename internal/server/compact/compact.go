// Package compact has collections of values that contain their own keys. They
// use less memory than maps, which matters with 200,000 clients.
package compact

import (
	"cmp"
	"hash/maphash"
	"slices"
)

// Keyed is a value that contains its key. The key must not change while the value is in a collection.
type Keyed[K any] interface {
	comparable
	IndexKey() K
}

// A HashIndex finds values by key. It stores only a 64-bit hash of each key,
// since a map's copy of a large key would cost more than the value. On a
// collision, which the random seed makes unpredictable, the later value hides the earlier.
type HashIndex[K comparable, V Keyed[K]] struct {
	seed   maphash.Seed
	values map[uint64]V
}

// NewHashIndex returns an empty index.
func NewHashIndex[K comparable, V Keyed[K]]() HashIndex[K, V] {
	return HashIndex[K, V]{maphash.MakeSeed(), map[uint64]V{}}
}

// Get returns the value with key, or the zero value.
func (x HashIndex[K, V]) Get(key K) (zero V) {
	if value, found := x.values[maphash.Comparable(x.seed, key)]; found && value.IndexKey() == key {
		return value
	}
	return zero
}

// Put adds value, replacing any other with its key.
func (x HashIndex[K, V]) Put(value V) { x.values[maphash.Comparable(x.seed, value.IndexKey())] = value }

// Remove deletes value, unless another value has replaced it.
func (x HashIndex[K, V]) Remove(value V) {
	if sum := maphash.Comparable(x.seed, value.IndexKey()); x.values[sum] == value {
		delete(x.values, sum)
	}
}

// Len returns the number of values.
func (x HashIndex[K, V]) Len() int { return len(x.values) }

// A SortedSet is a slice of values in key order. It is for small collections:
// the smallest map costs as much as 24 elements. The zero value is empty.
type SortedSet[K cmp.Ordered, V Keyed[K]] struct{ values []V }

func (s *SortedSet[K, V]) findIndex(key K) (int, bool) {
	return slices.BinarySearchFunc(s.values, key, func(value V, key K) int { return cmp.Compare(value.IndexKey(), key) })
}

// Get returns the value with key, or the zero value.
func (s *SortedSet[K, V]) Get(key K) (zero V) {
	if i, found := s.findIndex(key); found {
		return s.values[i]
	}
	return zero
}

// Add inserts value, whose key must not be in the set.
func (s *SortedSet[K, V]) Add(value V) {
	i, _ := s.findIndex(value.IndexKey())
	s.values = slices.Insert(s.values, i, value)
}

// Remove deletes the element with the key of value, if there is one.
func (s *SortedSet[K, V]) Remove(value V) {
	if i, found := s.findIndex(value.IndexKey()); found {
		s.values = slices.Delete(s.values, i, i+1)
	}
}

// All returns a copy of the values, so the caller may call Remove while it iterates.
func (s *SortedSet[K, V]) All() []V { return slices.Clone(s.values) }

// Len returns the number of values.
func (s *SortedSet[K, V]) Len() int { return len(s.values) }
