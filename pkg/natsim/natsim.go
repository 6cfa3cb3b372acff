// Package natsim simulates an Internet in memory: sites behind NATs, hosts with UDP, TCP and DNS, and
// links that delay, drop and reorder packets. The SDK and the servers run on a [Host] as they do on a
// real machine.
//
// It uses package time, so it runs on fake time inside a [testing/synctest] bubble and on real time
// outside one. Create the [Internet] in the bubble that uses it.
//
// A game's test usually gets an Internet from package punchtest, and needs only [Internet.Home],
// [Conditions], [Internet.Partition] and [Host.MoveTo]. There are eight routers between any two sites,
// and each NAT decrements the TTL once more.
//
// All randomness derives from the seed. Each host, NAT and link has its own generator, so traffic on
// one does not change the random draws of another.
//
// All methods are safe for concurrent use. Those that configure the network panic on an invalid
// argument, such as a Loss of 20 instead of 0.2.
package natsim

import (
	"container/heap"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"time"
)

// An Internet connects sites. Close it after use.
type Internet struct {
	epoch   time.Time
	closed  chan struct{}
	stopped chan struct{} // closed when the scheduler has returned

	// mu guards everything below, and every site, host and socket. Blocked calls
	// wait on a sync.Cond or a channel, which synctest counts as durable.
	mu         sync.Mutex
	seeds      *rand.Rand
	root       *Site // the core, whose children are the sites with public addresses
	sites      uint32
	hosts      []*Host
	names      map[string][]*Host
	conditions Conditions
	partitions []*partition
	taps       taps

	events      eventQueue
	scheduled   uint64 // the number of events scheduled, which orders those due at the same instant
	timer       *time.Timer
	freePackets packetQueue
}

// New returns an Internet with no sites, whose randomness derives from seed. Until
// [Internet.SetConditions] is called, its links have no impairments and the delay of a LAN.
func New(seed uint64) *Internet {
	n := &Internet{
		epoch:   time.Now(),
		closed:  make(chan struct{}),
		stopped: make(chan struct{}),
		seeds:   rand.New(rand.NewPCG(seed, 0)),
		names:   make(map[string][]*Host),
		timer:   time.NewTimer(0),
	}
	n.root = n.newSite(nil)
	n.root.pool = publicPool()
	go n.runScheduler()
	return n
}

// Close closes every socket, unblocks every call and stops the scheduler goroutine. Further calls do
// nothing.
func (n *Internet) Close() {
	n.mu.Lock()
	if !n.isClosed() {
		close(n.closed)
		for _, h := range n.hosts {
			h.closeSockets()
		}
	}
	n.mu.Unlock()
	<-n.stopped
}

// Name registers a DNS name that resolves to the addresses that hosts have at the time of each lookup.
// With no hosts, name no longer resolves.
func (n *Internet) Name(name string, hosts ...*Host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.names[canonicalName(name)] = append([]*Host(nil), hosts...)
}

func canonicalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func (n *Internet) isClosed() bool {
	select {
	case <-n.closed:
		return true
	default:
		return false
	}
}

func (n *Internet) newRand() *rand.Rand { return rand.New(rand.NewPCG(n.seeds.Uint64(), 0)) }

func unmapAddrPort(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}

// An instant is the time since the Internet was created.
type instant = time.Duration

func (n *Internet) now() instant { return time.Since(n.epoch) }

// An event is a function scheduled for an instant. Its owner embeds and reuses it.
type event struct {
	at    instant
	order uint64
	run   func()
}

func (n *Internet) scheduleEvent(e *event, at instant) {
	n.scheduled++
	e.at, e.order = at, n.scheduled
	heap.Push(&n.events, e)
	if n.events[0] == e {
		n.timer.Reset(at - n.now())
	}
}

func (n *Internet) runScheduler() {
	defer close(n.stopped)
	defer n.timer.Stop()
	for {
		select {
		case <-n.closed:
			return
		case <-n.timer.C:
			n.runDueEvents()
		}
	}
}

func (n *Internet) runDueEvents() {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := n.now()
	for len(n.events) > 0 && n.events[0].at <= now {
		heap.Pop(&n.events).(*event).run()
	}
	if len(n.events) > 0 {
		n.timer.Reset(n.events[0].at - n.now())
	}
}

// An eventQueue is a [heap.Interface] with the earliest event first. Events due at the same instant run
// in the order in which they were scheduled, so that a link without jitter does not reorder a burst of
// packets. The Queue of package timer cannot replace it: that heap compares deadlines only, and pops
// entries with equal deadlines in no defined order.
type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].order < q[j].order
}

func (q *eventQueue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	*q = (*q)[:last]
	return e
}
