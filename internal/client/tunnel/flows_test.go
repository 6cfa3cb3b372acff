package tunnel

import (
	"net/netip"
	"testing"
	"time"
)

func TestOnlyIdleFlowIsReassigned(t *testing.T) {
	flows := flowTable{channels: getChannelRange(0, 1)}
	start := time.Unix(0, 0)
	socket := func(n uint8) netip.AddrPort { return netip.AddrPortFrom(netip.IPv6Loopback(), uint16(n)) }
	expectFlow := func(after time.Duration, n, expectedFlow uint8, expectedOK bool) {
		t.Helper()
		channel, ok := flows.assignChannel(start.Add(after), flow{source: socket(n)})
		if back, _ := flows.findFlow(channel); channel != expectedFlow || ok != expectedOK || ok && back.source != socket(n) {
			t.Fatalf("after %v socket %d has flow %d, %v, which leads to %v", after, n, channel, ok, back)
		}
	}
	if _, ok := flows.findFlow(0); ok {
		t.Error("an unused flow has an address")
	}
	for n := range uint8(maxFlows) {
		expectFlow(0, n, n, true)
	}
	expectFlow(flowIdleTimeout-1, maxFlows, 0, false)
	expectFlow(flowIdleTimeout-1, 0, 0, true)
	expectFlow(flowIdleTimeout, maxFlows, 1, true)
	if _, ok := flows.findFlow(maxFlows); ok {
		t.Error("a flow past the last has an address")
	}
}
