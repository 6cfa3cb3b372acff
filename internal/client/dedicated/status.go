package dedicated

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
)

// ackInterval is how often a stream of unreliable messages, in either direction, is acknowledged.
const ackInterval = time.Second

var errRelayOnly = endpoint.Invalidf("Config.RelayOnly is set, but a dedicated server has no relay, so neither side can hide its address from the other")

// describeStatus returns the status of either end of an open connection.
func describeStatus(isInterrupted, isStream bool) endpoint.Status {
	switch {
	case isInterrupted:
		return endpoint.NewStatus(traversal.None, traversal.Interrupted)
	case isStream:
		return endpoint.NewStatus(traversal.Direct, traversal.DedicatedByTCP)
	default:
		return endpoint.NewStatus(traversal.Direct, traversal.Dedicated)
	}
}
