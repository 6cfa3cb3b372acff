package replication

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A forwarder passes members' messages on to their recipients, and tells each
// origin when no recipient needs a message any more.
type forwarder struct {
	r *Replicator
	// references counts, for each message, the queues that hold it.
	references map[messageID]int
	// unresolved holds the messages from a revision that this host lacks, which may
	// be for members that it does not know yet. evictedRevision is the latest
	// revision of one that the size limit removed.
	unresolved      retransmitQueue
	evictedRevision wire.Revision
}

// forwardMessage delivers m to each recipient, and returns how many of their links are busy.
func (f *forwarder) forwardMessage(now time.Time, received *message) (busyCount int) {
	r, m := f.r, *received
	counted := m.sequence != 0 && !m.tombstone
	if counted && f.references[m.id()] > 0 {
		return 0
	}
	if r.view.isRecipient(&m, r.view.state.Member(r.view.self)) && r.inbox.deliverOnce(&m, false) {
		r.reportUndelivered(now, m.id(), r.view.self)
	}
	if m.channel.IsReliable() {
		r.retainMessage(&m)
	}
	if m.sequence != 0 {
		f.addReference(m.id())
		defer f.releaseReference(now, m.id())
	}
	for p := range r.peers.findRecipients(&m) {
		f.sendTo(now, p, &m)
		if p.isBusy(m.channel) {
			busyCount++
		}
	}
	if counted && m.audience.firstSentRevision < r.view.revision {
		f.reportRestartedRecipients(now, &m)
	}
	if m.tombstone {
		r.host.publisher.markOrphansChanged(now)
	} else if counted && m.audience.firstSentRevision > r.view.revision {
		f.holdUnresolved(now, &m)
	}
	return busyCount
}

// reportRestartedRecipients reports the members that have restarted since the revision in which the origin sent m.
func (f *forwarder) reportRestartedRecipients(now time.Time, m *message) {
	for _, p := range f.r.peers.sorted {
		if p.member.Incarnation.Revision() > m.audience.firstSentRevision && f.r.view.isRecipient(m, &wire.Member{ID: p.id, Incarnation: p.formerIncarnation, Team: p.member.Team}) {
			f.r.reportUndelivered(now, m.id(), p.id)
		}
	}
}

func (f *forwarder) sendTo(now time.Time, p *peer, m *message) {
	if m.sequence != 0 && !m.tombstone {
		f.addReference(m.id())
	}
	p.sendMessage(now, wire.RouteForwarded, m)
}

func (f *forwarder) addReference(id messageID) { setEntry(&f.references, id, f.references[id]+1) }

// releaseReference removes one reference to a message, and after the last tells its origin.
func (f *forwarder) releaseReference(now time.Time, id messageID) {
	if count := f.references[id]; count != 1 {
		if count > 1 {
			f.references[id]--
		}
		return
	}
	delete(f.references, id)
	if origin := f.r.peers.byID[id.origin]; origin != nil && origin.link != nil && origin.sendsAcks() {
		origin.acks.editNext(now, messageOverhead).Delivered.Add(id.sequence)
	}
}

func (f *forwarder) holdUnresolved(now time.Time, m *message) {
	f.addReference(m.id())
	f.unresolved.push(entry{message: *m})
	for f.unresolved.size > maxUnresolved {
		if oldest := f.unresolved.popOldest(); !oldest.acknowledged {
			f.evictedRevision = max(f.evictedRevision, oldest.audience.firstSentRevision)
			f.releaseReference(now, oldest.id())
		}
	}
}

// forwardUnresolved sends the unresolved messages to the peers that a new revision added.
func (f *forwarder) forwardUnresolved(now time.Time, added []*peer) {
	v := &f.r.view
	for _, p := range added {
		p.follower.gap = p.follower.gap || p.member.Incarnation.Revision() <= f.evictedRevision
		for e := range f.unresolved.all {
			if v.isRecipient(&e.message, p.member) {
				f.sendTo(now, p, &e.message)
			}
		}
	}
	f.evictedRevision = 0
	f.unresolved.removeMatching(func(e *entry) bool {
		resolved := e.audience.firstSentRevision <= v.revision
		if resolved {
			f.releaseReference(now, e.id())
		}
		return resolved
	})
}
