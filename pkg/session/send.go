package session

import (
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// SendToHost sends to whoever hosts, which may be this member: the host's own
// messages come back to it as events like anyone's. A reliable one reaches the
// game's state exactly once, whatever migrations happen; see [Session.PublishState].
//
// Like all sends it copies data and never waits. It returns [punch.ErrBusy],
// having sent nothing, when a reliable channel is 2 MiB behind.
func (s *Session) SendToHost(data []byte, channel punch.Channel) error {
	return s.sendMessage(wire.RouteToHost, 0, "", data, channel)
}

// SendTo sends to one member.
func (s *Session) SendTo(id MemberID, data []byte, channel punch.Channel) error {
	return s.sendMessage(wire.RouteToMember, id, "", data, channel)
}

// SendToTeam sends to everyone on a team but the sender.
func (s *Session) SendToTeam(team string, data []byte, channel punch.Channel) error {
	return s.sendMessage(wire.RouteToTeam, 0, team, data, channel)
}

// SendToAll sends to everyone but the sender. It returns [punch.ErrBusy] only if every
// recipient's queue is full. A member whose backlog exceeds 8 MiB is kicked.
func (s *Session) SendToAll(data []byte, channel punch.Channel) error {
	return s.sendMessage(wire.RouteToAll, 0, "", data, channel)
}

// Batch is [punch.Endpoint.Batch], for the sends of one frame.
func (s *Session) Batch(queue func()) {
	if c := s.core.Load(); c != nil {
		c.client.endpoint.Batch(queue)
	} else {
		queue()
	}
}

// sendMessage sends data by route, to member id or to team if route names one.
func (s *Session) sendMessage(route wire.Route, id MemberID, team string, data []byte, channel punch.Channel) error {
	c, now, err := s.lockActive()
	if err != nil {
		return err
	}
	defer c.client.port.Unlock(true)
	audience, err := resolveAudience(c.member.State(), route, id, team)
	switch limit := maxMessageSize(channel); {
	case err != nil:
		return err
	case !channel.IsValid():
		return fmt.Errorf("%w: %v is of none of the four kinds", punch.ErrInvalidChannel, channel)
	case len(data) > limit:
		return fmt.Errorf("%w: %d bytes, and the limit on this channel is %d", punch.ErrTooLarge, len(data), limit)
	case !c.member.Replicator().Send(now, audience, wire.Channel(channel), data):
		return punch.ErrBusy
	}
	return nil
}

func maxMessageSize(channel punch.Channel) int {
	if channel.IsReliable() {
		return MaxReliable
	}
	return MaxUnreliable
}

// resolveAudience checks that the member id or the team that route names exists in state.
func resolveAudience(state *lobby.State, route wire.Route, id MemberID, team string) (replication.Audience, error) {
	audience := replication.Audience{Route: route, Operand: uint64(id)}
	if route == wire.RouteToMember && state.Member(wire.MemberID(id)) == nil {
		return audience, fmt.Errorf("%w: there is no member %d", ErrNotAllowed, id)
	}
	if route == wire.RouteToTeam {
		index := state.TeamIndex(team)
		if index < 0 {
			return audience, fmt.Errorf("%w: there is no team %.40q", ErrInvalid, team)
		}
		audience.Operand = uint64(index)
	}
	return audience, nil
}
