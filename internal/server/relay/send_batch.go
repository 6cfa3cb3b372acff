package relay

import (
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

// A sendBatch collects the packets produced by one read batch, to write them in as few calls as
// possible. Its slices grow to fit the largest batch and are then reused.
type sendBatch struct {
	metrics    *metrics
	accountant *usageAccountant
	// Packets for readerTransport are written to readerPort, which no other reader writes to.
	readerTransport *clientTransport
	readerPort      socket.PacketWriter

	buffer  []byte // the packets built so far, concatenated
	packets []socket.Packet
	ports   []socket.PacketWriter // the port to which each of packets is written

	forwardedPackets, forwardedBytes, bindings int
}

func (t *allocationTable) newSendBatch() sendBatch {
	return sendBatch{metrics: t.metrics, accountant: t.accountant}
}

// forwardToClient queues payload from peer for the client of the allocation to, and charges it to
// payer. It drops payload unless to's permission for peer has at least requiredScope. The caller
// holds the table's lock.
func (b *sendBatch) forwardToClient(now time.Time, payer, to *allocation, peer netip.AddrPort, payload []byte, requiredScope permissionScope) {
	if to.permissionFor(peer.Addr()) < requiredScope {
		b.countDrop(dropNoPermission)
		return
	}
	if !b.checkQuota(now, payer) {
		return
	}
	var buffer []byte
	if channel, bound := to.channels.get(peer); bound {
		buffer = append(wire.AppendChannelHeader(b.buffer, channel, len(payload)), payload...)
	} else {
		buffer = appendDataIndication(b.buffer, peer, payload)
	}
	b.enqueuePacket(to.transport, to.client, buffer)
	b.countLastPacket(payer, payload)
}

// forwardToPeer queues payload for peer, which is not an allocation, on the socket of from. payload
// must stay valid until flush.
func (b *sendBatch) forwardToPeer(now time.Time, from *allocation, peer netip.AddrPort, payload []byte) {
	if !b.checkQuota(now, from) {
		return
	}
	b.ports = append(b.ports, from.socket.PacketWriter)
	b.packets = append(b.packets, socket.Packet{Data: payload, Remote: peer})
	b.countLastPacket(from, payload)
}

// enqueuePacket queues a packet for the client to on transport. buffer is b.buffer with that packet
// appended.
func (b *sendBatch) enqueuePacket(transport *clientTransport, to clientAddress, buffer []byte) {
	port := transport.port
	if transport == b.readerTransport {
		port = b.readerPort
	}
	b.ports = append(b.ports, port)
	b.packets = append(b.packets, to.newPacket(buffer[len(b.buffer):]))
	b.buffer = buffer
}

func (b *sendBatch) checkQuota(now time.Time, payer *allocation) bool {
	reason, allowed := b.accountant.checkQuota(now, payer)
	if !allowed {
		b.countDrop(reason)
	}
	return allowed
}

// countLastPacket charges the last queued packet, which carries payload, to payer.
func (b *sendBatch) countLastPacket(payer *allocation, payload []byte) {
	packet := &b.packets[len(b.packets)-1]
	payer.meter.sentBytes.Add(quota.WireSize(len(packet.Data), packet.Remote.Addr()))
	b.forwardedPackets++
	b.forwardedBytes += len(payload)
}

func (b *sendBatch) countDrop(reason dropReason) { b.metrics.dropped[reason].Inc() }

// flush writes the queued packets, with one call for each consecutive run for the same port.
func (b *sendBatch) flush() {
	if b.forwardedPackets > 0 {
		b.metrics.forwardedPackets.Add(float64(b.forwardedPackets))
		b.metrics.forwardedBytes.Add(float64(b.forwardedBytes))
	}
	if b.bindings > 0 {
		b.metrics.bindings.Add(float64(b.bindings))
	}
	start := 0
	for i, port := range b.ports {
		if i+1 < len(b.ports) && b.ports[i+1] == port {
			continue
		}
		if port.Write(b.packets[start:i+1]) != nil {
			b.metrics.writeErrors.Inc()
		}
		start = i + 1
	}
	clear(b.ports) // Stale entries would keep closed streams' buffers alive.
	b.buffer, b.packets, b.ports = b.buffer[:0], b.packets[:0], b.ports[:0]
	b.forwardedPackets, b.forwardedBytes, b.bindings = 0, 0, 0
}
