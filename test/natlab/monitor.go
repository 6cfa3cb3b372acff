//go:build linux

package natlab

import (
	"sync"
	"time"
)

// WaitTimeout is the timeout of every wait in the lab. It is far above every target, so that a busy
// machine does not fail a test.
const WaitTimeout = 60 * time.Second

// A monitor guards state that the test can wait on.
type monitor struct {
	mu      sync.Mutex
	changed chan struct{} // nil while nobody waits
}

func (m *monitor) updateState(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// waitUntil reports whether condition, which runs under the lock, became true within limit.
func (m *monitor) waitUntil(limit time.Duration, condition func() bool) bool {
	timeout := time.After(limit)
	for {
		m.mu.Lock()
		if condition() {
			m.mu.Unlock()
			return true
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-changed:
		case <-timeout:
			return false
		}
	}
}
