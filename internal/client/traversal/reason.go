package traversal

// A Reason explains why a connection uses its current path. Its values are those
// of punch.ReasonCode and of punch.h, so new ones are only appended.
type Reason uint8

// The reasons. reasonDescriptions gives the meaning of each.
const (
	Connecting Reason = iota
	Interrupted
	SameNetwork
	OverIPv6
	Punched
	StillPunching
	RelayOnly
	NoUDP
	PeerNoUDP
	DifferentIPVersions
	Isolated
	DirectLost
	BothSymmetric
	OneSymmetric
	Firewalled
	Dedicated
	DedicatedByTCP
	Ended
	DirectLossy
	DirectSlow
	UDPDegraded
	UDPLost
	Masqueraded
	NoWebRTC
	ICEFailed
)

// ReasonCount is one more than the highest Reason.
const ReasonCount = len(reasonDescriptions)

var reasonDescriptions = [...]struct{ name, text string }{
	Connecting:          {"connecting", "connecting"},
	Interrupted:         {"interrupted", "interrupted: no path answers"},
	SameNetwork:         {"same_network", "direct: on the same network"},
	OverIPv6:            {"ipv6", "direct: over IPv6"},
	Punched:             {"ipv4", "direct: across the Internet"},
	StillPunching:       {"searching", "relayed: still looking for a direct path"},
	RelayOnly:           {"relay_only", "relayed: one side keeps its address private"},
	NoUDP:               {"no_udp", "relayed: this network blocks UDP"},
	PeerNoUDP:           {"peer_no_udp", "relayed: the other side's network blocks UDP"},
	DifferentIPVersions: {"ip_versions", "relayed: one side has only IPv4 and the other only IPv6"},
	Isolated:            {"isolated", "relayed: the network that both sides share keeps its devices apart"},
	DirectLost:          {"direct_lost", "relayed: the direct path stopped working"},
	BothSymmetric:       {"both_symmetric", "relayed: both sides are behind symmetric NATs"},
	OneSymmetric:        {"one_symmetric", "relayed: one side is behind a symmetric NAT, and no search has found its port yet"},
	Firewalled:          {"firewalled", "relayed: a firewall blocks direct traffic"},
	Dedicated:           {"dedicated", "direct: the server has a public address"},
	DedicatedByTCP:      {"dedicated_tcp", "direct: over TCP, because UDP does not get through"},
	Ended:               {"ended", "ended"},
	DirectLossy:         {"direct_lossy", "relayed: the direct path loses packets"},
	DirectSlow:          {"direct_slow", "relayed: the direct path is slower than the relay"},
	UDPDegraded:         {"udp_degraded", "relayed: over TCP, because UDP loses packets"},
	UDPLost:             {"udp_lost", "relayed: UDP stopped getting through on one side's network"},
	Masqueraded:         {"masqueraded", "relayed: the server does not see the players' public addresses"},
	NoWebRTC:            {"no_webrtc", "relayed: a direct path to a browser needs WebRTC on both sides"},
	ICEFailed:           {"ice_failed", "relayed: the browser has found no direct path through the NATs and firewalls"},
}

// Name returns the identifier of r in JSON output and metrics, such as "direct_lossy".
func (r Reason) Name() string { return reasonDescriptions[r].name }

// String returns the explanation, in English, for display to a player.
func (r Reason) String() string { return reasonDescriptions[r].text }
