package link

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func unpackAll(t testReporter, l *Link, now time.Time, datagrams ...[]byte) {
	t.Helper()
	for _, d := range datagrams {
		_, err := l.Unpack(now, bytes.Clone(d))
		requireNoError(t, err)
	}
}

func TestDatagramCountPerMessageSize(t *testing.T) {
	for _, c := range []struct {
		ch                     wire.Channel
		size, count, datagrams int
	}{
		{wire.Unreliable, 1200, 1, 1},
		{wire.Sequenced.Numbered(255), 1200, 1, 1},
		{wire.Sequenced, 1201, 1, 2},
		{wire.Unreliable, MaxUnreliable, 1, 7},
		{wire.Unreliable, 20, 50, 1},
		{wire.Reliable, 20, 40, 1},
		{wire.Reliable, 1196, 1, 1},
		{wire.ReliableUnordered, 0, 3, 1},
	} {
		a, b := newLinkPair(t, 50*ms, Limits{})
		for n := range c.count {
			requireNoError(t, a.Send(start, c.ch, numberedMessage(n, c.size)))
		}
		datagrams := packAll(a, start)
		unpackAll(t, b, start, datagrams...)
		if read := len(readAll(b)); len(datagrams) != c.datagrams || read != c.count {
			t.Errorf("%+v: %d datagrams, %d messages", c, len(datagrams), read)
		}
	}
}

func TestSendRejectsInvalidSizeOrChannel(t *testing.T) {
	peer, _ := newLinkPair(t, 0, Limits{})
	client, _ := newLinkPair(t, 0, Limits{MaxMessage: 4000, MaxChannels: 1})
	requireNoError(t, client.Send(start, wire.Reliable, nil))
	for _, c := range []struct {
		link     *Link
		ch       wire.Channel
		size     int
		expected error
		says     string
	}{
		{peer, wire.Reliable, MaxReliable + 1, ErrTooLarge, "limit is 1048576"},
		{peer, wire.Sequenced, MaxUnreliable + 1, ErrTooLarge, "limit is 8192"},
		{peer, 0x400, 1, ErrChannel, "four kinds"},
		{client, wire.Reliable, 4001, ErrTooLarge, "limit is 4000"},
		{client, wire.Unreliable, 1, ErrChannel, "limit of 1 "},
	} {
		if err := c.link.Send(start, c.ch, make([]byte, c.size)); !errors.Is(err, c.expected) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%d bytes on %v: %v", c.size, c.ch, err)
		}
	}
}

func TestUnreliableQueueDropsOldestAndExpiredMessages(t *testing.T) {
	a, b := newLinkPair(t, 50*ms, Limits{Window: 10 * (100 + messageOverhead)})
	for n := range 25 {
		requireNoError(t, a.Send(start, wire.Unreliable, numberedMessage(n, 100)))
	}
	unpackAll(t, b, start, packAll(a, start)...)
	if read := readAll(b); len(read) != 10 || numberOf(read[0].Data) != 15 {
		t.Errorf("read %d messages", len(read))
	}
	requireNoError(t, a.Send(start, wire.Unreliable, nil))
	unpackAll(t, b, start, packAll(a, start.Add(3*time.Second))...)
	if stats := a.Stats(); b.Readable() || stats.UnreliableDropped != 16 || stats.Queued != 0 {
		t.Errorf("after three seconds without a path: %+v", stats)
	}
}

func TestBadDatagramsChangeNothing(t *testing.T) {
	a, b := newLinkPair(t, 50*ms, Limits{MaxMessage: 2000})
	requireNoError(t, a.Send(start, wire.Reliable, []byte("first")))
	seen := a.Pack(start, nil)
	unpackAll(t, b, start, seen)
	requireNoError(t, a.Send(start, wire.Reliable, []byte("second")))
	good, own := a.Pack(start, nil), b.SealControlDatagram(nil, []byte("reflected"))

	state := func() string {
		l := *b
		clear(l.keys.nonce[:]) // scratch space
		return fmt.Sprint(l, *l.in.heldMessages)
	}
	expectRejected := func(what string, datagram []byte, expected ...error) {
		t.Helper()
		before := state()
		_, err := b.Unpack(start.Add(time.Second), bytes.Clone(datagram))
		if err == nil || !errors.Is(errors.Join(expected...), err) || state() != before {
			t.Fatalf("%s: %v; expected one of %q and no change", what, err, expected)
		}
	}
	for i := range good {
		expectRejected("damaged", flipBit(good, i), wire.ErrMalformed, ErrForged)
		expectRejected("cut short", good[:i], wire.ErrMalformed, ErrForged)
	}
	expectRejected("replayed", seen, ErrReplayed)
	expectRejected("reflected", own, ErrForged)
	expectRejected("oversized", append(bytes.Clone(good), make([]byte, wire.MaxPacket)...), wire.ErrMalformed)
	fine := new(wire.NewDataFrame(wire.Unreliable, 0, []byte("fine"), 0)).Append(nil)
	for what, frame := range map[string][]byte{
		"half a frame":       {0},
		"ack of the future":  (&wire.AckFrame{Largest: 1000}).Append(nil),
		"two acks":           new(wire.AckFrame).Append(new(wire.AckFrame).Append(nil)),
		"too large to admit": new(wire.NewDataFrame(wire.Reliable, 5, make([]byte, 2001), 1)).Append(nil),
	} {
		expectRejected(what, sealPayload(a, append(bytes.Clone(fine), frame...)), wire.ErrMalformed)
	}
	unpackAll(t, b, start, good)
	if read := readAll(b); len(read) != 2 {
		t.Errorf("read %v", read)
	}
}

