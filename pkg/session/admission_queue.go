package session

import "time"

// QueuePosition is [punch.Endpoint.QueuePosition]: this player's position in a busy server's queue, or
// zero. A game that shows it joins with [Client.StartJoin] or the like, and polls until [Joined].
func (s *Session) QueuePosition() int {
	core := s.core.Load()
	if core == nil {
		return 0
	}
	return core.client.endpoint.QueuePosition()
}

// remainingQueueTime returns how long a search whose timeout has elapsed may still wait, because the
// server's admission queue advances. It is zero if the search has timed out.
func (c *serverClient) remainingQueueTime() time.Duration {
	now := c.lockEngine()
	defer c.port.Unlock(false)
	return c.port.ExtendDeadline(now, c.joinTimeout).Sub(now)
}
