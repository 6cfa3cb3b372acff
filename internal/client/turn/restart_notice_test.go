package turn

import (
	"testing"
	"time"

	"github.com/pion/stun/v4"
)

var restartNotice = stun.MustBuild(stun.NewType(stun.MethodAllocate, stun.ClassIndication)).Raw

func TestRestartNoticeStartsRefreshAndRetransmitsItOnce(t *testing.T) {
	w, _ := newBoundSimulation(t)
	w.runFor(time.Second)
	for i, expected := range []bool{true, true, false} {
		w.Receive(w.now, restartNotice)
		if hasSent := w.Pack(w.now, nil) != nil; hasSent != expected {
			t.Errorf("after notice %d, a request was sent: %v; expected %v", i+1, hasSent, expected)
		}
	}
}

func TestForgedRestartNoticesKeepAllocation(t *testing.T) {
	w, _ := newBoundSimulation(t)
	before, relayed := w.requests, w.RelayedAddress()
	for range 1000 {
		w.Receive(w.now, restartNotice)
		w.runFor(10 * time.Millisecond)
		if actual := w.RelayedAddress(); actual != relayed {
			t.Fatalf("the relayed address is %v; expected %v", actual, relayed)
		}
	}
	if count := w.requests - before; count > 40 {
		t.Errorf("sent %d requests in 10 s; expected at most 40", count)
	}
}
