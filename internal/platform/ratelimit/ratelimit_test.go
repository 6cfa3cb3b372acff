package ratelimit

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	start = time.Unix(1e9, 0)
	alice = netip.MustParseAddr("192.0.2.1")
)

// takeAllTokens removes every token of addr at now, and returns their number.
func takeAllTokens(p *PerAddress, now time.Time, addr netip.Addr) (n int) {
	for p.Allow(now, addr) {
		n++
	}
	return n
}

func TestGroup(t *testing.T) {
	for addr, expected := range map[string]string{
		"192.0.2.1":            "192.0.2.1/32",
		"::ffff:192.0.2.1":     "192.0.2.1/32",
		"2001:db8:1:2:3:4:5:6": "2001:db8:1:2::/64",
		"fe80::1%eth0":         "fe80::/64",
	} {
		if actual := Group(netip.MustParseAddr(addr)).String(); actual != expected {
			t.Errorf("Group(%s) = %s, expected %s", addr, actual, expected)
		}
	}
}

func TestBucketRefillsUpToItsBurst(t *testing.T) {
	p := NewPerAddress(0.5, 10)
	for _, step := range []struct {
		at       time.Duration
		expected int
	}{{0, 10}, {time.Second, 0}, {2 * time.Second, 1}, {8 * time.Second, 3}, {time.Hour, 10}, {time.Minute, 0}} {
		now := start.Add(step.at)
		for range 20 {
			if p.Exhausted(now, alice) != (step.expected == 0) {
				t.Fatalf("at %v: Exhausted is wrong with %d tokens", step.at, step.expected)
			}
		}
		if actual := takeAllTokens(p, now, alice); actual != step.expected {
			t.Fatalf("at %v: %d tokens, expected %d", step.at, actual, step.expected)
		}
	}
}

func TestASubnetSharesABucket(t *testing.T) {
	p := NewPerAddress(1, 3)
	takeAllTokens(p, start, netip.MustParseAddr("2001:db8::1"))
	if p.Allow(start, netip.MustParseAddr("2001:db8::2")) || !p.Allow(start, netip.MustParseAddr("2001:db8:0:1::1")) {
		t.Fatal("IPv6 is not counted by /64")
	}
}

func TestSpoofedFloodDoesNotAffectOtherBuckets(t *testing.T) {
	p := NewPerAddress(1, 5)
	takeAllTokens(p, start, alice)
	for i := range uint32(20 * setCount * wayCount) {
		spoofed, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, i))
		if !p.Allow(start, spoofed) {
			t.Fatalf("%v was refused its first token", spoofed)
		}
	}
	if !p.Exhausted(start, alice) {
		t.Error("the flood refilled an empty bucket")
	}
	if actual := takeAllTokens(p, start, alice.Next()); actual != 5 {
		t.Errorf("a newcomer has %d tokens, expected 5", actual)
	}
}

func TestConcurrentUseGrantsExactlyTheLimit(t *testing.T) {
	p, c := NewPerAddress(1, 1000), NewConcurrencyLimit(1000)
	var allowed, acquired atomic.Int64
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			allowed.Add(int64(takeAllTokens(p, start, alice)))
			for c.Acquire(alice) {
				acquired.Add(1)
			}
		})
	}
	group.Wait()
	if allowed.Load() != 1000 || acquired.Load() != 1000 {
		t.Fatalf("allowed %d and acquired %d, expected 1000 of each", allowed.Load(), acquired.Load())
	}
}

func TestCountRemovesAddressesAtZero(t *testing.T) {
	c := NewConcurrencyLimit(1)
	if !c.Acquire(alice) || c.Acquire(alice) || !c.Acquire(alice.Next()) {
		t.Fatal("each address should get exactly one")
	}
	c.Release(alice)
	c.Release(alice.Next())
	if len(c.held) != 0 || !c.Acquire(alice) {
		t.Fatalf("still held: %v", c.held)
	}
}

func TestNilAllowsAll(t *testing.T) {
	var p *PerAddress
	c := NewConcurrencyLimit(0)
	c.Release(alice)
	if !p.Allow(start, alice) || p.Exhausted(start, alice) || !c.Acquire(alice) {
		t.Fatal("refused")
	}
}
