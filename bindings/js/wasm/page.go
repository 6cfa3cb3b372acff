//go:build js

package main

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// liveSessions holds the sessions that have joined and not ended. A session whose handle is closed stays until it has left.
type liveSessions map[*session.Session]struct{}

// addSession adds the session that handle identifies in registry, and removes those that have ended.
func (l liveSessions) addSession(registry *facade.Registry, handle facade.Handle) {
	for s := range l {
		if s.Err() != nil {
			delete(l, s)
		}
	}
	if s, err := registry.FindSession(handle); err == nil {
		l[s] = struct{}{}
	}
}

// leaveNow leaves every session without waiting for an acknowledgement, which a page that is closing cannot receive.
func (l liveSessions) leaveNow() {
	for s := range l {
		s.LeaveNow()
	}
}
