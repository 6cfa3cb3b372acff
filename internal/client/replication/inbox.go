package replication

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// An inbox dispatches what peers send, and delivers each game message once.
type inbox struct {
	r            *Replicator
	deduplicator deduplicator
	// lastBroadcasts has the host's last reliable message to everyone on each channel.
	lastBroadcasts broadcastIndex
	// recentLosses has the last loss that was reported to each origin.
	recentLosses map[wire.MemberID]lossReport
}

type lossReport struct {
	sequence uint64
	at       time.Time
}

// lossReportTTL is how long a loss is reported again to a new host, in case the last never passed it on.
const lossReportTTL = 30 * time.Second

// listRecentLosses returns the losses that their origins may not have been told of.
func (in *inbox) listRecentLosses(now time.Time) (ids []messageID) {
	for origin, report := range in.recentLosses {
		if now.Sub(report.at) < lossReportTTL {
			ids = append(ids, messageID{origin, report.sequence})
		} else {
			delete(in.recentLosses, origin)
		}
	}
	return ids
}

// dispatchPacket handles one packet from p.
func (in *inbox) dispatchPacket(now time.Time, p *peer, received *packet) {
	r, envelope := in.r, received.envelope
	m := parseMessage(p.id, envelope, received.channel, received.data)
	switch route := m.audience.Route; {
	case m.tombstone && m.sequence == 0:
	case envelope.Route == wire.RouteMessageAck:
		if ack, err := wire.Decode[wire.MessageAck](received.data); err == nil {
			p.handleAck(now, envelope.Epoch, &ack)
		}
	case route == wire.RouteDirect && r.view.state.Settings.Mesh:
		in.receiveMessage(now, p, &m, false)
	case envelope.Epoch != r.view.epoch():
		// It was from or for another host. It is not acknowledged, so its origin sends it again.
	case envelope.Route.IsSubprotocol():
		if p.subprotocolLink != nil {
			r.subprotocols.OnMessage(now, p.subprotocolLink, SubprotocolMessage{envelope.Route, received.channel, envelope.Operand, received.data})
		}
	case envelope.Route == wire.RouteIntroduction:
		r.receiveIntroduction(now, p, received.data)
	case r.host != nil:
		r.host.handlePacket(now, p, envelope, &m)
	case !p.isHost():
	case route == wire.RouteFromHost:
		if envelope.FirstSentRevision != 0 {
			m.audience.Route = wire.RouteToAll
			in.lastBroadcasts.recordBroadcast(&m)
		}
		in.receiveMessage(now, p, &m, true)
	case route == wire.RouteForwarded:
		m.origin = wire.MemberID(envelope.Operand)
		in.receiveMessage(now, p, &m, false)
	case envelope.Route == wire.RouteHostControl:
		if control, err := wire.Decode[wire.HostControl](received.data); err == nil {
			in.handleHostControl(now, p, &control)
		}
	case envelope.Route == wire.RouteSnapshotChunk:
		r.replica.handleChunk(now, p, received.data)
	}
}

// receiveMessage delivers and acknowledges a message that p sent to this member as its recipient.
func (in *inbox) receiveMessage(now time.Time, p *peer, m *message, fromHost bool) {
	lost := in.deliverOnce(m, fromHost)
	if m.sequence == 0 || !p.sendsAcks() {
		return
	}
	p.acks.addReceived(now, m)
	if lost {
		p.acks.addLost(now, m.id())
		if in.r.view.isFromCurrentIncarnation(m.id()) {
			setEntry(&in.recentLosses, m.origin, lossReport{m.sequence, now})
		}
	}
}

// deliverOnce gives m to the game unless it is a duplicate. It reports whether the
// game has been told that m is lost, which its origin must then learn too.
func (in *inbox) deliverOnce(m *message, fromHost bool) (isLost bool) {
	isNew := true
	if m.sequence != 0 {
		isNew, isLost = in.deduplicator.recordArrival(m)
	}
	if isNew && m.tombstone {
		in.r.handler.OnMessagesLost(m.origin)
	} else if isNew {
		in.r.handler.OnMessage(Delivery{From: m.origin, Channel: m.channel, Data: m.data, FromHost: fromHost})
	}
	return isLost
}

func (in *inbox) handleHostControl(now time.Time, host *peer, control *wire.HostControl) {
	r := in.r
	switch {
	case control.Sync != nil:
		if control.Gap {
			r.handler.OnMessagesLost(host.id)
			host.sendControl(now, wire.RouteMemberAck, wire.MemberAck{GapAcked: true})
		}
		r.outbox.resendMessages(now, *control.Sync)
		for _, id := range in.listRecentLosses(now) {
			host.acks.addLost(now, id)
		}
	case control.CommitIndex != nil:
		r.outbox.discardCommitted(*control.CommitIndex)
	case control.SnapshotHeader != nil:
		host.reader.snapshot = newArrivingSnapshot(*control.SnapshotHeader)
	case control.Fetch && r.replica.held != nil:
		host.transfer = snapshotTransfer{route: wire.RouteRecovery, snapshot: r.replica.held}
	case control.Flushed != 0:
		r.outbox.flush.confirmed = min(control.Flushed, r.outbox.flush.requested)
		r.handler.ScheduleAt(now)
	case control.Released && r.departure != nil:
		r.departure.released = true
		r.handler.ScheduleAt(now)
	}
}
