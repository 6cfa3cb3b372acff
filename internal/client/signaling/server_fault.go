package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// serverFaultTTL exceeds the longest interval at which a request is repeated after [wire.StatusRestoring].
const serverFaultTTL = 8 * time.Second

// A serverFault is the server's latest reason for telling the client to wait.
type serverFault struct {
	detail    string
	expiresAt time.Time
}

// recordFrom stores the detail of message, if that has [wire.StatusRestoring].
func (f *serverFault) recordFrom(now time.Time, message *wire.ServerMessage) {
	var status wire.Status
	switch {
	case message.JoinResponse != nil:
		status = wire.Status{Code: message.JoinResponse.StatusCode, Detail: message.JoinResponse.Detail}
	case message.RegisterResponse != nil:
		status = wire.Status{Code: message.RegisterResponse.StatusCode, Detail: message.RegisterResponse.Detail}
	case message.SessionExit != nil:
		status = message.SessionExit.Status
	}
	if status.Code == wire.StatusRestoring {
		*f = serverFault{status.Detail, now.Add(serverFaultTTL)}
	}
}

// ServerFault returns the fault for which a node has recently told the client to wait, or "".
func (s *ClusterClient) ServerFault(now time.Time) string {
	for _, node := range s.nodes {
		if fault := node.serverFault; fault.detail != "" && now.Before(fault.expiresAt) {
			return fault.detail
		}
	}
	return ""
}
