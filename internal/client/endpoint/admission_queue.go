package endpoint

import "time"

// QueuePosition returns the endpoint's position in the server's admission queue at now, from 1, or
// zero if it is not queued.
func (e *Endpoint) QueuePosition(now time.Time) int {
	if !e.HasServer() {
		return 0
	}
	return e.rendezvous.signaling.QueuePosition(now)
}

// ExtendDeadline postpones deadline, which is that of a request with timeout, while the server's admission queue advances.
func (p SessionPort) ExtendDeadline(deadline time.Time, timeout time.Duration) time.Time {
	return p.client.signaling.ExtendDeadline(deadline, timeout)
}

// remainingQueueTime returns how long after now a request whose Config.JoinTimeout has elapsed may
// still wait, because the server's admission queue advances. It is zero if the request has timed out.
func (e *Endpoint) remainingQueueTime(now time.Time) time.Duration {
	if !e.HasServer() {
		return 0
	}
	return e.rendezvous.signaling.ExtendDeadline(now, e.config.JoinTimeout).Sub(now)
}
