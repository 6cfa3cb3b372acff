package link

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// A linkDriver transfers messages between two links without allocating.
type linkDriver struct {
	t       testReporter
	a, b    *Link
	now     time.Time
	buf     []byte
	packets int
	// Every dropEvery-th packet is lost.
	dropEvery int
}

func newLinkDriver(t testReporter, limits Limits) *linkDriver {
	a, b := newLinkPair(t, ms, limits)
	return &linkDriver{t: t, a: a, b: b, now: start, buf: make([]byte, 0, wire.MaxPacket)}
}

func (s *linkDriver) transferPackets(from, to *Link) {
	for d := from.Pack(s.now, s.buf); d != nil; d = from.Pack(s.now, s.buf) {
		s.packets++
		if s.dropEvery == 0 || s.packets%s.dropEvery != 0 {
			if _, err := to.Unpack(s.now, d); err != nil {
				s.t.Fatalf("%v", err)
			}
		}
	}
	for _, more := to.Next(); more; {
		_, more = to.Next()
	}
}

// sendAndFlush sends msg on ch from a, and runs both ends until a has nothing queued.
func (s *linkDriver) sendAndFlush(ch wire.Channel, msg []byte) {
	if err := s.a.Send(s.now, ch, msg); err != nil {
		s.t.Fatalf("%v", err)
	}
	for s.a.out.queued > 0 {
		s.transferPackets(s.a, s.b)
		s.now = s.now.Add(maxReliableAckDelay / 2)
		s.transferPackets(s.b, s.a)
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	testenv.SkipUnderRace(t)
	for _, ch := range someChannels {
		for _, size := range []int{0, 100, 1200, MaxUnreliable} {
			s, msg := newLinkDriver(t, Limits{Window: 32 << 10}), make([]byte, size)
			s.dropEvery = 11
			// A hundred messages a run, so that rounding hides nothing.
			hundred := func() {
				for range 100 {
					s.sendAndFlush(ch, msg)
					if _, err := s.b.Unpack(s.now, s.a.SealControlDatagram(s.buf, []byte("note"))); err != nil {
						t.Fatal(err)
					}
					s.a.Deadline()
				}
			}
			hundred()
			if n := testing.AllocsPerRun(5, hundred); n != 0 {
				t.Errorf("%d bytes on %v: %v allocations in 100 messages", size, ch, n)
			}
		}
	}
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools empty at the second
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestIdleLinkIsSmall(t *testing.T) {
	limits := &Limits{MaxMessage: 16 << 10, MaxChannels: 4, Window: 32 << 10, Budget: NewBudget(1 << 20)}
	links := make([]*Link, 500)
	before := heapInUse()
	for i := range links {
		s := newLinkDriver(t, *limits)
		s.b.limits = limits // shared by all links, as on a server
		s.sendAndFlush(wire.Reliable, make([]byte, 5000))
		s.a, s.b = s.b, s.a
		s.sendAndFlush(wire.Reliable, make([]byte, 500))
		links[i] = s.a
	}
	each := (heapInUse() - before) / len(links)
	t.Logf("%d bytes a link", each)
	if each > 900 {
		t.Error("expected at most 900")
	}
	runtime.KeepAlive(links)
}

func TestHostileFramesCostBoundedMemory(t *testing.T) {
	limits := Limits{MaxMessage: 16 << 10, MaxChannels: 4, Window: 32 << 10}
	large := make([]byte, limits.MaxMessage)
	for name, frame := range map[string]func(n uint32) wire.DataFrame{
		"never finished": func(n uint32) wire.DataFrame { return wire.NewDataFrame(wire.Reliable, n, large, 13) },
		"never first":    func(n uint32) wire.DataFrame { return wire.NewDataFrame(wire.Reliable, n+1, nil, 0) },
		"far apart":      func(n uint32) wire.DataFrame { return wire.NewDataFrame(wire.ReliableUnordered, n<<12+1, nil, 0) },
		"never read":     func(n uint32) wire.DataFrame { return wire.NewDataFrame(wire.Reliable, n, large[:1000], 0) },
		"every channel":  func(n uint32) wire.DataFrame { return wire.NewDataFrame(wire.Channel(n%1024), n, nil, 0) },
		"unreliable":     func(n uint32) wire.DataFrame { return wire.NewDataFrame(wire.Unreliable, n, large[:8000], 6) },
	} {
		a, b := newLinkPair(t, 0, limits)
		before := heapInUse()
		for n := range uint32(10_000) {
			unpackAll(t, b, start, sealPayload(a, new(frame(n)).Append(nil)))
		}
		if grown := heapInUse() - before; grown > 4*limits.Window {
			t.Errorf("%s: the link grew by %d bytes", name, grown)
		}
		runtime.KeepAlive(b)
	}
}

func TestAPeerThatNeverAcknowledgesCostsBoundedMemory(t *testing.T) {
	a, _ := newLinkPair(t, 0, Limits{})
	for n := range 2 * maxTrackedPackets {
		now := start.Add(time.Duration(n) * ms)
		requireNoError(t, a.Send(now, wire.Unreliable, nil))
		packAll(a, now)
	}
	if n := a.recovery.history.packets.itemCount(); n != maxTrackedPackets {
		t.Errorf("%d packets in the history, expected %d", n, maxTrackedPackets)
	}
}

func BenchmarkMessage(b *testing.B) {
	for _, ch := range []wire.Channel{wire.Unreliable, wire.Reliable} {
		for _, size := range []int{100, 1190} {
			b.Run(fmt.Sprintf("%v/%d", ch, size), func(b *testing.B) {
				s, msg := newLinkDriver(b, Limits{}), make([]byte, size)
				b.ReportAllocs()
				for b.Loop() {
					s.sendAndFlush(ch, msg)
				}
			})
		}
	}
}
