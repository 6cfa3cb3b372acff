package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// ticketRenewalInterval is much shorter than a ticket's TTL.
	ticketRenewalInterval = 24 * time.Hour
	// recoveryJoinInterval separates joins at a server that is waiting for its hosts to reconnect.
	recoveryJoinInterval = 250 * time.Millisecond
	// recoveryHostInterval separates registrations at a node that cannot yet determine a code's owner.
	recoveryHostInterval = 500 * time.Millisecond
	// joinResendInterval separates other unanswered joins, which may have been lost with the host's link.
	joinResendInterval = 2 * time.Second
)

// requests holds the state that must be sent to the server again on each new link.
type requests struct {
	hosts map[wire.ListenerID]*wire.RegisterRequest
	// pairs has a JoinRequest until that is answered, and then a RestorePairRequest.
	pairs map[wire.LinkID]wire.ClientMessage
	// playing has an entry for each joined session handle that a [ClusterClient] routes here: true during a round.
	playing map[wire.SessionHandle]bool
	// unsent has the requests that wait for space in the link's send buffer.
	unsent        []wire.ClientMessage
	resendJoinsAt time.Time
	renewAt       time.Time
	linkCount     int
	serverFault   serverFault
}

func newRequests() requests {
	return requests{hosts: map[wire.ListenerID]*wire.RegisterRequest{}, pairs: map[wire.LinkID]wire.ClientMessage{}, playing: map[wire.SessionHandle]bool{}}
}

// hasGameInProgress reports whether a lobby is in a round, or, without lobbies, whether there is any peer
// connection.
func (r *requests) hasGameInProgress() bool {
	for _, playing := range r.playing {
		if playing {
			return true
		}
	}
	for _, request := range r.pairs {
		if request.RestorePair != nil {
			return len(r.playing) == 0
		}
	}
	return false
}

func (r *requests) resendDeadline() time.Time { return timer.Earliest(r.resendJoinsAt, r.renewAt) }

// Register registers listener until [Client.Unregister]. Each new link produces another RegisterResponse.
func (c *Client) Register(now time.Time, listener wire.RegisterRequest) {
	listener.Hidden = c.config.Hidden
	if previous := c.hosts[listener.ID]; previous != nil {
		listener.RTTs = previous.RTTs
	}
	c.hosts[listener.ID] = &listener
	c.Request(now, wire.ClientMessage{Register: &listener})
}

// Unregister removes the listener with id.
func (c *Client) Unregister(id wire.ListenerID) {
	delete(c.hosts, id)
	c.queueRequest(wire.ClientMessage{Unregister: &wire.UnregisterRequest{ID: id}})
}

// Join sends join, and repeats it until [Client.RecordPair] or [Client.ReleasePair].
func (c *Client) Join(now time.Time, join wire.JoinRequest) {
	join.Hidden = c.config.Hidden
	c.registerPair(now, join.Link, wire.ClientMessage{Join: &join})
}

// registerPair sends request for the pair with link id, now and on each new link.
func (c *Client) registerPair(now time.Time, id wire.LinkID, request wire.ClientMessage) {
	c.pairs[id] = request
	c.Request(now, request)
	c.resendJoinsAt = timer.Earliest(c.resendJoinsAt, now.Add(joinResendInterval))
}

// SendJoinResponse sends the host's answer to a join.
func (c *Client) SendJoinResponse(response wire.JoinResponse) {
	c.queueRequest(wire.ClientMessage{JoinResponse: &response})
}

// RecordPair records pair, to be restored on each new link until [Client.ReleasePair].
func (c *Client) RecordPair(pair wire.RestorePairRequest) {
	pair.Hidden = c.config.Hidden
	c.pairs[pair.Link] = wire.ClientMessage{RestorePair: &pair}
}

// ReleaseGuestSlot frees the listener slot, if any, of the joiner of the pair with link id.
func (c *Client) ReleaseGuestSlot(id wire.LinkID) {
	if pair := c.pairs[id].RestorePair; pair != nil && pair.ListenerID != 0 {
		pair.ListenerID = 0
		c.queueRequest(wire.ClientMessage{ReleasePair: &wire.ReleasePairRequest{Link: id, SlotOnly: true}})
	}
}

