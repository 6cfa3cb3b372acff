package link

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// streamMessages sends count messages of size bytes on ch from end 0 at 100 Hz. The result has, for
// each message number, whether end 1 has received it.
func (p *pipe) streamMessages(ch wire.Channel, count, size int) (received []bool) {
	received = make([]bool, count)
	p.read[1] = func(m Message) {
		n := numberOf(m.Data)
		if received[n] || !bytes.Equal(m.Data, numberedMessage(n, size)) {
			p.t.Fatalf("message %d is duplicated or altered", n)
		}
		received[n] = true
	}
	p.scheduleEvery(10*ms, count, func(n int) { requireNoError(p.t, p.ends[0].Send(p.now, ch, numberedMessage(n, size))) })
	return received
}

// newReducedLinkPair returns two idle links, of which a has the base packet size as its limit.
func newReducedLinkPair(t testReporter, limits Limits) (a, b *Link) {
	a, b = newLinkPair(t, ms, limits)
	a.acquirePathMTU().search = sizeSearch{limit: wire.BasePacket, raiseAt: infiniteDuration}
	return a, b
}

func TestPacketSizeLimitFollowsThePath(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 1))
		maxSize, size := wire.BasePacket+random.IntN(580), 1100+random.IntN(300)
		ch := []wire.Channel{wire.Unreliable, wire.Sequenced, wire.Reliable, wire.ReliableUnordered}[seed%4]
		p := newPipe(t, seed, path{delay: time.Duration(1+random.IntN(75)) * ms, jitter: time.Duration(seed%3) * ms}, Limits{})
		a := p.ends[0]
		received := p.streamMessages(ch, 1300, size)
		p.runFor(time.Second)
		p.paths[0].maxSize = maxSize
		p.runFor(7 * time.Second)
		if limit := a.mtu.packetSizeLimit(); limit > maxSize || limit <= maxSize-sizeSearchStep {
			t.Errorf("seed %d: the limit is %d on a path of %d", seed, limit, maxSize)
		}
		p.paths[0].maxSize = 0
		p.runFor(7 * time.Second)
		if !ch.IsReliable() {
			received = received[300:] // 2 s after the change
		}
		if n := slices.Index(received, false); n >= 0 {
			t.Errorf("seed %d: message %d of %d is missing on %v", seed, n, len(received), ch)
		}
		if a.mtu != nil || p.ends[1].mtu != nil {
			t.Errorf("seed %d: the healthy path has state %+v and %+v", seed, a.mtu, p.ends[1].mtu)
		}
	}
}

func TestHealthyPathIsNeverProbed(t *testing.T) {
	for _, ch := range someChannels {
		p := newPipe(t, 1, path{delay: 25 * ms}, Limits{})
		p.streamMessages(ch, 200, 1300)
		if p.runUntil(3*time.Second, func() bool { return p.ends[0].mtu != nil || p.ends[1].mtu != nil }) {
			t.Errorf("on %v, a size is suspect after %v", ch, p.now.Sub(start))
		}
	}
}

func TestHeavyLossIsNotTakenForASmallerMTU(t *testing.T) {
	for seed := range uint64(6) {
		p := newPipe(t, seed, path{delay: 25 * ms, loss: 0.2}, Limits{})
		p.read[1] = func(Message) {}
		// Varied sizes seldom confirm each other, so this causes the most verifications.
		p.scheduleEvery(20*ms, 3000, func(int) {
			requireNoError(t, p.ends[0].Send(p.now, wire.Unreliable, make([]byte, 500+p.random.IntN(700))))
		})
		reducedCount := 0
		p.scheduleEvery(10*ms, 6000, func(int) {
			if p.ends[0].mtu.packetSizeLimit() < wire.MaxPacket {
				reducedCount++
			}
		})
		p.runFor(time.Minute)
		t.Logf("seed %d: reduced for %v of a minute; %d packets for 3000 messages", seed, time.Duration(reducedCount)*10*ms, p.ends[0].Stats().PacketsSent)
		if reducedCount > 120 || p.ends[0].Stats().PacketsSent > 3360 {
			t.Errorf("seed %d: expected a reduced limit for at most 2%% of the time, and 12%% more packets", seed)
		}
	}
}

func TestSmallMTUIsFoundUnderHeavyLoss(t *testing.T) {
	for seed := range uint64(20) {
		p := newPipe(t, seed, path{delay: 25 * ms, loss: 0.2, maxSize: 548}, Limits{})
		received := p.streamMessages(wire.Reliable, 20, 1100)
		if !p.runUntil(10*time.Second, func() bool { return !slices.Contains(received, false) }) {
			t.Errorf("seed %d: received %v", seed, received)
		}
	}
}

