package socket

import "net/netip"

// MaxBatchPackets is the largest batch that a [BatchWriter] writes. A larger one saves no more CPU time.
const MaxBatchPackets = 64

// A BatchWriter gathers packets so that those for one Conn leave in one Write.
// One goroutine at a time may use it. The zero value is ready.
type BatchWriter struct {
	conn    Conn
	packets []Packet
}

// Add queues a copy of prefix and payload as one packet, and returns it so
// that the caller can set what else it needs before the next call.
func (o *BatchWriter) Add(conn Conn, remote netip.AddrPort, prefix, payload []byte) *Packet {
	if conn != o.conn || len(o.packets) == MaxBatchPackets {
		o.Flush()
		o.conn = conn
	}
	if len(o.packets) < cap(o.packets) {
		o.packets = o.packets[:len(o.packets)+1] // reuses an earlier packet's buffer
	} else {
		o.packets = append(o.packets, Packet{})
	}
	packet := &o.packets[len(o.packets)-1]
	*packet = Packet{Data: append(append(packet.Data[:0], prefix...), payload...), Remote: remote}
	return packet
}

// Flush writes what is queued.
func (o *BatchWriter) Flush() {
	if len(o.packets) > 0 {
		o.conn.Write(o.packets)
		o.packets = o.packets[:0]
	}
}
