package replication

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A peerTable holds a peer for each member that the lobby links to this one.
type peerTable struct {
	r         *Replicator
	byID      map[wire.MemberID]*peer
	sorted    []*peer // by ID
	awayCount int
}

// reconcilePeers brings the table from the previous view to the current one, and returns the peers that it added.
func (t *peerTable) reconcilePeers(now time.Time, previous *view, removalReasons map[wire.MemberID]wire.Status) (added []*peer) {
	v := &t.r.view
	t.r.outbox.reportDroppedRecipients(previous, removalReasons)
	for _, p := range slices.Clone(t.sorted) {
		member := v.findMember(p.id)
		switch {
		case member == nil || member.Incarnation > p.member.Incarnation || !v.state.ShouldLink(v.self, p.id):
			t.removePeer(now, p, p.wasPresent && wasDropped(p.member, member, removalReasons))
		case v.absent[p.id] != nil:
			p.member = member
			p.detachLink(now)
		default:
			p.member, p.wasPresent = member, true
		}
	}
	for member := range v.allMembers {
		if member.Incarnation != 0 && t.byID[member.ID] == nil && v.state.ShouldLink(v.self, member.ID) {
			p := newPeer(now, t.r, member)
			if old := previous.findMember(member.ID); old != nil && old.Incarnation != member.Incarnation {
				p.formerIncarnation = old.Incarnation
			}
			setEntry(&t.byID, p.id, p)
			added = append(added, p)
		}
	}
	if len(added) > 0 {
		t.sorted = append(t.sorted, added...)
		slices.SortFunc(t.sorted, func(a, b *peer) int { return cmp.Compare(a.id, b.id) })
	}
	t.awayCount = 0
	for _, p := range t.sorted {
		if p.isAway() {
			t.awayCount++
		}
	}
	return added
}

// wasDropped reports whether the incarnation in old has ended without its leaving or
// being expelled. current is the member's present record, or nil.
func wasDropped(old, current *wire.Member, removalReasons map[wire.MemberID]wire.Status) bool {
	if current != nil {
		return old.Incarnation != 0 && current.Incarnation > old.Incarnation
	}
	reason, isKnown := removalReasons[old.ID]
	return !isKnown || reason.Code == wire.StatusExpired
}

func (t *peerTable) removePeer(now time.Time, p *peer, reportUndelivered bool) {
	p.discardQueue(now, reportUndelivered)
	p.closeSubprotocolLink(now)
	p.link = nil
	delete(t.byID, p.id)
	t.sorted = slices.DeleteFunc(t.sorted, func(other *peer) bool { return other == p })
}

// findRecipients yields the peers that m is for.
func (t *peerTable) findRecipients(m *message) iter.Seq[*peer] {
	return func(yield func(*peer) bool) {
		if m.audience.Route == wire.RouteToMember {
			if p := t.byID[wire.MemberID(m.audience.Operand)]; p != nil && t.r.view.isRecipient(m, p.member) {
				yield(p)
			}
			return
		}
		for _, p := range t.sorted {
			if t.r.view.isRecipient(m, p.member) && !yield(p) {
				return
			}
		}
	}
}

// allBusy reports whether some recipient of m is busy on its channel, and none is keeping up.
func (t *peerTable) allBusy(m *message) (busy bool) {
	for p := range t.findRecipients(m) {
		if p.isBusy(m.channel) {
			busy = true
		} else if p.link != nil && p.isReadyForMessages() {
			return false
		}
	}
	return busy
}

// collectMessages returns, in order and once each, the unacknowledged messages that pass both filters.
func (t *peerTable) collectMessages(peerFilter func(*peer) bool, entryFilter func(*entry) bool) (messages []message) {
	type key struct {
		id       messageID
		audience Audience // set for a tombstone, which may be for one recipient
	}
	indexes := map[key]int{}
	for _, p := range t.sorted {
		if !peerFilter(p) {
			continue
		}
		for e := range p.unacknowledged.all {
			if e.isViaHost() || !entryFilter(e) {
				continue
			}
			k := key{id: e.id()}
			if e.tombstone {
				k.audience = e.audience
			}
			if index, found := indexes[k]; found { // a joiner's copy from the journal is written later
				messages[index].audience.firstSentRevision = max(messages[index].audience.firstSentRevision, e.audience.firstSentRevision)
			} else {
				indexes[k] = len(messages)
				messages = append(messages, e.message)
			}
		}
	}
	sortByOrdinal(messages)
	return messages
}

// takeOwnMessages removes and returns the unacknowledged messages that this member sent directly.
func (t *peerTable) takeOwnMessages() []message {
	isOwn := func(e *entry) bool { return e.origin == t.r.view.self && !e.isViaHost() }
	messages := t.collectMessages(func(*peer) bool { return true }, isOwn)
	for _, p := range t.sorted {
		p.unacknowledged.removeMatching(isOwn)
		p.backlog.drain(isOwn)
	}
	return messages
}
