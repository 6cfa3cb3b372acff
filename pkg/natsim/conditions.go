package natsim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
)

const (
	loopbackDelay = 10 * time.Microsecond
	lanDelay      = 100 * time.Microsecond
	defaultQueue  = 100 * time.Millisecond
	// minReorderDelay exceeds one frame at 60 Hz, so that a game's next packet overtakes a reordered one
	// even on a low-delay link.
	minReorderDelay = 20 * time.Millisecond
)

// Conditions describe one direction of a link. The zero value has no impairments.
// Packets keep their order unless Jitter or Reorder is set.
//
// All fields apply to UDP. TCP is affected only by Delay, by Loss, which causes retransmissions
// that block the stream, and by BitsPerSecond, which limits each stream separately.
type Conditions struct {
	// Delay is the time every packet takes.
	Delay time.Duration
	// Jitter is the maximum extra delay of a packet. The extra delay is uniformly distributed.
	Jitter time.Duration
	// Loss is the probability, from 0 to 1, that a packet is dropped.
	Loss float64
	// Duplicate is the probability that a packet arrives twice.
	Duplicate float64
	// Reorder is the probability that a packet is delayed by a further max(Delay, 20 ms).
	Reorder float64
	// MTU is the size of the largest IP packet that passes, including 28 bytes of headers (48 for IPv6). A
	// larger packet is dropped, without fragmentation or an ICMP error. Zero means no limit.
	MTU int
	// BitsPerSecond is the link's bandwidth, including headers. Zero means no limit.
	BitsPerSecond int
	// Queue is the maximum queueing delay at a link that BitsPerSecond limits. A packet that would wait
	// longer is dropped. The default is 100 ms.
	Queue time.Duration
	// PolicedBytesPerSecond is the rate of a token bucket that holds one second's bytes, including
	// headers. A packet that exceeds it is dropped, and none is delayed. Zero means no limit.
	PolicedBytesPerSecond int
}

// transmissionTime returns how long size bytes occupy the link.
func (c Conditions) transmissionTime(size int) time.Duration {
	if c.BitsPerSecond == 0 {
		return 0
	}
	return time.Duration(size) * 8 * time.Second / time.Duration(c.BitsPerSecond)
}

func (c Conditions) mustBeValid() {
	for _, probability := range []float64{c.Loss, c.Duplicate, c.Reorder} {
		if !(probability >= 0 && probability <= 1) {
			panic(fmt.Sprintf("natsim: conditions are %+v; expected Loss, Duplicate and Reorder from 0 to 1", c))
		}
	}
	if min(c.Delay, c.Jitter, c.Queue) < 0 || min(c.MTU, c.BitsPerSecond, c.PolicedBytesPerSecond) < 0 {
		panic(fmt.Sprintf("natsim: conditions are %+v; expected no negative field", c))
	}
}

// SetConditions applies c to each direction between any two sites. c.BitsPerSecond applies separately
// to each ordered pair of sites. The delay is at least that of a LAN, 100 µs.
func (n *Internet) SetConditions(c Conditions) {
	c.mustBeValid()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conditions = c
}

func (n *Internet) coreConditions() Conditions {
	c := n.conditions
	c.Delay = max(c.Delay, lanDelay)
	return c
}

// SetConditions applies c to each direction of the site's access link, in addition to the Internet's
// conditions. It does not affect the LAN.
func (s *Site) SetConditions(c Conditions) {
	c.mustBeValid()
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	s.conditions = c
	s.ensureAccessLink()
}

func (s *Site) ensureAccessLink() {
	if s.up == nil {
		s.up, s.down = newLinkDirection(s.seed, 0), newLinkDirection(s.seed, 1)
	}
}

// A linkDirection is the queue and random state of one direction of a link.
type linkDirection struct {
	rand      *rand.Rand
	busyUntil instant // when the queue will have drained
	latest    instant // the latest arrival time, which packets must not precede after Delay is reduced
	// conditions, if not nil, replace the link's symmetric conditions in this direction.
	conditions *Conditions
	policer    ratelimit.Bucket
}

func newLinkDirection(from, to uint64) *linkDirection {
	return &linkDirection{rand: rand.New(rand.NewPCG(from, to))}
}

func (s *Site) linkTo(other *Site) *linkDirection {
	l := s.links[other]
	if l == nil {
		l = newLinkDirection(s.seed, other.seed)
		s.links[other] = l
	}
	return l
}

func drawEvent(random *rand.Rand, probability float64) bool {
	return probability > 0 && random.Float64() < probability
}

// enqueuePacket returns the arrival time, before jitter, of a packet of size bytes that enters the
// link at now. ok is false if the packet is dropped.
func (l *linkDirection) enqueuePacket(c Conditions, now instant, size int) (arrival instant, ok bool) {
	if c.MTU > 0 && size > c.MTU {
		return 0, false
	}
	if rate := c.PolicedBytesPerSecond; rate > 0 && !l.policer.Take(now, ratelimit.Rate{PerSecond: rate, Burst: rate}, size) {
		return 0, false
	}
	if c.BitsPerSecond > 0 {
		if l.busyUntil-now > cmp.Or(c.Queue, defaultQueue) {
			return 0, false
		}
		l.busyUntil = max(l.busyUntil, now) + c.transmissionTime(size)
		now = l.busyUntil
	}
	l.latest = max(l.latest, now+c.Delay)
	return l.latest, !drawEvent(l.rand, c.Loss)
}

// drawExtraDelay returns a random delay for one packet, from c.Jitter and c.Reorder.
func (l *linkDirection) drawExtraDelay(c Conditions) (extra time.Duration) {
	if c.Jitter > 0 {
		extra = time.Duration(l.rand.Int64N(int64(c.Jitter)))
	}
	if drawEvent(l.rand, c.Reorder) {
		extra += max(c.Delay, minReorderDelay)
	}
	return extra
}

// A partition blocks all traffic from one site to another.
type partition struct{ from, to *Site }

// Partition blocks all traffic between a and b, including their nested sites, until heal is called.
// UDP packets are dropped, including those in flight. TCP streams stall, and resume afterwards.
func (n *Internet) Partition(a, b *Site) (heal func()) {
	return n.addPartitions(&partition{a, b}, &partition{b, a})
}

// PartitionOneWay is [Internet.Partition] for one direction. TCP streams stall in both directions,
// since they need acknowledgements.
func (n *Internet) PartitionOneWay(from, to *Site) (heal func()) {
	return n.addPartitions(&partition{from, to})
}

func (n *Internet) addPartitions(partitions ...*partition) (remove func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.partitions = append(n.partitions, partitions...)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.partitions = slices.DeleteFunc(n.partitions, func(c *partition) bool { return slices.Contains(partitions, c) })
	}
}

func (n *Internet) isPartitioned(from, to *Site) bool {
	return from != to && slices.ContainsFunc(n.partitions, func(c *partition) bool { return from.isWithin(c.from) && to.isWithin(c.to) })
}
