package session

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A party and its destination may live on different nodes, so its leader coordinates the
// move: it reserves a slot for each follower, and then tells the party the destination's code.

var errForeignParty = fmt.Errorf("%w: Options.Party must be a session that this client is in", ErrInvalid)

// listFollowers returns the keys of the other present members of party, which c must host or own.
func (c *serverClient) listFollowers(party *sessionCore) (keys []wire.Key, err error) {
	switch {
	case party == nil || party.client != c || party.member.State() == nil || party.member.Err() != nil:
		return nil, errForeignParty
	case !party.member.State().IsHostOrOwner(party.member.ID()):
		return nil, ErrNotHost
	}
	for _, m := range party.member.State().Members {
		if m.ID != party.member.ID() && m.AwaySince == 0 {
			keys = append(keys, m.Key)
		}
	}
	return keys, nil
}

// leadPartyHere has the party, if this member entered with one, follow it to this session.
func (c *sessionCore) leadPartyHere(now time.Time) {
	if c.party != nil && c.party.member.CheckActive() == nil {
		c.party.member.LeadParty(now, c.member.State().Origin.Code)
	}
	c.party = nil
}

// followParty joins the session that has code, in which the party's leader has reserved a slot.
func (c *sessionCore) followParty(now time.Time, code wire.Code) {
	if c.client.membership.HasJoined(code) {
		return // this member leads, or was there already
	}
	destination := c.client.addSession(now, membership.JoinConfig{
		Operation:        "follow the party to " + code.String(),
		Request:          wire.JoinSessionRequest{Code: code, Profile: c.member.State().Member(c.member.ID()).Profile},
		ReconnectTimeout: c.reconnectTimeout,
		HangTimeout:      c.hangTimeout,
	}, nil)
	c.events.pushEvent(PartyMoved{destination.session})
}