// ReleasePair removes the pair with link id, here and on the server.
func (c *Client) ReleasePair(id wire.LinkID) {
	delete(c.pairs, id)
	c.queueRequest(wire.ClientMessage{ReleasePair: &wire.ReleasePairRequest{Link: id}})
}

// RequestRelay requests relay credentials for game. The caller repeats it until they arrive.
func (c *Client) RequestRelay(now time.Time, game wire.Game) {
	if c.IsResponsive(now) {
		c.queueRequest(wire.ClientMessage{RelayRequest: &game})
	}
}

// LinkCount returns the number of links established so far.
func (c *Client) LinkCount() int { return c.linkCount }

// Request sends request, and resets any reconnection backoff because a player is waiting. The request is
// lost if there is no link or the link ends.
func (c *Client) Request(now time.Time, request wire.ClientMessage) {
	c.queueRequest(request)
	if !c.waitingSince.IsZero() && now.Sub(c.waitingSince) > responseTimeout {
		c.startWaiting(now.Add(-responseTimeout), now)
		c.restartAt = now
	}
}

func (c *Client) queueRequest(request wire.ClientMessage) {
	if c.link != nil {
		c.unsent = append(c.unsent, request)
	}
}

func (c *Client) sendToken() {
	if c.config.Token != "" {
		c.queueRequest(wire.ClientMessage{Token: c.config.Token})
	}
}

// restoreRequests queues all state for a new link. Pairs precede listeners, so that no code accepts joins
// before its occupied slots are counted.
func (c *Client) restoreRequests(now time.Time) {
	c.unsent, c.renewAt, c.resendJoinsAt = nil, now, now.Add(joinResendInterval)
	c.linkCount++
	c.sendToken()
	for _, request := range c.pairs {
		c.queueRequest(request)
	}
}

func (c *Client) sendRequests(now time.Time) {
	if timer.IsDue(now, c.renewAt) {
		c.renewAt = now.Add(ticketRenewalInterval)
		for _, listener := range c.hosts {
			c.queueRequest(wire.ClientMessage{Register: listener})
		}
	}
	if timer.IsDue(now, c.resendJoinsAt) {
		c.resendJoinsAt = time.Time{}
		for _, request := range c.pairs {
			if request.Join != nil {
				c.queueRequest(request)
				c.resendJoinsAt = now.Add(joinResendInterval)
			}
		}
	}
	for len(c.unsent) > 0 && c.link.Send(now, wire.Reliable, wire.Encode(c.unsent[0])) == nil {
		c.unsent = c.unsent[1:]
	}
}

// Next returns the next message from the server.
func (c *Client) Next(now time.Time) (wire.ServerMessage, bool) {
	for c.link != nil {
		message, ok := c.link.Next()
		if !ok {
			break
		}
		serverMessage, err := wire.Decode[wire.ServerMessage](message.Data)
		c.serverFault.recordFrom(now, &serverMessage)
		switch {
		case err != nil:
			continue
		case serverMessage.JoinResponse != nil && serverMessage.JoinResponse.StatusCode == wire.StatusRestoring:
			c.resendJoinsAt = timer.Earliest(c.resendJoinsAt, now.Add(recoveryJoinInterval))
			continue
		case serverMessage.RegisterResponse != nil && serverMessage.RegisterResponse.StatusCode == wire.StatusRestoring:
			c.renewAt = timer.Earliest(c.renewAt, now.Add(recoveryHostInterval))
			continue
		case serverMessage.RegisterResponse != nil && serverMessage.RegisterResponse.StatusCode == 0 && c.hosts[serverMessage.RegisterResponse.ID] != nil:
			listener := c.hosts[serverMessage.RegisterResponse.ID]
			listener.Ticket, listener.Created = serverMessage.RegisterResponse.Ticket, serverMessage.RegisterResponse.Created
		}
		return serverMessage, true
	}
	return wire.ServerMessage{}, false
}