func TestOneWayControlDatagramsRotateKeys(t *testing.T) {
	a, b := newLinkPair(t, 0, Limits{})
	firstKey := b.keys.receive[controlSpace].key
	var late [][]byte
	for n := range 4*packetsPerKey + replayWindowSize + 1 {
		datagram := a.SealControlDatagram(nil, numberedMessage(n, 4))
		switch {
		case n == packetsPerKey-1 || n == packetsPerKey-2:
			late = append(late, datagram)
			continue
		case n == packetsPerKey+replayWindowSize-1: // the first is just outside the replay window, and the second just inside
			if _, err := b.Unpack(start, late[0]); !errors.Is(err, ErrReplayed) {
				t.Fatalf("a control datagram from before the window: %v", err)
			}
			unpackAll(t, b, start, late[1])
		case n > packetsPerKey+1000 && n < 4*packetsPerKey:
			continue // lost, including the packets at key changes
		}
		if control, err := b.Unpack(start, datagram); err != nil || numberOf(control) != n {
			t.Fatalf("control datagram %d: %x, %v", n, control, err)
		}
	}
	if keys := b.keys.receive[controlSpace]; keys.key == firstKey || keys.previous != nil {
		t.Error("old keys are still held")
	}
	if !a.Deadline().IsZero() || !b.Deadline().IsZero() || !a.UnackedSince().IsZero() {
		t.Error("control datagrams made the link due")
	}
	if a.SealControlDatagram(nil, nil) != nil || a.SealControlDatagram(nil, make([]byte, MaxControlDatagram+1)) != nil {
		t.Error("sealed a control datagram of a size that the peer refuses")
	}
}

func TestPackingAppendsToBuffer(t *testing.T) {
	a, b := newLinkPair(t, 0, Limits{})
	requireNoError(t, a.Send(start, wire.Unreliable, make([]byte, 1200)))
	for _, buf := range [][]byte{a.Pack(start, []byte("turn")), a.SealControlDatagram([]byte("turn"), []byte{1})} {
		datagram, ok := bytes.CutPrefix(buf, []byte("turn"))
		unpackAll(t, b, start, datagram)
		if !ok {
			t.Error("the buffer's start was overwritten")
		}
	}
}

func TestDelayedAcksCoalesceWithoutTriggeringPTO(t *testing.T) {
	const messages = 120
	for _, c := range []struct {
		channel wire.Channel
		hertz   int
		perAck  uint64
	}{
		{wire.Reliable, 10, 1}, {wire.Reliable, 45, 1}, {wire.Reliable, 60, 4}, {wire.Reliable, 120, 7},
		{wire.Unreliable, 10, 1}, {wire.Unreliable, 20, 2}, {wire.Unreliable, 60, 4},
	} {
		p := newPipe(t, 1, path{delay: 20 * ms}, Limits{})
		a, b := p.ends[0].Stats().PacketsSent, p.ends[1].Stats().PacketsSent
		p.startStream(c.channel, 100, c.hertz, messages*(time.Second/time.Duration(c.hertz)))
		p.runUntil(time.Minute, p.isIdle)
		sent, acks := p.ends[0].Stats().PacketsSent-a, p.ends[1].Stats().PacketsSent-b
		if expected := (messages + c.perAck - 1) / c.perAck; sent != messages || acks != expected {
			t.Errorf("%v at %d Hz: %d packets caused %d acknowledgements; expected %d and %d", c.channel, c.hertz, sent, acks, messages, expected)
		}
	}
}

func TestOnlyReceiveOnlySideAcksSparseMessagesImmediately(t *testing.T) {
	for _, answers := range []bool{false, true} {
		a, b := newLinkPair(t, 0, Limits{})
		for n := range 5 {
			now := start.Add(time.Duration(n) * 100 * ms)
			requireNoError(t, a.Send(now, wire.Unreliable, nil))
			unpackAll(t, b, now, a.Pack(now, nil))
			if n > 0 && b.Due() == answers {
				t.Errorf("with answers: %v, message %d's acknowledgement is due: %v", answers, n, b.Due())
			}
			if answers {
				requireNoError(t, b.Send(now, wire.Unreliable, nil))
			}
			now = now.Add(maxAckDelay)
			unpackAll(t, a, now, b.Pack(now, nil))
		}
	}
}

