package tunnel

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	watchInterval = 250 * time.Millisecond
	// gameResponseTimeout is how long a game may leave a player unanswered.
	gameResponseTimeout = 3 * time.Second
	// maxUnansweredDatagrams is how many datagrams a game that has responded before may leave unanswered.
	maxUnansweredDatagrams = 3
)

// A gameMonitor detects that the host's game does not respond to one player. It is safe for concurrent use.
type gameMonitor struct {
	// unansweredCount counts the datagrams to the game since its last response.
	unansweredCount, responseCount atomic.Int64
	// isRefused says that the system has found a port of the game closed since then.
	isRefused atomic.Bool
	// connectionCount counts the open TCP connections. A game that has one is running.
	connectionCount atomic.Int64
}

func (m *gameMonitor) recordRequest() { m.unansweredCount.Add(1) }
func (m *gameMonitor) recordRefusal() { m.isRefused.Store(true) }

func (m *gameMonitor) recordResponse() {
	m.isRefused.Store(false)
	m.unansweredCount.Store(0)
	m.responseCount.Add(1)
}

// recordConnection records that the game has accepted a TCP connection, which lasts until recordClose is called.
func (m *gameMonitor) recordConnection() (recordClose func()) {
	m.recordResponse()
	m.connectionCount.Add(1)
	return func() { m.connectionCount.Add(-1) }
}

// watchGame calls onChange when the game stops or resumes responding, until ctx ends.
func (m *gameMonitor) watchGame(ctx context.Context, onChange func(isUnresponsive bool)) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var responseCount int64
	wasUnresponsive, waitingSince := false, time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			if m.connectionCount.Load() > 0 {
				m.recordResponse()
			}
			unansweredCount, previousCount := m.unansweredCount.Load(), responseCount
			responseCount = m.responseCount.Load()
			if unansweredCount == 0 || responseCount != previousCount {
				waitingSince = now
			}
			hasTimedOut := now.Sub(waitingSince) >= gameResponseTimeout && (responseCount == 0 || unansweredCount > maxUnansweredDatagrams)
			if isUnresponsive := m.isRefused.Load() || hasTimedOut; isUnresponsive != wasUnresponsive {
				wasUnresponsive = isUnresponsive
				onChange(isUnresponsive)
			}
		}
	}
}
