package link

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

var someChannels = []wire.Channel{
	wire.Unreliable, wire.Sequenced, wire.Sequenced.Numbered(9),
	wire.ReliableUnordered, wire.Reliable, wire.Reliable.Numbered(255),
}

// A deliveryLog records, by channel, what one end has sent and the other has read.
type deliveryLog struct{ sent, read map[wire.Channel][][]byte }

func (g deliveryLog) checkDelivery(t testReporter) {
	t.Helper()
	for _, ch := range someChannels {
		sent, read := g.sent[ch], g.read[ch]
		if ch.Kind() == wire.Unreliable || ch.Kind() == wire.ReliableUnordered {
			slices.SortFunc(sent, bytes.Compare)
			slices.SortFunc(read, bytes.Compare)
		}
		if ch.IsReliable() && len(read) != len(sent) {
			t.Fatalf("%v: sent %d messages, read %d", ch, len(sent), len(read))
		}
		for n, msg := range read {
			i := slices.IndexFunc(sent, func(s []byte) bool { return bytes.Equal(s, msg) })
			if i < 0 {
				t.Fatalf("%v: message %d, of %d bytes, is damaged, repeated or out of order", ch, n, len(msg))
			}
			sent = sent[i+1:]
		}
	}
}

// skipTo moves a's packet number, and the number that b expects, to just below boundary.
func skipTo(a, b *Link, boundary uint64) {
	next := boundary - 20
	a.keys.send[frameSpace].next = next
	b.keys.receive[frameSpace].seen = replayWindow{next: next}
	b.acks = ackTracker{oldestToReport: [2]uint32{uint32(next), uint32(next)}}
}

func holdsNothing(l *Link) bool {
	return l.recovery.history == nil && l.recovery.congestion.bytesInFlight == 0 &&
		l.out.queued == 0 && l.out.activeChannels == nil && l.out.partiallySent == nil &&
		l.in.heldMessages == nil
}

func TestMessagesArriveOnceWholeAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		millis := func(name string, most int) time.Duration {
			return time.Duration(rapid.IntRange(0, most).Draw(t, name)) * ms
		}
		share := func(name string, most int) float64 { return float64(rapid.IntRange(0, most).Draw(t, name)) / 100 }
		limits := Limits{MaxMessage: 100_000, Budget: NewBudget(1 << 30)}
		if rapid.Bool().Draw(t, "tight") {
			limits = Limits{MaxMessage: 16 << 10, MaxChannels: len(someChannels), Window: 4 << 10, Budget: NewBudget(40 << 10)}
		}
		p := newPipe(t, rapid.Uint64().Draw(t, "seed"), path{
			delay: millis("delay", 100), jitter: millis("jitter", 80), loss: share("loss", 35), duplication: share("duplication", 30),
		}, limits)

		var ledgers [2]deliveryLog
		var readers [2]func(Message)
		for side := range 2 {
			g := deliveryLog{map[wire.Channel][][]byte{}, map[wire.Channel][][]byte{}}
			ledgers[side] = g
			readers[1-side] = func(m Message) { g.read[m.Channel] = append(g.read[m.Channel], bytes.Clone(m.Data)) }
			// Each direction soon changes keys; some also pass 2³² packets and messages.
			from, to := p.ends[side], p.ends[1-side]
			skipTo(from, to, rapid.SampledFrom([]uint64{packetsPerKey, 1 << 32}).Draw(t, "boundary"))
			from.out.channels = []*sendChannel{{id: wire.Reliable, sequence: 1<<32 - 5}}
			to.in.channels = []receiveChannel{{id: wire.Reliable, next: 1<<32 - 5}}
		}
		p.read = readers

		sizes := rapid.OneOf(rapid.IntRange(0, 300), rapid.IntRange(1185, 1205), rapid.IntRange(2375, 2385), rapid.IntRange(0, 100_000))
		for step := range rapid.IntRange(1, 60).Draw(t, "steps") {
			side := rapid.IntRange(0, 1).Draw(t, "side")
			switch l := p.ends[side]; rapid.IntRange(0, 9).Draw(t, "action") {
			default:
				ch := rapid.SampledFrom(someChannels).Draw(t, "channel")
				size := min(sizes.Draw(t, "size"), l.limits.maxMessageSize(ch))
				for n := range rapid.IntRange(1, 1+5000/(size+100)).Draw(t, "count") {
					msg := numberedMessage(step*100+n, size)
					if err := l.Send(p.now, ch, msg); err == nil {
						ledgers[side].sent[ch] = append(ledgers[side].sent[ch], msg)
					} else if !errors.Is(err, ErrFull) || !ch.IsReliable() {
						t.Fatal(err)
					}
				}
			case 7:
				p.paths[side].down = !p.paths[side].down
			case 8:
				l.PathChanged(p.now, millis("rtt", 300))
			case 9:
				p.read[side] = nil
				if rapid.Bool().Draw(t, "reading") {
					p.read[side] = readers[side]
				}
			}
			p.runFor(millis("pause", 1500))
		}

		p.read, p.paths[0].down, p.paths[1].down = readers, false, false
		if !p.runUntil(time.Hour, p.isIdle) {
			t.Fatal("the link never became idle")
		}
		for side, l := range p.ends {
			ledgers[side].checkDelivery(t)
			if _, more := l.Next(); more || !l.Flushed() || !holdsNothing(l) {
				t.Fatalf("end %d is idle but not empty: %+v", side, l)
			}
		}
		if used := limits.Budget.usedBytes(); used != 0 {
			t.Fatalf("%d bytes of the budget were never returned", used)
		}
	})
}

func TestClosingDeliversWhatWasSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		loss := float64(rapid.IntRange(0, 30).Draw(t, "loss")) / 100
		p := newPipe(t, rapid.Uint64().Draw(t, "seed"), path{delay: 20 * ms, jitter: 20 * ms, loss: loss}, Limits{})
		reasons := [2]string{"alice left", "bob left"}
		closers := rapid.IntRange(1, 2).Draw(t, "closers")
		var counts [2]int
		for side, l := range p.ends[:closers] {
			counts[side] = rapid.IntRange(0, 20).Draw(t, "count")
			for n := range counts[side] {
				requireNoError(t, l.Send(p.now, wire.Reliable, numberedMessage(n, 3000)))
			}
			l.Close(p.now, reasons[side])
			if err := l.Send(p.now, wire.Reliable, nil); !errors.Is(err, ErrClosed) {
				t.Fatalf("Send after Close: %v", err)
			}
		}
		var seen [2]bool
		closed := p.runUntil(time.Hour, func() bool {
			for side, l := range p.ends {
				closure, closed := l.Closed()
				if !closed || seen[side] {
					continue
				}
				seen[side] = true
				if actual := len(readAll(l)); actual != counts[1-side] || !l.Flushed() {
					t.Fatalf("end %d closed with %d of %d messages, flushed: %v", side, actual, counts[1-side], l.Flushed())
				}
				if closure != (Closure{reasons[side], false}) && closure != (Closure{reasons[1-side], true}) {
					t.Fatalf("end %d: %+v", side, closure)
				}
			}
			return seen[0] && seen[1] && p.isIdle()
		})
		if !closed {
			t.Fatalf("closed: %v", seen)
		}
	})
}