func TestPathChangeRetransmitsUnackedData(t *testing.T) {
	p := newPipe(t, 1, path{delay: 20 * ms}, Limits{})
	a := p.ends[0]
	requireNoError(t, a.Send(p.now, wire.Unreliable, nil))
	p.runFor(39 * ms)
	if !a.UnackedSince().Equal(start) {
		t.Fatalf("unanswered since %v", a.UnackedSince())
	}
	p.runFor(ms + maxAckDelay)
	if !a.UnackedSince().IsZero() || !p.isIdle() {
		t.Fatal("an unreliable message went unanswered")
	}

	outageStart, sent := p.now, a.Stats().PacketsSent
	p.paths[0].down = true
	p.scheduleEvery(10*ms, 5, func(n int) { requireNoError(t, a.Send(p.now, wire.Reliable, numberedMessage(n, 1000))) })
	p.runFor(20 * time.Second)
	if probes := a.Stats().PacketsSent - sent - 5; !a.UnackedSince().Equal(outageStart) || probes < 10 || probes > 25 {
		t.Fatalf("unanswered since %v, %d probes", a.UnackedSince().Sub(outageStart), probes)
	}
	readAll(p.ends[1])
	p.paths[0].down = false
	a.PathChanged(p.now, 40*ms)
	p.runFor(21 * ms)
	if len(readAll(p.ends[1])) != 5 || a.Stats().RTT != 40*ms {
		t.Error("the messages were not sent again at once")
	}
}

func TestMessageDataStaysValidUntilNextRead(t *testing.T) {
	a, b := newLinkPair(t, 0, Limits{})
	exchange := func(n int) {
		requireNoError(t, a.Send(start, wire.Unreliable, numberedMessage(n, 100)))
		unpackAll(t, b, start, packAll(a, start)...)
	}
	exchange(1)
	m, _ := b.Next()
	exchange(2)
	b.Release()
	for range 10 {
		requireNoError(t, a.Send(start, wire.Reliable, numberedMessage(3, 100)))
	}
	if !bytes.Equal(m.Data, numberedMessage(1, 100)) {
		t.Error("the message changed under its reader")
	}
	if _, err := b.Unpack(start, a.Pack(start, nil)); !errors.Is(err, ErrClosed) || b.Readable() || !b.Deadline().IsZero() {
		t.Errorf("a released link still works: %v", err)
	}
}

func TestCloseTruncatesReasonAndStopsPeer(t *testing.T) {
	a, b := newLinkPair(t, 0, Limits{})
	requireNoError(t, b.Send(start, wire.Reliable, []byte("too late")))
	a.Close(start, strings.Repeat("€", 100))
	unpackAll(t, b, start, packAll(a, start)...)
	if closure, _ := b.Closed(); closure != (Closure{strings.Repeat("€", 85), true}) || b.Flushed() {
		t.Errorf("%+v, flushed: %v", closure, b.Flushed())
	}
	packAll(b, start) // the acknowledgement is lost
	now := a.Deadline()
	unpackAll(t, b, now, packAll(a, now)...)
	unpackAll(t, a, now, packAll(b, now)...)
	if closure, closed := a.Closed(); !closed || closure.Remote || a.Readable() {
		t.Errorf("%+v, closed: %v", closure, closed)
	}
}

func TestBudgetIsSharedAndReturned(t *testing.T) {
	limits := Limits{MaxMessage: 16 << 10, MaxChannels: 4, Window: 32 << 10, Budget: NewBudget(20 << 10)}
	hog, hogged := newLinkPair(t, 0, limits)
	requireNoError(t, hog.Send(start, wire.Reliable, make([]byte, 16<<10)))
	unpackAll(t, hogged, start, hog.Pack(start, nil))

	p := newPipe(t, 1, path{delay: 10 * ms}, limits)
	requireNoError(t, p.ends[0].Send(p.now, wire.Reliable, make([]byte, 16<<10)))
	requireNoError(t, p.ends[0].Send(p.now, wire.Reliable.Numbered(1), []byte("small")))
	p.runFor(time.Second)
	if read := readAll(p.ends[1]); len(read) != 1 || string(read[0].Data) != "small" || p.ends[0].Flushed() {
		t.Fatalf("with the budget spent, read %d messages", len(read))
	}
	hogged.Release()
	p.runUntil(time.Minute, p.isIdle)
	if read := readAll(p.ends[1]); len(read) != 1 || limits.Budget.usedBytes() != 0 {
		t.Errorf("with the budget back, read %d messages and left %d bytes in use", len(read), limits.Budget.usedBytes())
	}
}

func TestBudgetIsReleasedWhileCompleteMessagesStayReadable(t *testing.T) {
	now, budget := start, NewBudget(1<<20)
	client, server := newLinkPair(t, 0, Limits{Budget: budget})
	for _, message := range [][]byte{[]byte("whole"), make([]byte, 100_000)} {
		if err := client.Send(now, wire.Reliable, message); err != nil {
			t.Fatal(err)
		}
		unpackAll(t, server, now, client.Pack(now, nil))
	}
	held := budget.usedBytes()
	server.ReleaseKeepingReadable()
	if message, _ := server.Next(); held == 0 || budget.usedBytes() != 0 || string(message.Data) != "whole" {
		t.Errorf("the budget went from %d to %d, and %q is left", held, budget.usedBytes(), message.Data)
	}
}
