package punch

import (
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
)

// A ReasonCode identifies why a connection has its path, for a game that translates
// [Status].Reason or acts on it. Later versions may add codes.
type ReasonCode uint8

// The reason codes.
const (
	// ReasonConnecting means that the join is in progress.
	ReasonConnecting = ReasonCode(traversal.Connecting)
	// ReasonInterrupted means that no path responds.
	ReasonInterrupted = ReasonCode(traversal.Interrupted)
	// ReasonSameNetwork means direct, to a private address.
	ReasonSameNetwork = ReasonCode(traversal.SameNetwork)
	// ReasonIPv6 means direct, over IPv6.
	ReasonIPv6 = ReasonCode(traversal.OverIPv6)
	// ReasonIPv4 means direct, to a public IPv4 address.
	ReasonIPv4 = ReasonCode(traversal.Punched)
	// ReasonSearching means that the search for a direct path continues.
	ReasonSearching = ReasonCode(traversal.StillPunching)
	// ReasonRelayOnly means that one side disallows direct paths.
	ReasonRelayOnly = ReasonCode(traversal.RelayOnly)
	// ReasonNoUDP means that UDP does not reach the server from this side.
	ReasonNoUDP = ReasonCode(traversal.NoUDP)
	// ReasonPeerNoUDP means that UDP does not reach the server from the peer.
	ReasonPeerNoUDP = ReasonCode(traversal.PeerNoUDP)
	// ReasonIPVersions means that the sides have no IP version in common.
	ReasonIPVersions = ReasonCode(traversal.DifferentIPVersions)
	// ReasonIsolated means that the shared network isolates its hosts.
	ReasonIsolated = ReasonCode(traversal.Isolated)
	// ReasonDirectLost means that the direct path failed.
	ReasonDirectLost = ReasonCode(traversal.DirectLost)
	// ReasonBothSymmetric means that both NATs are symmetric.
	ReasonBothSymmetric = ReasonCode(traversal.BothSymmetric)
	// ReasonOneSymmetric means that one NAT is symmetric, and port prediction failed.
	ReasonOneSymmetric = ReasonCode(traversal.OneSymmetric)
	// ReasonFirewalled means that neither NAT is symmetric, yet no direct packet arrives.
	ReasonFirewalled = ReasonCode(traversal.Firewalled)
	// ReasonDedicated means a dedicated server, over UDP.
	ReasonDedicated = ReasonCode(traversal.Dedicated)
	// ReasonDedicatedTCP means a dedicated server, over TCP.
	ReasonDedicatedTCP = ReasonCode(traversal.DedicatedByTCP)
	// ReasonEnded means that the connection has ended.
	ReasonEnded = ReasonCode(traversal.Ended)
	// ReasonDirectLossy means that the direct path loses more packets than the relay.
	ReasonDirectLossy = ReasonCode(traversal.DirectLossy)
	// ReasonDirectSlow means that the direct path has more delay than the relay.
	ReasonDirectSlow = ReasonCode(traversal.DirectSlow)
	// ReasonUDPDegraded means that UDP loses packets on every path, and TCP does not.
	ReasonUDPDegraded = ReasonCode(traversal.UDPDegraded)
	// ReasonUDPLost means that UDP worked on both sides, and then stopped on one.
	ReasonUDPLost = ReasonCode(traversal.UDPLost)
	// ReasonMasqueraded means that a gateway in front of the server hides the players' public addresses.
	ReasonMasqueraded = ReasonCode(traversal.Masqueraded)
	// ReasonNoWebRTC means that one side is a browser, and that one side has no WebRTC, as a game that does not import punchweb.
	ReasonNoWebRTC = ReasonCode(traversal.NoWebRTC)
	// ReasonICEFailed means that one side is a browser, and that its connectivity checks have found no direct path so far.
	ReasonICEFailed = ReasonCode(traversal.ICEFailed)
)

// String returns the name that JSON output and metrics use, such as "direct_lossy".
func (c ReasonCode) String() string {
	if int(c) >= traversal.ReasonCount {
		return fmt.Sprintf("ReasonCode(%d)", uint8(c))
	}
	return traversal.Reason(c).Name()
}
