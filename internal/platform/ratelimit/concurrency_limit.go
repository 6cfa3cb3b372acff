package ratelimit

import (
	"net/netip"
	"sync"
)

// A ConcurrencyLimit limits how many units of a resource each address holds at once. Its memory is
// proportional to the number of holders. It is safe for concurrent use.
type ConcurrencyLimit struct {
	maxPerAddress int

	mu sync.Mutex
	// held has keys of bytes, whose alignment lets an entry take 12 bytes and not 16.
	held map[[8]byte]int32
}

// NewConcurrencyLimit returns a limit that lets each address hold maxPerAddress units. For zero it returns
// nil, which sets no limit.
func NewConcurrencyLimit(maxPerAddress int) *ConcurrencyLimit {
	if maxPerAddress == 0 {
		return nil
	}
	return &ConcurrencyLimit{maxPerAddress: maxPerAddress, held: make(map[[8]byte]int32)}
}

// groupKey returns the [Group] of addr in 64 bits. IPv4 maps into an IPv6 multicast range, which is
// never a source.
func groupKey(addr netip.Addr) [8]byte {
	bytes := addr.As16()
	if addr.Unmap().Is4() {
		return [8]byte{0xFF, 0xFF, 0xFF, 0xFF, bytes[12], bytes[13], bytes[14], bytes[15]}
	}
	return [8]byte(bytes[:])
}

// Acquire adds one unit for addr and returns true, unless addr is at the limit.
func (c *ConcurrencyLimit) Acquire(addr netip.Addr) bool {
	if c == nil {
		return true
	}
	group := groupKey(addr)
	c.mu.Lock()
	defer c.mu.Unlock()
	if int(c.held[group]) >= c.maxPerAddress {
		return false
	}
	c.held[group]++
	return true
}

// Release removes one unit that Acquire added for addr.
func (c *ConcurrencyLimit) Release(addr netip.Addr) {
	if c == nil {
		return
	}
	group := groupKey(addr)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held[group]--
	if c.held[group] <= 0 {
		delete(c.held, group)
	}
}
