package link

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestAckFrequencyLimiterRequestsOneAckPerInterval(t *testing.T) {
	now := start
	client, server := newLinkPair(t, 0, Limits{})
	var sampler AckFrequencyLimiter
	answers := 0
	for range 100 {
		requireNoError(t, server.Send(now, wire.Sequenced, []byte("update")))
		unpackAll(t, client, now, sampler.Pack(server, now, time.Second, nil))
		if _, ok := client.Next(); !ok {
			t.Fatal("an update was lost")
		}
		now = now.Add(50 * time.Millisecond)
		if answer := client.Pack(now, nil); answer != nil {
			answers++
			unpackAll(t, server, now, answer)
		}
	}
	if lost := server.Stats().PacketsLost; answers != 5 || lost != 0 {
		t.Errorf("5 s of updates caused %d acknowledgements, and %d count as lost", answers, lost)
	}
}
