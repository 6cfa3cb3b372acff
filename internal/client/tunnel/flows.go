package tunnel

import (
	"net/netip"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// flowIdleTimeout is how long a flow must be idle before it can be reassigned.
const flowIdleTimeout = 3 * time.Second

// A flow is one socket of the joiner's game, at source, that sends to the tunnel's socket local.
type flow struct {
	local  socket.Conn
	source netip.AddrPort
}

// A flowTable assigns the channels of one UDP port to flows.
type flowTable struct {
	channels channelRange

	mu      sync.Mutex
	flows   [maxFlows]flow
	lastUse [maxFlows]time.Time
}

// assignChannel returns the channel of sender, or reassigns the one that has been idle longest. It
// never reassigns an active one, whose responses would then reach the wrong socket. That also ends
// the forwarding loop when a joiner listens on the port that its host forwards to.
func (t *flowTable) assignChannel(now time.Time, sender flow) (channel uint8, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var oldest uint8
	for index := range t.channels.count {
		if t.flows[index] == sender {
			t.lastUse[index] = now
			return t.channels.first + index, true
		}
		if t.lastUse[index].Before(t.lastUse[oldest]) {
			oldest = index
		}
	}
	if now.Sub(t.lastUse[oldest]) < flowIdleTimeout {
		return 0, false
	}
	t.flows[oldest], t.lastUse[oldest] = sender, now
	return t.channels.first + oldest, true
}

// findFlow returns the flow that channel is assigned to.
func (t *flowTable) findFlow(channel uint8) (flow, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	index := channel - t.channels.first
	if index >= t.channels.count {
		return flow{}, false
	}
	return t.flows[index], t.flows[index].source.IsValid()
}
