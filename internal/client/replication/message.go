package replication

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// messageOverhead is what a retained message costs beyond its data, in bytes,
// so that the limits bound empty messages too.
const messageOverhead = 256

// An Audience is whom a message is for.
type Audience struct {
	// Route is RouteToHost, RouteToMember, RouteToTeam or RouteToAll.
	Route wire.Route
	// Operand is the member's ID or the team's index.
	Operand uint64
	// firstSentRevision is the origin's revision when it sent a reliable message. Members
	// that joined the session or the team later are not recipients.
	firstSentRevision wire.Revision
}

// A message is a game message, or the tombstone of several.
type message struct {
	origin  wire.MemberID
	channel wire.Channel
	// tombstone says that data is an encoded set of sequence numbers.
	tombstone bool
	audience  Audience
	// sequence is zero for an unreliable message. An origin numbers its messages
	// to the host and its messages to others separately.
	sequence uint64
	// ordinal orders the messages that this member has sent or forwarded.
	ordinal uint64
	data    []byte
}

// A messageID identifies a reliable message to others.
type messageID struct {
	origin   wire.MemberID
	sequence uint64
}

// parseMessage returns the message that origin sent in envelope, for the host to read or forward.
func parseMessage(origin wire.MemberID, envelope wire.Envelope, channel wire.Channel, data []byte) message {
	return message{
		origin: origin, channel: channel, tombstone: envelope.Route&wire.RouteTombstone != 0, sequence: envelope.Sequence, data: data,
		audience: Audience{envelope.Route &^ wire.RouteTombstone, envelope.Operand, envelope.FirstSentRevision},
	}
}

func (m *message) id() messageID { return messageID{m.origin, m.sequence} }

func (m *message) cost() int { return len(m.data) + messageOverhead }

func (m *message) isToHost() bool { return m.audience.Route == wire.RouteToHost }

// flagRoute returns route, with the tombstone flag if m is one.
func (m *message) flagRoute(route wire.Route) wire.Route {
	if m.tombstone {
		return route | wire.RouteTombstone
	}
	return route
}

// firstSequence returns the first sequence number of incarnation, which exceeds those of every earlier incarnation.
func firstSequence(incarnation wire.Incarnation) uint64 { return uint64(incarnation)<<16 + 1 }

// maxDataSize returns the largest payload that fits any envelope on channel.
func maxDataSize(channel wire.Channel) int {
	if channel.IsReliable() {
		return MaxReliable
	}
	return MaxUnreliable
}

// An arena copies small payloads into shared blocks, so that steady traffic rarely allocates.
type arena struct{ block []byte }

const arenaBlockSize, maxArenaItemSize = 4096, 1024

func (a *arena) clone(data []byte) []byte {
	if len(data) > maxArenaItemSize {
		return slices.Clone(data)
	}
	if len(data) > cap(a.block)-len(a.block) {
		a.block = make([]byte, 0, arenaBlockSize)
	}
	start := len(a.block)
	a.block = append(a.block, data...)
	return slices.Clip(a.block[start:])
}

// An encoder puts messages in their envelopes. Each result is valid until the next call.
type encoder struct {
	view   *view
	buffer []byte
}

// maxIdleBufferSize is the largest buffer that an encoder keeps for a small message.
const maxIdleBufferSize = 64 << 10

func (e *encoder) encode(envelope wire.Envelope, payload []byte) []byte {
	if cap(e.buffer) > maxIdleBufferSize && len(payload) < maxIdleBufferSize/4 {
		e.buffer = nil
	}
	envelope.Epoch, envelope.Revision = e.view.epoch(), e.view.revision
	e.buffer = append(envelope.Append(e.buffer[:0]), payload...)
	return e.buffer
}

// encodeMessage encodes m for one link, on which it takes the route hop.
func (e *encoder) encodeMessage(hop wire.Route, m *message) []byte {
	envelope := wire.Envelope{Route: m.flagRoute(hop), Sequence: m.sequence}
	switch hop {
	case wire.RouteDirect:
	case wire.RouteForwarded:
		envelope.Operand = uint64(m.origin)
	case wire.RouteFromHost:
		if m.audience.Route == wire.RouteToAll {
			envelope.FirstSentRevision = m.audience.firstSentRevision
		}
	default:
		envelope.Operand, envelope.FirstSentRevision = m.audience.Operand, m.audience.firstSentRevision
	}
	return e.encode(envelope, m.data)
}
