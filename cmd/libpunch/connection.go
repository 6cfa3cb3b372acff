package main

// #include "bridge.h"
import "C"

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

//export punch_join
func punch_join(handle C.punch_handle, code, password *C.const_char, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(e *facade.Endpoint) (facade.Handle, error) {
		return e.Join(C.GoString(code), C.GoString(password))
	})
}

//export punch_subject
func punch_subject(handle C.punch_handle, buffer *C.char, capacity C.uint32_t) C.int32_t {
	peer, err := findSource[facade.Peer](handle)
	if err != nil {
		return reportResult(err)
	}
	subject, err := peer.Subject()
	return writeText(buffer, capacity, subject, err)
}

//export punch_connection_stats
func punch_connection_stats(handle C.punch_handle, out *C.punch_stats) C.int32_t {
	return withSource(handle, func(peer facade.Peer) error { return writeStats(out, peer.Stats()) })
}

func writeStats(out *C.punch_stats, s punch.Stats) error {
	stats := C.punch_stats{
		path: C.int32_t(s.Path), rtt_us: C.uint32_t(s.RTT.Microseconds()), loss: C.float(s.Loss),
		bytes_sent: C.uint64_t(s.BytesSent), bytes_received: C.uint64_t(s.BytesReceived),
		bytes_queued: C.uint64_t(s.Queued), unreliable_dropped: C.uint64_t(s.UnreliableDropped),
		reason_code: C.int32_t(s.ReasonCode), jitter_us: C.uint32_t(s.Jitter.Microseconds()), max_packet_size: C.uint32_t(s.MaxPacketSize),
	}
	fillTextField(stats.reason[:], s.Reason)
	return writeStruct(out, &stats)
}
