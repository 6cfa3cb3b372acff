package browser

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

const (
	// connectTimeout bounds one attempt to open a channel.
	connectTimeout = 10 * time.Second
	// maxRetryInterval bounds the backoff between attempts while UDP is blocked.
	maxRetryInterval = time.Minute
	// suspectTimeout is how long a channel may receive nothing after an offer before it is replaced. An offer
	// means that the endpoint has opened a stream, which it does when UDP is unresponsive.
	suspectTimeout = time.Second
	// closeDelay lets the last packets leave, which closing the channel would discard.
	closeDelay = 250 * time.Millisecond
)

// A serverChannel keeps a data channel to one server open while the endpoint sends to it. A packet
// that needs a channel starts the attempt, so there is no timer.
type serverChannel struct {
	// ctx ends when the socket closes.
	ctx context.Context
	// deliver takes ownership of a received packet. It may block.
	deliver func(packet []byte)

	mu      sync.Mutex
	offer   datachannel.Parameters
	channel *datachannel.Channel // nil unless one is open
	// unsentPacket is the latest packet for which no channel worked. It is sent when one opens.
	unsentPacket []byte
	// suspectAt is when channel counts as failed, or zero if it has received since the last offer.
	suspectAt time.Time
	// cancelAttempt is nil unless an attempt is in progress.
	cancelAttempt               context.CancelFunc
	failingSince, nextAttemptAt time.Time
}

// setOffer replaces the offer. The first one starts an attempt, and one with other credentials cancels any.
func (c *serverChannel) setOffer(offer datachannel.Parameters) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, isFirst := time.Now(), c.offer.Ufrag == ""
	if offer.Password != c.offer.Password {
		c.failingSince, c.nextAttemptAt = time.Time{}, time.Time{}
		if c.cancelAttempt != nil {
			c.cancelAttempt()
		}
	}
	c.offer, c.suspectAt = offer, timer.Earliest(c.suspectAt, now.Add(suspectTimeout))
	if isFirst {
		c.startAttempt()
	}
}

// sendPacket sends packet on the open channel, and starts an attempt if there is none or it has failed.
func (c *serverChannel) sendPacket(packet []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.channel != nil {
		_, _ = c.channel.Write(packet) // if the channel has closed, its reader removes it
	}
	now := time.Now()
	if c.channel != nil && !timer.IsDue(now, c.suspectAt) {
		return
	}
	c.unsentPacket = append(c.unsentPacket[:0], packet...)
	if c.cancelAttempt == nil && !now.Before(c.nextAttemptAt) {
		c.startAttempt()
	}
}

// startAttempt opens a channel in the background, and then reads it. The caller holds the lock.
func (c *serverChannel) startAttempt() {
	ctx, cancel := context.WithTimeout(c.ctx, connectTimeout)
	offer := c.offer
	c.cancelAttempt = cancel
	go func() {
		channel, err := openChannel(ctx, offer)
		cancel()
		c.finishAttempt(offer, channel)
		if err == nil {
			c.readPackets(channel)
		}
	}()
}

func openChannel(ctx context.Context, offer datachannel.Parameters) (*datachannel.Channel, error) {
	channel, err := datachannel.Open(ctx, nil)
	if err != nil {
		return nil, err
	}
	if err := channel.Connect(ctx, offer, datachannel.DTLSClient); err != nil {
		channel.Close()
		return nil, err
	}
	return channel, nil
}

// finishAttempt replaces the open channel with channel. If that is nil, the attempt with offer has failed.
func (c *serverChannel) finishAttempt(offer datachannel.Parameters, channel *datachannel.Channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.cancelAttempt = nil
	if offer.Password == c.offer.Password {
		c.failingSince = timer.Earliest(c.failingSince, now)
		c.nextAttemptAt = timer.NextRetryTime(now, c.failingSince, 1, maxRetryInterval)
	}
	if channel == nil {
		return
	}
	if c.channel != nil {
		c.channel.Close()
	}
	c.channel, c.suspectAt = channel, time.Time{}
	if len(c.unsentPacket) > 0 {
		_, _ = channel.Write(c.unsentPacket) // as in sendPacket
		c.unsentPacket = nil
	}
}

// readPackets delivers the packets of channel until it ends, and then removes it.
func (c *serverChannel) readPackets(channel *datachannel.Channel) {
	defer channel.Close()
	defer context.AfterFunc(c.ctx, func() { time.AfterFunc(closeDelay, func() { channel.Close() }) })()
	buffer := make([]byte, datachannel.MaxMessageSize)
	for {
		size, err := channel.Read(buffer)
		if err != nil {
			break
		}
		c.mu.Lock()
		c.suspectAt, c.failingSince, c.nextAttemptAt = time.Time{}, time.Time{}, time.Time{}
		c.mu.Unlock()
		c.deliver(bytes.Clone(buffer[:size]))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.channel == channel {
		c.channel = nil
	}
}
