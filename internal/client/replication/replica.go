package replication

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A replica holds this member's newest snapshot, and announces it to those who may host next.
type replica struct {
	r    *Replicator
	held *snapshot
	// isCatchUp says that held was sent only for this member's game, so no host relies on it.
	isCatchUp bool
}

// An announcement is a member's statement, made in epoch, of the snapshot that it holds. The zero value is none.
type announcement struct {
	version wire.SnapshotVersion
	epoch   wire.Epoch
}

// version returns that of the held snapshot, or zero.
func (c *replica) version() wire.SnapshotVersion {
	if c.held == nil {
		return wire.SnapshotVersion{}
	}
	return c.held.version
}

// handleChunk takes the next part of a snapshot from the host.
func (c *replica) handleChunk(now time.Time, host *peer, chunk []byte) {
	arriving := host.reader.snapshot
	if arriving == nil || !arriving.addChunk(chunk) {
		return
	}
	host.reader.snapshot = nil
	received, content, err := arriving.decode(c.r.view.epoch())
	if err != nil {
		return
	}
	c.held, c.isCatchUp = received, arriving.IsInitial && !slices.Contains(c.r.view.state.HostState.Standbys, c.r.view.self)
	if arriving.IsInitial {
		c.r.handler.OnSnapshot(content.State)
	}
	host.sendControl(now, wire.RouteMemberAck, wire.MemberAck{AckedSnapshot: content.Time})
	c.r.handler.ScheduleAt(now)
}

// announceSnapshot keeps a standby informed of the held snapshot, so that it need not
// ask when it becomes the host. The host itself is told once in each epoch.
func (c *replica) announceSnapshot(p *peer) {
	v := &c.r.view
	standbys := v.state.HostState.Standbys
	if !v.isHost() && !slices.Contains(standbys, v.self) {
		p.announced = announcement{} // it will not be kept current
	}
	current := announcement{c.version(), v.epoch()}
	switch {
	case v.isHost() || !p.isHost() && !slices.Contains(standbys, p.id):
		p.announcedTo = announcement{}
	case p.link == nil || !p.sendsAcks():
	case p.announcedTo.epoch != current.epoch || !p.isHost() && p.announcedTo != current:
		p.announcedTo = current
		p.acks.next.HeldSnapshot, p.acks.dirty = new(current.version), true
	}
}
