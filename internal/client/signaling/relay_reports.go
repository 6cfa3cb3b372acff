package signaling

import "github.com/punchthrough-net/punchthrough/internal/protocol/wire"

// maxQueuedRelayReports bounds the reports that wait for a heartbeat. Further ones are dropped.
const maxQueuedRelayReports = 32

// A relayReportQueue holds reports for the operator's metrics. Each heartbeat carries one, so they cost no packet.
type relayReportQueue []wire.RelayReport

// ReportRelayReason attaches report to a later heartbeat.
func (c *Client) ReportRelayReason(report wire.RelayReport) {
	if len(c.relayReports) < maxQueuedRelayReports {
		c.relayReports = append(c.relayReports, report)
	}
}

// popReport removes and returns the oldest report, or returns nil.
func (q *relayReportQueue) popReport() *wire.RelayReport {
	if len(*q) == 0 {
		return nil
	}
	report := &(*q)[0]
	*q = (*q)[1:]
	return report
}
