package endpoint

import (
	"errors"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// recordArrival passes a packet with frames, for which Unpack has returned unpackErr, to the loss measurements.
// A replay counts for its path, because the later copy of a packet that was sent on two paths is one.
func (t *peerTransport) recordArrival(now time.Time, path traversal.Path, packet []byte, unpackErr error) {
	header, err := wire.ParseSealedHeader(packet)
	if err != nil || header.IsControlDatagram {
		return
	}
	if unpackErr == nil {
		t.paths.RecordPacketNumber(now, header.Number)
	}
	if (unpackErr == nil || errors.Is(unpackErr, link.ErrReplayed)) && !link.IsSizeProbe(packet) {
		t.paths.CountReceived(path)
	}
}

// A relayReporter tells the server each reason for which a joiner's connection is relayed, once.
type relayReporter struct {
	// isEnabled is true on the joiner's side.
	isEnabled  bool
	isReported [traversal.ReasonCount]bool
}

// reportRelayReason reports the current reason if it is new. A search that is in progress counts only after the join's outcome.
func (t *peerTransport) reportRelayReason() {
	status, reporter := t.conn.Status(), &t.relayReporter
	isSearching := status.ReasonCode == traversal.StillPunching && !t.outcome.reportBy.IsZero()
	if reporter.isEnabled && status.Path == traversal.Relay && !isSearching && !reporter.isReported[status.ReasonCode] {
		reporter.isReported[status.ReasonCode] = true
		t.client.signaling.ClientForPair(t.conn.id).ReportRelayReason(wire.RelayReport{Link: t.conn.id, Reason: status.ReasonCode.Name()})
	}
}

func (t *traversalEnv) Jitter() time.Duration { return t.conn.link.Stats().Jitter }

func (t *traversalEnv) ServerRTT() time.Duration {
	client := t.client.signaling.PrimaryClient()
	if _, isLinked := client.ActivePath(); !isLinked {
		return 0
	}
	return client.RTT()
}
