package signaling

import (
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// offlineLine is a [ServerTransport] that reaches no server.
type offlineLine struct{}

func (offlineLine) Send(netip.AddrPort, []byte) {}
func (offlineLine) Keep(time.Time, bool, int)   {}

func TestRoundStateFollowsHandleAndEndsWithReleaseHandle(t *testing.T) {
	now := time.Now()
	service := NewClusterClient(now, wire.ServerURL{}, Config{}, func(wire.ServerURL, *Client) ServerTransport { return offlineLine{} })
	first, second := service.nodes[0], service.ensureNode(now, wire.ServerURL{Host: "second.test"})
	service.routeServerMessage(now, first, &wire.ServerMessage{SessionUpdate: &wire.SessionUpdate{Handle: 1, Playing: true}})
	service.moveSession(now, 1, second)
	if first.hasGameInProgress() || !second.hasGameInProgress() {
		t.Errorf("after the move, hasGameInProgress is %v at the first node and %v at the second", first.hasGameInProgress(), second.hasGameInProgress())
	}
	service.ReleaseHandle(1)
	if count := len(first.playing) + len(second.playing); count != 0 {
		t.Errorf("%d entries remain after ReleaseHandle; expected 0", count)
	}
}
