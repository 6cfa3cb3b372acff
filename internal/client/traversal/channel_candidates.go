package traversal

import (
	"net/netip"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func encodeParameters(p datachannel.Parameters) *wire.ChannelParameters {
	encoded := &wire.ChannelParameters{Ufrag: p.Ufrag, Password: p.Password, Fingerprint: p.Fingerprint}
	for _, candidate := range p.Candidates {
		encoded.Candidates = append(encoded.Candidates, wire.Addr{AddrPort: candidate})
	}
	return encoded
}

// decodeParameters returns an error if the peer's parameters are not valid.
func decodeParameters(encoded *wire.ChannelParameters) (datachannel.Parameters, error) {
	p := datachannel.Parameters{Ufrag: encoded.Ufrag, Password: encoded.Password, Fingerprint: encoded.Fingerprint}
	for _, candidate := range encoded.Candidates {
		p.Candidates = append(p.Candidates, candidate.AddrPort)
	}
	return p, p.Validate()
}

// gatherChannelCandidates returns the addresses of the main socket for a browser to check.
// The server-reflexive address is the last, so that a path on the LAN is preferred.
func (a *addressSet) gatherChannelCandidates() []netip.AddrPort {
	var candidates []netip.AddrPort
	for _, candidate := range a.gatherCandidates() {
		candidates = append(candidates, candidate.AddrPort)
	}
	candidates = append(candidates[:min(len(candidates), datachannel.MaxCandidates-1)], a.local.ServerReflexive)
	return slices.DeleteFunc(candidates, func(candidate netip.AddrPort) bool { return !datachannel.IsUsableCandidate(candidate) })
}

// filterChannelCandidates returns those of the peer's candidates that could reach it from here. A browser
// does not know its subnets, so it checks a private address only if both sides are behind one NAT.
func (a *addressSet) filterChannelCandidates(candidates []netip.AddrPort) (routable []netip.AddrPort) {
	isSameNAT := a.remoteReflexive.Addr() == a.local.ServerReflexive.Addr()
	for _, candidate := range candidates {
		addr := candidate.Addr()
		isObserved := addr == a.remoteObserved.Addr()
		if isObserved && socket.IsPublic(a.remoteReflexive.Addr()) {
			addr = a.remoteReflexive.Addr() // it differs if the peer is behind the server's NAT
		}
		isNearby := isObserved && !socket.IsPublic(a.local.ServerReflexive.Addr()) || isSameNAT && !addr.IsLoopback()
		if socket.IsPublic(addr) || isNearby {
			routable = append(routable, netip.AddrPortFrom(addr, candidate.Port()))
		}
	}
	return routable
}
