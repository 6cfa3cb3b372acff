package link

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// sendBurst queues count unreliable messages of 1,200 bytes, and returns the running count of those received.
func (p *pipe) sendBurst(count int) *int {
	received := new(int)
	p.addReader(wire.Unreliable, func(m Message) { *received += len(m.Data) / 1200 })
	for range count {
		requireNoError(p.t, p.ends[0].Send(p.now, wire.Unreliable, make([]byte, 1200)))
	}
	return received
}

func TestLargeUnreliableBurstArrivesWhole(t *testing.T) {
	for _, direction := range []path{{delay: 25 * ms}, {delay: 100 * ms}, {delay: 25 * ms, rate: 2e6, buffer: 500 * ms}, {delay: 50 * ms, rate: 20e6, buffer: 100 * ms}} {
		p := newPipe(t, 1, direction, Limits{})
		p.ends[0].EnableBurstQueue()
		received := p.sendBurst(1024)
		p.scheduleEvery(time.Second/60, 180, func(int) { requireNoError(t, p.ends[0].Send(p.now, wire.Unreliable, make([]byte, 100))) })
		p.runUntil(time.Minute, p.isIdle)
		if dropped := p.ends[0].Stats().UnreliableDropped; *received != 1024 || dropped != 0 {
			t.Errorf("delay %v, rate %v: %d of 1024 arrived, and %d were dropped", direction.delay, direction.rate, *received, dropped)
		}
	}
}

func TestBurstOf32OnNewLinkTakesOneWayDelay(t *testing.T) {
	p := newPipe(t, 1, path{delay: 25 * ms}, Limits{})
	received := p.sendBurst(32)
	p.runFor(26 * ms)
	if *received != 32 {
		t.Errorf("%d of 32 arrived within 26 ms", *received)
	}
}

func TestSteadyOverloadHasBoundedDelay(t *testing.T) {
	for _, hertz := range []int{550, 1000, 5000} { // the path carries 500
		p := newPipe(t, 1, path{delay: 25 * ms, rate: 5e6, buffer: 50 * ms}, Limits{})
		p.ends[0].EnableBurstQueue()
		stream := p.startStream(wire.Unreliable, 1200, hertz, 10*time.Second)
		p.runFor(10 * time.Second)
		if median, worst := durationPercentile(stream.delays, 50), durationPercentile(stream.delays, 100); median > 350*ms || worst > 850*ms {
			t.Errorf("at %d Hz the median delay is %v and the worst %v; expected at most 350 and 850 ms", hertz, median, worst)
		}
	}
}

func TestUnreliableBurstExpiresAfter250MillisecondsByDefault(t *testing.T) {
	p := newPipe(t, 1, path{delay: 25 * ms, rate: 2e6, buffer: 50 * ms}, Limits{})
	received := p.sendBurst(1024)
	p.runFor(251*ms + 25*ms + 50*ms + 5*ms) // the queue, the path, its buffer and one packet
	timelyCount := *received
	p.runUntil(time.Minute, p.isIdle)
	if timelyCount == 0 || *received != timelyCount {
		t.Errorf("%d messages arrived in time and %d later; expected none later", timelyCount, *received-timelyCount)
	}
}

func TestBurstQueueIsDroppedAfterOutage(t *testing.T) {
	for _, outageStart := range []time.Duration{0, 300 * ms, 700 * ms} {
		p := newPipe(t, 1, path{delay: 25 * ms, rate: 2e6, buffer: 500 * ms}, Limits{})
		sender := p.ends[0]
		sender.EnableBurstQueue()
		p.sendBurst(1024)
		p.runFor(outageStart)
		packAll(sender, p.now.Add(2*time.Second)) // a link with no path is not packed
		if stats := sender.Stats(); stats.Queued != 0 {
			t.Errorf("after an outage from %v, %d bytes are still queued", outageStart, stats.Queued)
		}
	}
}
