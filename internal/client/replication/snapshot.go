package replication

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/rangeset"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// chunkSize is small enough for a receiver on a slow link to see steady progress.
const chunkSize = 32 << 10

// A snapshot is an encoded [wire.Snapshot]. It is never changed.
type snapshot struct {
	version wire.SnapshotVersion
	encoded []byte

	// The rest is set on the host that issued it.
	ranges map[wire.MemberID]rangeset.Set
	// publishedAt is when the game published the state, and ordinal that of the last message before it.
	publishedAt time.Time
	ordinal     uint64
}

// decode returns the content, which shares no memory with s.
func (s *snapshot) decode() wire.Snapshot {
	content, _ := wire.Decode[wire.Snapshot](s.encoded) // it was encoded or decoded before
	return content
}

// A snapshotTransfer writes one snapshot to a link as fast as the link takes it.
type snapshotTransfer struct {
	snapshot *snapshot // nil when all has been written
	// route is RouteChunk or RouteRecovery.
	route wire.Route
	// header precedes the chunks. It is nil once it has been written.
	header *wire.SnapshotHeader
	offset int
}

func (t *snapshotTransfer) sendChunks(now time.Time, p *peer) {
	if t.header != nil {
		control := wire.Encode(wire.HostControl{SnapshotHeader: t.header})
		if !p.writeToLink(now, snapshotChannel, p.r.encoder.encode(wire.Envelope{Route: wire.RouteHostControl}, control)) {
			return
		}
		t.header = nil
	}
	for t.snapshot != nil {
		encoded, envelope := t.snapshot.encoded, wire.Envelope{Route: t.route}
		if t.route == wire.RouteRecovery {
			envelope.Operand = uint64(len(encoded))
		}
		end := min(t.offset+chunkSize, len(encoded))
		if !p.writeToLink(now, snapshotChannel, p.r.encoder.encode(envelope, encoded[t.offset:end])) {
			return
		}
		t.offset = end
		if end == len(encoded) {
			*t = snapshotTransfer{}
		}
	}
}

// An arrivingSnapshot reassembles the chunks of one snapshot.
type arrivingSnapshot struct {
	wire.SnapshotHeader
	encoded []byte
}

// newArrivingSnapshot returns nil if head announces an invalid size.
func newArrivingSnapshot(header wire.SnapshotHeader) *arrivingSnapshot {
	if header.Size <= 0 || header.Size > maxSnapshotSize {
		return nil
	}
	return &arrivingSnapshot{SnapshotHeader: header}
}

// addChunk appends chunk, and reports whether the snapshot is complete.
func (a *arrivingSnapshot) addChunk(chunk []byte) bool {
	a.encoded = append(slices.Grow(a.encoded, a.Size-len(a.encoded)), chunk...)
	return len(a.encoded) >= a.Size
}

// decode returns the complete snapshot that arrived in epoch, and its content.
func (a *arrivingSnapshot) decode(epoch wire.Epoch) (*snapshot, wire.Snapshot, error) {
	content, err := wire.Decode[wire.Snapshot](a.encoded)
	if content.Epoch != 0 {
		epoch = min(epoch, content.Epoch)
	}
	return &snapshot{version: wire.SnapshotVersion{Epoch: epoch, Time: content.Time}, encoded: a.encoded}, content, err
}
