package link

import (
	"bytes"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// FuzzUnauthenticatedDatagrams passes an arbitrary datagram to each stage of a handshake and to the
// link, which must reject it and continue unaffected.
func FuzzUnauthenticatedDatagrams(f *testing.F) {
	other := Initiate(alice, testID, ReplySize(0))
	a, responder := newHalfOpenLink(f, 0, nil)
	for _, seed := range [][]byte{other.Hello(), responder.Reply(), a.Pack(start, nil), sealPayload(a, nil)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, datagram []byte) {
		if r, err := Respond(bob, datagram, nil); err == nil && len(r.Reply()) > len(datagram) {
			t.Fatal("the reply is longer than the hello")
		}
		initiator := Initiate(alice, testID, ReplySize(0))
		responder, err := Respond(bob, initiator.Hello(), nil)
		requireNoError(t, err)
		if _, err := initiator.Finish(start, datagram, 0, nil, acceptAnyPeer); err == nil {
			t.Fatal("accepted as a reply")
		}
		if _, err := responder.Accept(start, datagram, 0, nil); err == nil {
			t.Fatal("accepted as a finish")
		}
		a, err := initiator.Finish(start, responder.Reply(), 0, nil, acceptAnyPeer)
		requireNoError(t, err)
		finish := a.Pack(start, nil)
		b, err := responder.Accept(start, finish, 0, nil)
		requireNoError(t, err)
		if _, err := b.Unpack(start, bytes.Clone(datagram)); err == nil {
			t.Fatal("accepted as a sealed packet")
		}
		unpackAll(t, b, start, finish)
	})
}

// FuzzPeerFrames simulates an authenticated peer that sends arbitrary frames to a link with
// messages of its own in flight. Each step of the script is one byte that controls time and
// reading, then one frame, or the remaining bytes if they do not parse.
func FuzzPeerFrames(f *testing.F) {
	var script []byte
	segmented := new(wire.NewDataFrame(wire.Unreliable, 0, []byte("in segments"), 0)).Append(nil)
	large := make([]byte, wire.FragmentSize+20)
	for _, frame := range []interface{ Append([]byte) []byte }{
		&wire.AckFrame{Largest: 3, Bitmap: []byte{2}},
		new(wire.NewDataFrame(wire.ReliableUnordered, 1, []byte("early"), 0)),
		new(wire.NewDataFrame(wire.ReliableUnordered, 0, nil, 0)),
		new(wire.NewDataFrame(wire.Reliable, 0, large, 1)),
		new(wire.NewDataFrame(wire.Sequenced, 0, large, 1)),
		wire.CreditFrame{1 << 20, 1 << 20},
		wire.PingFrame{},
		new(wire.NewSegmentFrame(segmented, 0, 2)),
		new(wire.NewSegmentFrame(segmented, 1, 2)),
		new(wire.NewSegmentFrame(segmented, 0, 3)),
		new(wire.NewSegmentFrame(segmented, 0, 3)),
		wire.SizeProbeFrame{Size: 10},
		wire.SizeProbeAckFrame(600),
		wire.CloseFrame{Reason: []byte("bye")},
		new(wire.NewDataFrame(wire.Reliable, 0, large, 0)),
	} {
		script = frame.Append(append(script, byte(len(script))))
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		limits := Limits{MaxMessage: 4000, MaxChannels: 6, Window: 4000, Budget: NewBudget(10_000)}
		a, b := newLinkPair(t, 10*ms, limits)
		for n, ch := range someChannels {
			requireNoError(t, b.Send(start, ch, numberedMessage(n, 700*n)))
		}
		for now := start; len(script) > 0; {
			step, payload := script[0], script[1:]
			script, _ = new(wire.AnyFrame).Parse(payload)
			now = now.Add(time.Duration(step) * ms)
			packAll(b, now)
			if at := b.Deadline(); !at.IsZero() && !at.After(now) {
				t.Fatal("Deadline is not in the future after Pack returned nil")
			}
			if _, err := b.Unpack(now, sealPayload(a, payload[:len(payload)-len(script)])); err == nil && step&1 == 1 {
				readAll(b)
			}
			if b.in.heldMessages == nil {
				continue
			}
			for _, held := range []int32{b.in.heldCost[0], b.in.heldCost[1], b.in.unreliableHeldCost} {
				if held < 0 || int(held) > limits.Window+limits.MaxMessage+messageOverhead {
					t.Fatalf("%d bytes held", held)
				}
			}
		}
		b.Release()
		if limits.Budget.usedBytes() != 0 || !holdsNothing(b) {
			t.Fatalf("released, yet holding %d bytes of the budget: %+v", limits.Budget.usedBytes(), b)
		}
	})
}
