// Package ratelimit provides token buckets, and rate and concurrency limits per address.
//
// Every per-address limit counts by [Group], and a nil limit allows everything.
package ratelimit

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

// Group returns the prefix that counts as one address with addr: addr itself for IPv4, and for IPv6
// its /64, the smallest prefix that a subscriber is assigned.
func Group(addr netip.Addr) netip.Prefix {
	addr = addr.Unmap()
	return netip.PrefixFrom(addr, min(addr.BitLen(), 64)).Masked()
}

// Network returns the prefix around addr that one customer may control: its /24 for IPv4, and its
// /48 for IPv6.
func Network(addr netip.Addr) netip.Prefix {
	addr = addr.Unmap()
	if addr.Is4() {
		return netip.PrefixFrom(addr, 24).Masked()
	}
	return netip.PrefixFrom(addr, 48).Masked()
}

// The table is set-associative, and holds setCount*wayCount addresses in 256 KiB.
const (
	setCount = 2048
	wayCount = 8
)

// PerAddress gives each address a token bucket, in fixed memory. It is safe for concurrent use.
//
// Addresses never share a bucket, so none can spend another's tokens. When a set is full, its
// fullest bucket is evicted: a flood from spoofed addresses evicts its own entries, and heavy users
// stay limited.
type PerAddress struct {
	interval time.Duration // the refill time of one token
	capacity time.Duration // the refill time of an empty bucket
	seed     maphash.Seed  // secret, so that a sender cannot select a set

	mu    sync.Mutex
	epoch time.Time // the first time passed in; offsets from it use the monotonic clock
	table [setCount][wayCount]tableEntry
}

type tableEntry struct {
	owner  uint64 // hash of the group
	bucket Bucket
}

// NewPerAddress returns buckets that hold burst tokens and refill at perSecond. Both must be positive.
func NewPerAddress(perSecond float64, burst int) *PerAddress {
	interval := time.Duration(float64(time.Second) / perSecond)
	return &PerAddress{interval: interval, capacity: interval * time.Duration(burst), seed: maphash.MakeSeed()}
}

// Allow removes one of addr's tokens at now, and reports whether there was one.
func (p *PerAddress) Allow(now time.Time, addr netip.Addr) bool {
	if p == nil {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	slot, entry, clock := p.findBucket(now, addr)
	if !entry.bucket.takeRefillTime(clock, p.interval, p.capacity) {
		return false
	}
	*slot = entry
	return true
}

// Exhausted reports whether addr has no token at now. It removes none.
func (p *PerAddress) Exhausted(now time.Time, addr netip.Addr) bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, entryCopy, clock := p.findBucket(now, addr)
	return !entryCopy.bucket.takeRefillTime(clock, p.interval, p.capacity)
}

// findBucket returns a copy of addr's entry, the slot in which to store it, and now as a bucket
// clock. An unknown address has a full bucket, and the slot of the entry to evict.
func (p *PerAddress) findBucket(now time.Time, addr netip.Addr) (slot *tableEntry, entry tableEntry, clock time.Duration) {
	if p.epoch.IsZero() {
		p.epoch = now
	}
	clock = now.Sub(p.epoch)
	owner := maphash.Comparable(p.seed, Group(addr).Addr().As16())
	set := &p.table[owner%setCount]
	slot = &set[0]
	for i := range set {
		if set[i].owner == owner {
			return &set[i], set[i], clock
		}
		if set[i].bucket.fullAt < slot.bucket.fullAt {
			slot = &set[i]
		}
	}
	return slot, tableEntry{owner, Bucket{fullAt: clock}}, clock
}
