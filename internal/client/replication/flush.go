package replication

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// This file extends a barrier of an owner that does not host to the messages that the host forwards for it.

// maxFlushTime bounds the wait for the host, which may be the member that the owner is about to kick.
const maxFlushTime = expulsionTimeout

// flushState is a member's part in flushes. Its fields are ordinals of that member's messages.
type flushState struct {
	// requested is the latest Flush sent on the current link, and confirmed the latest Flushed.
	requested, confirmed uint64
}

// HasPassedEverywhere is [Barrier.HasPassed], and also waits until the host has delivered the messages that it forwards.
func (b *Barrier) HasPassedEverywhere(now time.Time) bool {
	return b.HasPassed(now) && (b.hasTimedOut(now) || b.isFlushed(now))
}

// isFlushed reports whether no message before b awaits delivery by the host. It sends a Flush if one is needed.
func (b *Barrier) isFlushed(now time.Time) bool {
	o := &b.r.outbox
	host, isBefore := o.findHost(), func(e entry) bool { return e.ordinal <= b.ordinal }
	hasUnsent := !o.synchronized && o.unsentSize > 0
	if host == nil || o.flush.confirmed >= b.ordinal || !hasUnsent && !slices.ContainsFunc(o.toOthers.entries.Items(), isBefore) {
		return true
	}
	if o.synchronized && !b.isBlockedBy(host) {
		if !host.sendsAcks() {
			return true
		}
		if o.flush.requested < b.ordinal {
			o.flush.requested = b.ordinal
			host.sendControl(now, wire.RouteMemberAck, wire.MemberAck{Flush: b.ordinal})
		}
	}
	b.r.barrierWaiting = true
	silentSince := timer.Latest(o.epochStart, host.lastReceived())
	return b.r.isDue(now, timer.Earliest(silentSince.Add(hostSilenceTimeout), b.createdAt.Add(maxFlushTime)))
}

// A pendingFlush is a Flush that the host has yet to answer. The zero value is none.
type pendingFlush struct {
	number  uint64
	barrier *Barrier
}

// respondIfDelivered sends p Flushed once the messages that it sent before its Flush are delivered.
func (f *pendingFlush) respondIfDelivered(now time.Time, p *peer) {
	if f.barrier != nil && (f.barrier.areMessagesDelivered(now) || f.barrier.hasTimedOut(now)) {
		p.sendControl(now, wire.RouteHostControl, wire.HostControl{Flushed: f.number})
		*f = pendingFlush{}
	}
}
