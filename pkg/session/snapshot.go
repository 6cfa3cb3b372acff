package session

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
)

// PublishState gives the game's state, as of the last event read, for the next
// host to start from and for late joiners. It copies state and never waits.
// While a standby still has an earlier one on its way, later ones replace each
// other; see [Session.StandbyLag].
//
// A snapshot marks which messages from SendToHost the game has read. Members
// keep the rest, and send them again to a new host, so call this from the
// goroutine that reads events, between two of them. Only the host can.
func (s *Session) PublishState(state []byte) error {
	c, now, err := s.lockActive()
	if err != nil {
		return err
	}
	defer c.client.port.Unlock(true)
	switch {
	case !c.isHost():
		return ErrNotHost
	case len(state) > MaxState:
		return fmt.Errorf("%w: the state has %d bytes, and the limit is %d", ErrInvalid, len(state), MaxState)
	}
	c.member.Replicator().Publish(now, state)
	return nil
}

// StandbyLag returns how much older than the last published state the state of
// the slowest standby is, which bounds how far a crash of the host would set the
// game back. If it stays above the time between snapshots, they are too large for
// the host's uplink. It is zero on a member that does not host.
func (s *Session) StandbyLag() time.Duration {
	return readView(s, func(c *sessionCore, _ *lobby.State) time.Duration {
		if c.member.Replicator() == nil {
			return 0
		}
		return c.member.Replicator().StandbyLag(time.Now())
	})
}