func TestFirstMessageArrivesOverSmallMTU(t *testing.T) {
	p := newPipe(t, 1, path{delay: 25 * ms, maxSize: wire.BasePacket}, Limits{})
	p.ends[0], p.responder = newHalfOpenLink(t, 50*ms, nil)
	p.ends[1] = nil
	received := p.streamMessages(wire.Reliable, 1, 600) // shares each datagram with the Finish
	if !p.runUntil(time.Second, func() bool { return received[0] }) {
		t.Error("the message did not arrive within 1 s")
	}
}

func TestPeerThatIgnoresProbesGetsNoSegments(t *testing.T) {
	a, b := newLinkPair(t, 10*ms, Limits{})
	probeCount := 0
	for now := start; now.Sub(start) < 5*time.Second; now = now.Add(10 * ms) {
		requireNoError(t, a.Send(now, wire.Unreliable, make([]byte, 1100)))
		requireNoError(t, a.Send(now, wire.Unreliable, make([]byte, 200)))
		for _, datagram := range packAll(a, now) {
			if IsSizeProbe(datagram) {
				probeCount++
			} else if len(datagram) < 1000 {
				unpackAll(t, b, now, datagram)
			}
		}
		unpackAll(t, a, now, packAll(b, now)...)
	}
	if limit := a.mtu.packetSizeLimit(); probeCount == 0 || limit != wire.MaxPacket {
		t.Errorf("the limit is %d after %d probes; expected probes and no change", limit, probeCount)
	}
}

func TestSmallMessagesAreNotSegmented(t *testing.T) {
	a, b := newReducedLinkPair(t, Limits{})
	for n := range 20 {
		requireNoError(t, a.Send(start, wire.Unreliable, numberedMessage(n, 100)))
	}
	for _, datagram := range packAll(a, start) {
		unpackAll(t, b, start, datagram)
		if count := len(readAll(b)); len(datagram) > wire.BasePacket || count != 4 {
			t.Errorf("a datagram of %d bytes completed %d messages; expected 4", len(datagram), count)
		}
	}
}

func TestForgedSegmentsTakeNoMemoryAndSpoilNothing(t *testing.T) {
	a, b := newReducedLinkPair(t, Limits{})
	message := numberedMessage(1, 1200)
	requireNoError(t, a.Send(start, wire.Unreliable, message))
	segments := packAll(a, start)
	for n, segment := range slices.Backward(segments) {
		forged := bytes.Clone(segment)
		forged[20] ^= 1
		if _, err := b.Unpack(start, forged); err == nil || n == len(segments)-1 && b.mtu != nil {
			t.Fatalf("forged segment %d gave error %v and state %+v", n, err, b.mtu)
		}
		unpackAll(t, b, start, segment)
	}
	if messages := readAll(b); len(segments) != wire.MaxSegments || len(messages) != 1 || !bytes.Equal(messages[0].Data, message) {
		t.Errorf("%d segments gave %d messages; expected the one that was sent", len(segments), len(messages))
	}
}

func TestIncompletePacketsAreBoundedAndExpire(t *testing.T) {
	for budgetSize, expected := range map[int]int{0: 1, 10_000: 5, 1 << 20: maxIncompletePackets} {
		budget := NewBudget(budgetSize)
		a, b := newLinkPair(t, ms, Limits{Budget: budget})
		for range 1000 {
			unpackAll(t, b, start, sealPayload(a, new(wire.NewSegmentFrame(make([]byte, 1200), 0, 3)).Append(nil)))
		}
		if count := len(b.mtu.reassembly.packets); count != expected {
			t.Errorf("%d incomplete packets with a budget of %d bytes; expected %d", count, budgetSize, expected)
		}
		packAll(b, b.Deadline())
		if b.mtu != nil || budget.usedBytes() != 0 {
			t.Errorf("after the deadline, the state is %+v and %d bytes of the budget are used", b.mtu, budget.usedBytes())
		}
	}
}

func TestSegmentsAllocateNothing(t *testing.T) {
	testenv.SkipUnderRace(t)
	s, message := newLinkDriver(t, Limits{}), make([]byte, 5000)
	s.a, s.b = newReducedLinkPair(t, Limits{})
	s.sendAndFlush(wire.Reliable, message)
	if count := testing.AllocsPerRun(100, func() { s.sendAndFlush(wire.Reliable, message) }); count != 0 {
		t.Errorf("%v allocations for each message", count)
	}
}

func TestLinkStaysInItsSizeClass(t *testing.T) {
	const sizeClass, allocationHeader = 640, 8
	if size := unsafe.Sizeof(Link{}); size > sizeClass-allocationHeader {
		t.Errorf("a Link has %d bytes, which costs every client of a server 64 more", size)
	}
}
