package traversal

import (
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Kind is the type of a path. A higher value is preferred.
type Kind uint8

// The path types, from least to most preferred.
const (
	// None means that no path works.
	None Kind = iota
	// Rendezvous is a path through the rendezvous server, which forwards at a low rate.
	Rendezvous
	// Relay is a path through a TURN server.
	Relay
	// Direct is a path between the two players' machines, with no server on it.
	Direct
)

// String returns "none", "rendezvous", "relay" or "direct".
func (k Kind) String() string { return [...]string{"none", "rendezvous", "relay", "direct"}[k] }

// A Path identifies one route to the peer.
type Path struct {
	Kind Kind
	// Socket is the local socket of a Direct path.
	Socket Socket
	// Remote is the peer's address for Direct, and its relayed address for Relay.
	Remote netip.AddrPort
	// Relay identifies the TURN server of a Relay path.
	Relay wire.RelayID
	// IsStream is true for a Relay path whose allocations use TCP or TLS although UDP works.
	IsStream bool
}

func (p Path) relayRoute() wire.RelayRoute {
	return wire.RelayRoute{Relay: p.Relay, IsStream: p.IsStream}
}

// preference ranks paths of equal quality: by Kind, and then UDP above a stream.
func (p Path) preference() int {
	if p.IsStream {
		return 2*int(p.Kind) - 1
	}
	return 2 * int(p.Kind)
}
