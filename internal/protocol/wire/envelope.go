package wire

import "encoding/binary"

// MaxEnvelope is the most that an [Envelope] adds to a message.
const MaxEnvelope = 40

// A Route says what a message between members is.
type Route uint8

// Any member's routes.
const (
	RouteToHost     Route = iota // for whoever hosts
	RouteToMember                // for the host to pass to member Operand
	RouteToTeam                  // to the team with index Operand
	RouteToAll                   // to everyone else
	RouteDirect                  // for the receiver, in a mesh
	RouteMemberAck               // a [MemberAck]
	RouteMessageAck              // a [MessageAck]
	RouteRecovery                // the next part of a snapshot of Operand bytes, for a host that sent Fetch
)

// RouteTombstone is a flag on the route of a reliable game message. The payload
// is then an encoded range set of sequence numbers on that channel whose
// messages have been discarded, and Sequence is the last of them.
const RouteTombstone Route = 8

// The host's routes.
const (
	RouteFromHost      Route = 16 + iota // its own message
	RouteForwarded                       // passed on from member Operand
	RouteHeartbeat                       // it is alive
	RouteHostControl                     // a [HostControl]
	RouteSnapshotChunk                   // the next part of a snapshot
)

// The routes of subprotocols, which any member may send. They are numbered after the host's
// routes so that, like those, they wait until the receiver has their epoch.
const (
	RouteTunnel   Route = 21 + iota // a message of tunnel connection Operand, or one about connections if that is 0
	RouteTransfer                   // a message of a file transfer, for or from member Operand
)

// RouteIntroduction carries an [Introduction] to or from the host. It too waits for its epoch.
const RouteIntroduction Route = 23

// IsSubprotocol reports whether r is [RouteTunnel] or [RouteTransfer].
func (r Route) IsSubprotocol() bool { return r == RouteTunnel || r == RouteTransfer }

// An Envelope starts every message between members: the route in one byte, with
// a bit for each of the last three fields that is not zero, then Epoch,
// Revision and those fields as unsigned varints.
type Envelope struct {
	Route Route
	// Epoch is the sender's. Revision cannot stand in for it: of two copies of a
	// session, the one with the later revision may have the earlier host.
	Epoch Epoch
	// Revision is the sender's, so that a receiver can catch up before it reads the message.
	Revision Revision
	Operand  uint64
	// Sequence numbers a reliable game message among those of its origin.
	Sequence uint64
	// FirstSentRevision is the sender's revision when it first sent such a message. On
	// RouteFromHost it is set only for a message to everyone.
	FirstSentRevision Revision
}

const routeBits = 5

// Append appends the envelope to message.
func (e Envelope) Append(message []byte) []byte {
	first := len(message)
	message = binary.AppendUvarint(append(message, byte(e.Route)), uint64(e.Epoch))
	message = binary.AppendUvarint(message, uint64(e.Revision))
	for i, field := range [...]uint64{e.Operand, e.Sequence, uint64(e.FirstSentRevision)} {
		if field != 0 {
			message[first] |= 1 << (routeBits + i)
			message = binary.AppendUvarint(message, field)
		}
	}
	return message
}

// ParseEnvelope splits a message into its envelope and payload.
func ParseEnvelope(message []byte) (e Envelope, payload []byte, err error) {
	if len(message) == 0 {
		return e, nil, ErrMalformed
	}
	var fields [5]uint64
	present, payload := message[0]>>routeBits<<2|0b11, message[1:]
	for i := range fields {
		if present>>i&1 == 0 {
			continue
		}
		var size int
		fields[i], size = binary.Uvarint(payload)
		if size <= 0 {
			return e, nil, ErrMalformed
		}
		payload = payload[size:]
	}
	return Envelope{Route(message[0] & (1<<routeBits - 1)), Epoch(fields[0]), Revision(fields[1]), fields[2], fields[3], Revision(fields[4])}, payload, nil
}
