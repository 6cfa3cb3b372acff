package cluster

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// Each player is next to its own node, and the nodes are far apart.
func TestPingOfSessionOnAnotherNodeIncludesDistanceBetweenNodes(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		s.SetConditions(natsim.Conditions{Delay: 75 * time.Millisecond})
		openNear := func(n *node) *session.Client {
			home := s.Home()
			s.SetRouteConditions(home.Site(), n.machine.Site(), natsim.Conditions{Delay: 5 * time.Millisecond})
			s.SetRouteConditions(n.machine.Site(), home.Site(), natsim.Conditions{Delay: 5 * time.Millisecond})
			return openAtNode(n, punch.Config{Network: home}, session.Open)
		}
		host := mustSucceed(openNear(s.nodes[0]).Host(t.Context(), session.Options{Public: true}))
		time.Sleep(3 * time.Second)
		searcher := openNear(s.nodes[1])
		page := mustSucceed(searcher.List(t.Context(), session.Query{}))
		if len(page.Sessions) != 1 || (page.Sessions[0].Ping-150*time.Millisecond).Abs() > 15*time.Millisecond {
			t.Fatalf("the page is %+v; expected one session at about 150ms", page)
		}
		if matched := mustSucceed(searcher.QuickMatch(t.Context(), session.Options{MaxPing: 100 * time.Millisecond})); matched.Code() == host.Code() {
			t.Error("the quick match exceeded its limit")
		}
	})
}
