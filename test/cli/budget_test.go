//go:build unix

package cli

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

func TestStatusShowsWhoSpendsTheBudgetAndHowFast(t *testing.T) {
	t.Parallel()
	server := serverCommand(t, "--budget", "1MB").startProcess()
	relayMessages(t, server.serverURL(), "tag")
	newCommand(t, "punch", "list", "--server", server.serverURL()).startProcess().expectExit(0)
	var status struct{ Budget quota.Report }
	must(0, json.Unmarshal([]byte(server.getAdminPath("/status/now.json")), &status))
	report := status.Budget
	if len(report.Spenders) != 1 || report.Spenders[0].Address != netip.MustParsePrefix("127.0.0.1/32") ||
		report.Spenders[0].MonthBytes != report.Games.MonthBytes+report.Lists.MonthBytes || report.Lists.MonthBytes == 0 || report.Games.BytesPerSecond == 0 {
		t.Errorf("the report is %+v", report)
	}
}
