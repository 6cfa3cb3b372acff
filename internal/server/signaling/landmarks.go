package signaling

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A landmarkSource says to which relays and nodes clients measure their RTT. It never changes.
type landmarkSource struct {
	// ownAddress is empty, and ownID zero, unless this server is a node of a cluster.
	ownAddress string
	ownID      wire.LandmarkID
	// listAddresses is Config.ListLandmarks.
	listAddresses func() []string
}

func newLandmarkSource(config Config) landmarkSource {
	source := landmarkSource{listAddresses: config.ListLandmarks}
	if config.Cluster != nil {
		source.ownAddress = config.Cluster.Self.Address()
		source.ownID = wire.NewLandmarkID(source.ownAddress)
	}
	if source.listAddresses == nil {
		source.listAddresses = func() []string { return nil }
	}
	return source
}

// hasLandmarks returns wire.ServerParameters.HasLandmarks.
func (s landmarkSource) hasLandmarks() bool { return s.ownID != 0 || len(s.listAddresses()) > 0 }

// sendLandmarks sends c the list of landmarks, unless c is over its rate limit.
func (s *Server) sendLandmarks(now time.Time, c *client) {
	if !s.limits.peerRequests.Allow(now, c.account) {
		return
	}
	others := slices.DeleteFunc(s.landmarks.listAddresses(), func(address string) bool { return address == s.landmarks.ownAddress })
	list := wire.LandmarkList{Server: s.landmarks.ownID, Addresses: others[:min(len(others), wire.MaxLandmarks-1)]}
	s.clients.trySendMessage(now, c, wire.ServerMessage{Landmarks: &list})
}
