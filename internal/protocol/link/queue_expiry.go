package link

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxUnreliableQueueTime is how long an unreliable message may wait to be sent. After that, a newer
	// message is more useful to a game.
	maxUnreliableQueueTime = 250 * time.Millisecond
	// maxBurstQueueTime replaces it for a burst, after [Link.EnableBurstQueue]. A burst of 1,024 full
	// packets takes 8 s at minimumUnreliableRate.
	maxBurstQueueTime = 10 * time.Second
	// A backlog that has not been sampled for maxUnsampledQueueTime shows that the link had no path,
	// which counts as an overload.
	maxUnsampledQueueTime = time.Second
)

// EnableBurstQueue lets a message on an unreliable channel that is not sequenced wait up to
// maxBurstQueueTime, while the channel's backlog shrinks.
func (l *Link) EnableBurstQueue() {
	l.limits = new(*l.limits) // other links share the original
	l.limits.hasBurstQueue = true
}

// A backlogMonitor distinguishes a burst, whose backlog shrinks, from an overload, whose backlog does
// not. It exists while a channel's messages wait for maxUnreliableQueueTime, and samples at that interval.
type backlogMonitor struct {
	nextSampleAt instant
	// sampledBytes is the channel's queue size at the last sample, less what has expired since.
	sampledBytes int32
	isOverloaded bool
}

// hasWaitedLongerThan reports whether the oldest message of the unreliable channel c is older than limit at now.
func (c *sendChannel) hasWaitedLongerThan(limit time.Duration, now instant) bool {
	oldest := c.queues[0].peekFront()
	return oldest != nil && now-oldest.lastProgressAt > limit
}

// updateQueueTimeLimit samples the backlog of the unreliable channel c if that is due at now, and
// returns how long its messages may wait.
func (c *sendChannel) updateQueueTimeLimit(now instant) time.Duration {
	switch b := c.backlog; {
	case b == nil && c.hasWaitedLongerThan(maxUnreliableQueueTime, now):
		c.backlog = &backlogMonitor{now + maxUnreliableQueueTime, c.queued, c.hasWaitedLongerThan(maxUnsampledQueueTime, now)}
	case b == nil:
	case !c.hasWaitedLongerThan(maxUnreliableQueueTime/2, now):
		c.backlog = nil
	case now >= b.nextSampleAt:
		hadNoPath := now-b.nextSampleAt > maxUnsampledQueueTime-maxUnreliableQueueTime
		*b = backlogMonitor{now + maxUnreliableQueueTime, c.queued, hadNoPath || c.queued >= b.sampledBytes}
	}
	if c.backlog != nil && c.backlog.isOverloaded {
		return maxUnreliableQueueTime
	}
	return maxBurstQueueTime
}

// expireChannel drops the messages of the unreliable channel c that have waited too long at now under limits.
func (o *sendBuffer) expireChannel(c *sendChannel, now instant, limits *Limits) {
	limit := maxUnreliableQueueTime
	if limits.hasBurstQueue && c.id.Kind() != wire.Sequenced {
		limit = c.updateQueueTimeLimit(now)
	}
	for c.hasWaitedLongerThan(limit, now) {
		o.dropOldestMessage(c)
	}
}

// dropOldestMessage drops the oldest queued message of the unreliable channel c.
func (o *sendBuffer) dropOldestMessage(c *sendChannel) {
	m := c.queues[0].popFront()
	if c.backlog != nil {
		c.backlog.sampledBytes -= int32(m.accountedSize())
	}
	o.dropMessage(m)
}
