package relay

import (
	"context"
	"time"

	"github.com/pion/stun/v4"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A drain notice may be lost, so it is retransmitted at an interval that doubles between these
// bounds.
const minNoticeInterval, maxNoticeInterval = 250 * time.Millisecond, 4 * time.Second

// finalResponseDelay postpones the end of a drain, so that the last response leaves its stream's
// queue and a client that lost it can retransmit its request.
const finalResponseDelay = time.Second

// Drain rejects new allocations from now on, and tells players to move to another relay while their
// data is still forwarded. It returns when no allocation remains and the last response has been
// sent, or when ctx is done.
func (s *Server) Drain(ctx context.Context) {
	drained, idle := s.table.startDrain()
	if idle {
		return
	}
	for interval := minNoticeInterval; ; interval = min(2*interval, maxNoticeInterval) {
		remaining := s.table.listAllocations()
		if interval == minNoticeInterval {
			s.log.Info("draining: refusing new allocations and waiting for these to end", zap.Int("allocations", len(remaining)))
		}
		for _, a := range remaining {
			if a.user.player && a.transport.conn.Write([]socket.Packet{a.client.newPacket(buildDrainNotice(a))}) != nil {
				s.metrics.writeErrors.Inc()
			}
		}
		select {
		case <-time.After(interval):
		case <-drained:
			s.waitForFinalResponse(ctx)
			return
		case <-ctx.Done():
			s.log.Warn("ending allocations that outlasted the drain", zap.Int("allocations", len(s.table.listAllocations())))
			return
		}
	}
}

// waitForFinalResponse waits until the control plane is idle and then for finalResponseDelay, or
// until ctx is done. pion removes an allocation before it responds to the request that deletes it.
func (s *Server) waitForFinalResponse(ctx context.Context) {
	select {
	case <-s.control.idle:
	case <-s.control.stopped:
	case <-ctx.Done():
	}
	select {
	case <-time.After(finalResponseDelay):
	case <-ctx.Done():
	}
}

// buildDrainNotice returns a Refresh indication for a. The RFCs do not use that message, so
// standard clients discard it. It contains a's relayed address, so it cannot be replayed to another
// allocation.
func buildDrainNotice(a *allocation) []byte {
	id := stun.NewTransactionID()
	relayed := appendXORAddress(nil, stun.AttrXORRelayedAddress, a.relayed, id)[attributeHeaderSize:]
	return stun.MustBuild(stun.NewTransactionIDSetter(id), stun.NewType(stun.MethodRefresh, stun.ClassIndication),
		stun.RawAttribute{Type: stun.AttrXORRelayedAddress, Value: relayed}, deriveRESTKey(a.secret, a.user.username)).Raw
}
