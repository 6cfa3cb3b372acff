package load

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// sessionTransport adapts a player to [membership.Transport].
type sessionTransport player

func (t *sessionTransport) Request(now time.Time, request wire.ClientMessage) {
	t.server.Request(now, request)
}

func (t *sessionTransport) ReleaseHandle(handle wire.SessionHandle) { t.server.ReleaseHandle(handle) }

func (t *sessionTransport) IsServerResponsive(now time.Time) bool { return t.server.IsResponsive(now) }

func (t *sessionTransport) Reach() wire.Reachability {
	if !t.server.PrimaryClient().ReflexiveAddr().IsValid() {
		return wire.ReachabilityHard
	}
	return wire.ReachabilityCone
}

func (*sessionTransport) MeasureRTTs(time.Time) (wire.RTTVector, bool) { return nil, true }

func (*sessionTransport) StatusError(status wire.Status) error {
	switch status.Code {
	case wire.StatusServerFull:
		return signaling.ErrFull
	case wire.StatusRateLimited:
		return errors.New("the server limits the rate of this address")
	default:
		return fmt.Errorf("the server refused, with status code %d %q", status.Code, status.Detail)
	}
}

func (t *sessionTransport) FatalHandshakeError() error {
	if err := t.server.PrimaryClient().LastHandshakeError(); !errors.Is(err, signaling.ErrBusy) {
		return err
	}
	return nil
}

func (t *sessionTransport) ExtendDeadline(deadline time.Time, timeout time.Duration) time.Time {
	return t.server.ExtendDeadline(deadline, timeout)
}

func (t *sessionTransport) Diagnose() error {
	return cmp.Or(t.server.PrimaryClient().LastHandshakeError(), errNoAnswer)
}

// gameObserver adapts a player to [membership.Observer], as a game that only starts a round when its session is full.
type gameObserver player

func (o *gameObserver) OnJoined(now time.Time) {
	o.joinTime = (*player)(o).sinceArrival(now)
	o.group.code, o.group.hasCode = o.member.State().Origin.Code, true
	o.group.scheduleNextJoin(now)
}

func (o *gameObserver) OnLobbyChange(_ time.Time, previous *lobby.State) {
	memberCount := len(o.member.State().Members)
	hasFilled := memberCount > len(previous.Members) && memberCount == len(o.group.members)
	o.isStartDue = o.isStartDue || hasFilled && o.group.startsRound && o.member.IsHost()
}

func (o *gameObserver) OnEnded(err error) {
	o.err = err
	if o.joinTime == 0 {
		o.err = errors.Unwrap(err) // without the operation's prefix
		o.group.scheduleNextJoin(o.swarm.now)
	}
}

func (*gameObserver) OnEpochStart()                                     {}
func (*gameObserver) OnMembersChange(*lobby.State, *wire.SessionUpdate) {}
func (*gameObserver) OnCommandRejected(error)                           {}
func (*gameObserver) OnConnectivityChange(bool)                         {}
func (*gameObserver) OnMessage(replication.Delivery)                    {}
func (*gameObserver) OnSnapshot([]byte)                                 {}
func (*gameObserver) OnMessagesLost(wire.MemberID)                      {}
func (*gameObserver) OnMessagesUndelivered(wire.MemberID)               {}
func (*gameObserver) OnTakeover([]byte)                                 {}
func (*gameObserver) RequestPoll()                                      {}
func (*gameObserver) IsFull() bool                                      { return false }
func (*gameObserver) HasOverflowed() bool                               { return false }
