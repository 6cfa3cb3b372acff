package membership

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// An Observer receives everything that happens to a [Member], in one order. It may
// read the Member, and start or command other Members.
type Observer interface {
	// OnJoined reports the first state. OnMembersChange and OnLobbyChange follow.
	OnJoined(now time.Time)
	// OnEpochStart reports the first host and each new one. For a new one it precedes OnMembersChange.
	OnEpochStart()
	// OnMembersChange reports update, before the messages that waited for it. previous is
	// the state before update; for the first update it has no members and no round.
	OnMembersChange(previous *lobby.State, update *wire.SessionUpdate)
	// OnLobbyChange reports the same update after those messages.
	OnLobbyChange(now time.Time, previous *lobby.State)
	// OnCommandRejected reports that the server refused a command from [Member.Submit].
	OnCommandRejected(err error)
	// OnConnectivityChange reports the start or the end of an outage.
	OnConnectivityChange(isConnected bool)
	// OnEnded is the last call.
	OnEnded(err error)
	// HasOverflowed reports whether the game is so far behind that the member must leave with [ErrEventOverflow].
	HasOverflowed() bool
	// RequestPoll wakes a game that waits for events, which then causes a call of [Member.RecordPoll].
	RequestPoll()

	// The rest are those of [replication.Handler].

	OnMessage(delivery replication.Delivery)
	OnSnapshot(state []byte)
	OnMessagesLost(from wire.MemberID)
	OnMessagesUndelivered(to wire.MemberID)
	OnTakeover(state []byte)
	IsFull() bool
}

// replicationAdapter implements [replication.Handler]. Deliveries go straight to the Observer.
type replicationAdapter struct {
	Observer
	member *Member
}

// OnPeerFailed closes the link to member id and, on the host, asks the server to kick that member
// for reason. The server may be unreachable, and refuses a host that is not the owner, so the kick alone would not suffice.
func (a replicationAdapter) OnPeerFailed(now time.Time, id wire.MemberID, reason string) {
	m := a.member
	if failed := m.links.byID[id]; failed != nil {
		failed.closeConn(now)
	}
	m.ScheduleAt(now)
	if peer := m.state.Member(id); m.isHost && peer != nil && peer.AwaySince == 0 && !m.commands.isKickPending(id) {
		m.commands.sendInternal(now, wire.Command{Opcode: wire.OpKick, Member: id, Text: reason})
	}
}

func (a replicationAdapter) ScheduleAt(deadline time.Time) { a.member.ScheduleAt(deadline) }
