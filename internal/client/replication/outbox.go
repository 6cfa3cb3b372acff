package replication

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/rangeset"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// unacknowledgedRetention is how long a message to others is retained under a host that sends no Acks.
const unacknowledgedRetention = 10 * time.Second

// An outbox retains this member's reliable messages that go by way of the host,
// and sends them again to each new host.
type outbox struct {
	r *Replicator
	// toHost is retained until a snapshot covers it, and toOthers until it is delivered.
	toHost, toOthers retransmitQueue
	// evicted records what the size limit has removed from toOthers.
	evicted tombstoneSet
	// lastBroadcasts has this member's last reliable message to everyone on each channel, however it was sent.
	lastBroadcasts broadcastIndex
	// The sequence numbers of the next messages.
	nextToHost, nextToOthers uint64

	// epochStart is when this member learnt of the current host.
	epochStart time.Time
	// synchronized says that the host has said which messages it has, on the current link.
	synchronized bool
	// unsentSize is the cost of the messages sent while not synchronized.
	unsentSize  int
	commitIndex wire.CommitIndex
	// readThrough is the sequence number up to which the host's game has read toHost.
	readThrough uint64
	// The messages below expiryOrdinal expire when a host that sends no Acks is heard at expiresAt.
	expiryOrdinal uint64
	expiresAt     time.Time
	flush         flushState
}

func (o *outbox) startNumbering(incarnation wire.Incarnation) {
	o.nextToHost, o.nextToOthers = firstSequence(incarnation), firstSequence(incarnation)
}

func (o *outbox) startEpoch(now time.Time) {
	o.epochStart, o.readThrough = now, 0
	o.awaitSync()
}

// awaitSync holds messages back until the host next says which it has.
func (o *outbox) awaitSync() {
	o.synchronized, o.expiryOrdinal, o.expiresAt = false, 0, time.Time{}
	o.flush.requested = 0
	if d := o.r.departure; d != nil {
		d.requested, d.released = false, false
	}
}

// findHost returns the host's peer, or nil if this member hosts.
func (o *outbox) findHost() *peer { return o.r.peers.byID[o.r.view.hostID()] }

// assignSequence numbers the reliable message m, and fixes its recipients.
func (o *outbox) assignSequence(m *message) {
	next := &o.nextToHost
	if !m.isToHost() {
		next, m.audience.firstSentRevision = &o.nextToOthers, o.r.view.revision
	}
	m.sequence = *next
	*next++
	o.lastBroadcasts.recordBroadcast(m)
}

// sendViaHost sends m by way of the host. It returns false if m is reliable and must wait.
func (o *outbox) sendViaHost(now time.Time, m *message) bool {
	if !m.channel.IsReliable() {
		o.transmitMessage(now, m)
		return true
	}
	if o.isBusy(m) {
		return false
	}
	o.assignSequence(m)
	o.r.retainMessage(m)
	o.enqueueMessage(now, m)
	return true
}

// enqueueMessage retains m, and sends it if the host is ready.
func (o *outbox) enqueueMessage(now time.Time, m *message) {
	if m.isToHost() {
		o.toHost.push(entry{message: *m})
	} else {
		o.toOthers.push(entry{message: *m})
	}
	if !o.synchronized { // evict nothing now, since a host takes only one SkipThrough
		o.unsentSize += m.cost()
		return
	}
	o.evictExcess()
	o.transmitMessage(now, m)
}

func (o *outbox) isBusy(m *message) bool {
	if o.unsentSize >= maxUnsent || m.isToHost() && o.toHost.size > maxRetained && !o.isOldestRead() {
		return true
	}
	if host := o.findHost(); host != nil {
		return host.isBusy(m.channel)
	}
	return o.r.handler.IsFull()
}

// isOldestRead reports whether the host's game has read the oldest message in toHost, as far as the host says.
func (o *outbox) isOldestRead() bool {
	host := o.findHost()
	return o.toHost.entries.Front().sequence <= o.readThrough || host != nil && !host.sendsAcks()
}

func (o *outbox) evictExcess() {
	for o.toHost.size > maxRetained && o.isOldestRead() {
		o.toHost.popOldest()
	}
	for o.toOthers.size > maxRetained {
		if e := o.toOthers.popOldest(); !e.acknowledged {
			o.evicted.add(&e.message)
		}
	}
}

func (o *outbox) transmitMessage(now time.Time, m *message) {
	if role := o.r.host; role != nil {
		role.acceptMessage(now, m)
	} else if host := o.findHost(); host != nil {
		host.sendMessage(now, m.audience.Route, m)
	}
}

