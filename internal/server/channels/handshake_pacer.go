package channels

import (
	"bytes"
	"context"
	"time"
)

const (
	// minPacketInterval is the least time between two handshake packets. One can cost a key exchange and a
	// signature, and during the pause the scheduler runs the readers of relayed packets.
	minPacketInterval = time.Millisecond
	// maxHandshakePackets limits the packets of one handshake, which needs about 8 without loss.
	maxHandshakePackets = 64
	// maxQueuedPackets limits those that wait, of all handshakes. A browser retransmits a dropped one.
	maxQueuedPackets = 1024
)

// A handshakePacer passes the packets of all handshakes to their channels one at a time.
type handshakePacer struct{ queue chan queuedPacket }

type queuedPacket struct {
	channel *channel
	data    []byte
}

func newHandshakePacer() handshakePacer {
	return handshakePacer{make(chan queuedPacket, maxQueuedPackets)}
}

// enqueuePacket queues a copy of packet for c, or drops it if c or the queue is at its limit.
func (p handshakePacer) enqueuePacket(c *channel, packet []byte) {
	if c.handshakePacketCount.Add(1) > maxHandshakePackets {
		return
	}
	select {
	case p.queue <- queuedPacket{c, bytes.Clone(packet)}:
	default:
	}
}

// deliverPackets empties the queue until ctx ends. loadDelay returns what to add to minPacketInterval.
func (p handshakePacer) deliverPackets(ctx context.Context, loadDelay func() time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case packet := <-p.queue:
			packet.channel.deliverHandshakePacket(packet.data)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(minPacketInterval + loadDelay()):
		}
	}
}
