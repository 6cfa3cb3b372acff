package replication

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/platform/fifo"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// An entry is a reliable message that waits for an acknowledgement.
type entry struct {
	message
	// hop is the message's route on the link.
	hop          wire.Route
	acknowledged bool
}

// isViaHost reports whether the entry goes to the host, to be read or forwarded.
func (e *entry) isViaHost() bool { return e.hop <= wire.RouteToAll }

// A retransmitQueue holds entries in order until they are acknowledged.
type retransmitQueue struct {
	entries fifo.Queue[entry]
	// size includes acknowledged entries that follow an unacknowledged one.
	size int
}

func (q *retransmitQueue) push(e entry) {
	q.entries.Push(e)
	q.size += e.cost()
}

func (q *retransmitQueue) popOldest() entry {
	e := q.entries.Pop()
	q.size -= e.cost()
	return e
}

func (q *retransmitQueue) isEmpty() bool { return q.entries.Len() == 0 }

// removeMatching removes the entries for which matches returns true, and reports whether there were any.
func (q *retransmitQueue) removeMatching(matches func(*entry) bool) (found bool) {
	entries := q.entries.Items()
	for i := range entries {
		if e := &entries[i]; !e.acknowledged && matches(e) {
			e.acknowledged, found = true, true
		}
	}
	for !q.isEmpty() && q.entries.Front().acknowledged {
		q.popOldest()
	}
	return found
}

// all yields the unacknowledged entries, oldest first.
func (q *retransmitQueue) all(yield func(*entry) bool) {
	entries := q.entries.Items()
	for i := range entries {
		if e := &entries[i]; !e.acknowledged && !yield(e) {
			return
		}
	}
}

// A backlog holds the entries that a link cannot take yet, in one queue for each channel.
type backlog struct {
	channels []*channelBacklog // none is empty
	size     int
}

type channelBacklog struct {
	channel wire.Channel
	entries fifo.Queue[entry]
}

func (b *backlog) findChannel(channel wire.Channel) *channelBacklog {
	for _, c := range b.channels {
		if c.channel == channel {
			return c
		}
	}
	return nil
}

func (b *backlog) push(e entry) {
	c := b.findChannel(e.channel)
	if c == nil {
		c = &channelBacklog{channel: e.channel}
		b.channels = append(b.channels, c)
	}
	c.entries.Push(e)
	b.size += e.cost()
}

// drain removes entries from the front of each channel for as long as transmit accepts them.
func (b *backlog) drain(transmit func(*entry) bool) {
	b.channels = slices.DeleteFunc(b.channels, func(c *channelBacklog) bool {
		for c.entries.Len() > 0 && transmit(c.entries.Front()) {
			e := c.entries.Pop()
			b.size -= e.cost()
		}
		return c.entries.Len() == 0
	})
}

// lowestOrdinal returns the lowest ordinal at the front of a channel, or limit if that is lower.
func (b *backlog) lowestOrdinal(limit uint64) uint64 {
	for _, c := range b.channels {
		limit = min(limit, c.entries.Front().ordinal)
	}
	return limit
}
