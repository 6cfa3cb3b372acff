package punch_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
)

func TestSpentBudgetIsReportedAfterRelayOutage(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		tracker := must(quota.Open(quota.Config{Monthly: 1e9}))
		t.Cleanup(func() { tracker.Close() })
		site := w.startRelay("relay.test", 0, relay.Config{Quota: tracker}).machine.Site()
		w.StartServer()
		g := w.startRelayedGame()
		lift := site.FirewallInbound()
		time.Sleep(8 * time.Second)
		_ = tracker.Charge(time.Now(), netip.MustParseAddr("192.0.2.1"), 1e9)
		lift()
		time.Sleep(8 * time.Second)
		reasons := g.host.Stats().Reason + "\n" + g.joiner.Stats().Reason
		if !strings.Contains(reasons, "traffic allowance") || strings.Contains(reasons, "relay does not answer") {
			t.Errorf("the reasons are %q", reasons)
		}
	})
}