// resendMessages sends the host every retained message but those to the host in received.
func (o *outbox) resendMessages(now time.Time, received rangeset.Set) {
	if o.synchronized {
		return
	}
	if discarded := o.nextToHost - uint64(o.toHost.entries.Len()) - 1; received.ContiguousEnd() < discarded {
		skip := wire.MemberAck{SkipThrough: discarded, Consumed: o.commitIndex.SnapshotTime == 0}
		if host := o.findHost(); host != nil {
			// Messages could overtake the SkipThrough on their channels, so they wait for the next Sync.
			host.sendControl(now, wire.RouteMemberAck, skip)
			return
		}
		o.r.host.input.handleSkip(now, o.r.view.self, skip)
	}
	o.synchronized, o.unsentSize = true, 0
	// Nobody knows which messages to others the last host forwarded, so recipients drop the duplicates.
	messages := o.listToOthers()
	for e := range o.toHost.all {
		if !received.Contains(e.sequence) {
			messages = append(messages, e.message)
		}
	}
	sortByOrdinal(messages)
	for i := range messages {
		o.transmitMessage(now, &messages[i])
	}
	o.r.handler.ScheduleAt(now)
}

func (o *outbox) listToOthers() []message {
	messages := o.evicted.toMessages()
	for e := range o.toOthers.all {
		messages = append(messages, e.message)
	}
	return messages
}

// resendToOthers moves the messages to others into the peers' queues, when this member becomes the host.
func (o *outbox) resendToOthers(now time.Time) {
	messages := o.listToOthers()
	o.toOthers, o.evicted = retransmitQueue{}, tombstoneSet{}
	for i := range messages {
		o.transmitMessage(now, &messages[i])
	}
}

// reclaimMessages takes back messages that this member sent directly, to be delivered by the host.
func (o *outbox) reclaimMessages(now time.Time, messages []message) {
	if !o.r.view.allAcknowledge() {
		messages = evictOldest(messages, 0) // some member would get duplicates
	}
	for i := range messages {
		o.enqueueMessage(now, &messages[i])
	}
}

func (o *outbox) discardCommitted(commitIndex wire.CommitIndex) {
	o.commitIndex = commitIndex
	for !o.toHost.isEmpty() && o.toHost.entries.Front().sequence <= commitIndex.Sequence {
		o.toHost.popOldest()
	}
}

// handleAck takes the fields of a MessageAck that concern this member's own messages.
func (o *outbox) handleAck(ack *wire.MessageAck) {
	o.readThrough = max(o.readThrough, ack.Read)
	if len(ack.Delivered) > 0 {
		o.toOthers.removeMatching(func(e *entry) bool { return ack.Delivered.Contains(e.sequence) })
		o.evicted.removeDelivered(ack.Delivered)
	}
	for _, recipient := range ack.Undelivered {
		o.r.handler.OnMessagesUndelivered(recipient)
	}
}

// expireMessages discards the messages to others that a host which sends no Acks has had time to deliver.
func (o *outbox) expireMessages() {
	host := o.findHost()
	if !o.synchronized || host == nil || host.sendsAcks() || host.link == nil || o.toOthers.isEmpty() {
		return
	}
	if lastReceived := host.link.LastReceived(); o.expiresAt.IsZero() || timer.IsDue(lastReceived, o.expiresAt) {
		o.toOthers.removeMatching(func(e *entry) bool { return e.ordinal < o.expiryOrdinal })
		o.evicted = tombstoneSet{}
		o.expiryOrdinal, o.expiresAt = o.r.lastOrdinal+1, lastReceived.Add(unacknowledgedRetention)
	}
}

// reportDroppedRecipients calls OnMessagesUndelivered for each member of previous that has since
// dropped out, according to removalReasons, with an unacknowledged message addressed to it.
// The host reports the same loss, but may crash before it does.
func (o *outbox) reportDroppedRecipients(previous *view, removalReasons map[wire.MemberID]wire.Status) {
	if o.toOthers.isEmpty() {
		return
	}
	for old := range previous.allMembers {
		isUnconfirmed := func(e entry) bool { return !e.acknowledged && previous.isRecipient(&e.message, old) }
		if wasDropped(old, o.r.view.findMember(old.ID), removalReasons) && slices.ContainsFunc(o.toOthers.entries.Items(), isUnconfirmed) {
			o.r.handler.OnMessagesUndelivered(old.ID)
		}
	}
}
