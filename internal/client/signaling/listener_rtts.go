package signaling

import (
	"bytes"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// HasListedListener reports whether a registered listener has a name.
func (s *ClusterClient) HasListedListener() bool {
	for _, node := range s.nodes {
		for _, listener := range node.hosts {
			if listener.Name != "" {
				return true
			}
		}
	}
	return false
}

// SetListenerRTTs registers each listener with a name again, unless it has rtts already or has yet to get its ticket.
func (s *ClusterClient) SetListenerRTTs(now time.Time, rtts wire.RTTVector) {
	for _, node := range s.nodes {
		for _, listener := range node.hosts {
			if listener.Name != "" && listener.Ticket != nil && !bytes.Equal(listener.RTTs, rtts) {
				listener.RTTs = rtts
				node.Request(now, wire.ClientMessage{Register: listener})
			}
		}
	}
}
