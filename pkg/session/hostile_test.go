package session_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/rangeset"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// FuzzMembers has a member, or the host, send arbitrary messages on its links. No member
// may panic, the host must not change, and the others must be able to continue without it.
// A script is a series of a channel's index, a length and that many bytes.
func FuzzMembers(f *testing.F) {
	channels := []punch.Channel{punch.Reliable, punch.Unreliable, punch.Sequenced, punch.ReliableUnordered, punch.Reliable.Numbered(255)}
	step := func(envelope wire.Envelope, payload any) []byte {
		message := append(envelope.Append(nil), wire.Encode(payload)...)
		return append([]byte{0, byte(len(message))}, message...)
	}
	memberAck, control := wire.Envelope{Route: wire.RouteMemberAck}, wire.Envelope{Route: wire.RouteHostControl}
	snapshot := wire.Snapshot{Time: math.MaxUint64, Applied: map[wire.MemberID]rangeset.Set{2: {{9, 3}, {0, 1}}, 99: nil}, State: []byte{1}}
	f.Add(false, false, slices.Concat(step(wire.Envelope{Sequence: math.MaxUint64}, 1), step(wire.Envelope{Route: wire.RouteToTeam, Operand: 40, Sequence: 1, FirstSentRevision: 1}, 1),
		step(wire.Envelope{Route: wire.RouteToMember, Operand: 1<<32 | 2}, 1), step(wire.Envelope{Route: wire.RouteFromHost, Epoch: math.MaxUint64, Revision: math.MaxUint64}, 1)))
	f.Add(false, true, slices.Concat(step(memberAck, wire.MemberAck{GapAcked: true}), step(memberAck, wire.MemberAck{SkipThrough: math.MaxUint64}),
		step(memberAck, wire.MemberAck{AckedSnapshot: 1}), step(wire.Envelope{Route: wire.RouteDirect}, 1), step(wire.Envelope{Route: wire.RouteForwarded, Operand: 2, Sequence: math.MaxUint64}, 1)))
	f.Add(true, false, slices.Concat(step(control, wire.HostControl{Sync: &rangeset.Set{{5, 1}}, Gap: true}), step(control, wire.HostControl{CommitIndex: &wire.CommitIndex{Sequence: math.MaxUint64}}),
		step(control, wire.HostControl{SnapshotHeader: &wire.SnapshotHeader{Size: len(wire.Encode(snapshot)), IsInitial: true}}), step(wire.Envelope{Route: wire.RouteSnapshotChunk}, snapshot)))
	f.Add(true, false, step(wire.Envelope{Route: wire.RouteForwarded, Operand: 3, Sequence: math.MaxUint64}, 1))
	f.Add(true, false, slices.Concat(step(control, wire.HostControl{SnapshotHeader: &wire.SnapshotHeader{Size: 1}}),
		step(wire.Envelope{Route: wire.RouteSnapshotChunk}, wire.Snapshot{Applied: map[wire.MemberID]rangeset.Set{3: {{0, math.MaxUint64}}}})))
	ack, everything := wire.Envelope{Route: wire.RouteMessageAck}, rangeset.Set{{7, 2}, {0, math.MaxUint64}}
	for _, hosts := range []bool{false, true} {
		f.Add(hosts, hosts, slices.Concat(
			step(ack, wire.MessageAck{Received: map[wire.MemberID]rangeset.Set{1: everything}, Lost: map[wire.MemberID]uint64{1: math.MaxUint64, 99: 1}, Urgent: true, Delivered: everything, Read: 9}),
			step(wire.Envelope{Route: wire.RouteToAll | wire.RouteTombstone, Sequence: 5}, everything), step(wire.Envelope{Route: wire.RouteRecovery, Operand: math.MaxUint64}, 1),
			step(memberAck, wire.MemberAck{Leaving: true}), step(control, wire.HostControl{Fetch: true}), step(control, wire.HostControl{Released: true})))
	}

	f.Fuzz(func(t *testing.T, hosts, mesh bool, script []byte) {
		runScenario(t, 1, func(t *testing.T, w world) {
			first := w.newPlayer().mustHost(session.Options{Mesh: mesh, Teams: redAndBlue, HostChoice: session.BySeniority})
			second, honest := w.newPlayer().mustJoin(first.Code(), session.Options{}), w.newPlayer().mustJoin(first.Code(), session.Options{})
			hostile, host := second, first
			if hosts {
				hostile, host = first, second
			}
			mustSucceed(first.PublishState(nil))
			time.Sleep(propagationDelay)
			epoch := honest.Info().Epoch
			for len(script) >= 2 {
				size := min(int(script[1]), len(script)-2)
				hostile.SendRaw(wire.Channel(channels[int(script[0])%len(channels)]), script[2:2+size])
				script = script[2+size:]
			}
			time.Sleep(propagationDelay)
			if honest.Info().Epoch != epoch {
				t.Error("the host was deposed")
			}
			mustSucceed(hostile.Close())
			time.Sleep(propagationDelay)
			host.drainEvents()
			mustSucceed(host.PublishState(nil))
			channel := punch.Reliable
			if hosts {
				channel = punch.Unreliable // a host is trusted to say which reliable messages have arrived
			}
			mustSucceed(honest.SendToHost([]byte("input"), channel))
			mustSucceed(honest.SendToAll([]byte("chat"), channel))
			time.Sleep(propagationDelay)
			if got := host.readMessages(); got != "3:input 3:chat" {
				t.Errorf("the host then received %q", got)
			}
		})
	})
}
