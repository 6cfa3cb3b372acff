package traversal

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// An addressSet holds both sides' addresses. It decides which local ones are
// offered and which remote ones may be checked.
type addressSet struct {
	local *Local
	// remoteObserved is the peer's address as the server reports it.
	remoteObserved netip.AddrPort
	// remoteReflexive is the peer's server-reflexive address, as it is reached from here. It is zero if
	// either side is relay-only, and its port is 0 if the peer has no UDP or isRemoteMasqueraded is true.
	remoteReflexive netip.AddrPort
	// remoteCandidates are the candidates of the peer's latest accepted offer.
	remoteCandidates []wire.Addr
	// hasHadUDP is true once hasUDP has been.
	hasHadUDP bool
}

// setRemoteReflexive stores addr, or zero on a relay-only endpoint, and reports whether remoteReflexive changed.
func (a *addressSet) setRemoteReflexive(addr netip.AddrPort) (changed bool) {
	if a.local.RelayOnly {
		addr = netip.AddrPort{}
	}
	a.remoteObserved = addr
	return a.resolveRemote()
}

// resolveRemote derives remoteReflexive from remoteObserved and the local addresses, and reports whether
// it changed. A private address that the server observes is valid only in the server's own network.
func (a *addressSet) resolveRemote() (changed bool) {
	resolved, own, server := a.remoteObserved, a.local.ServerReflexive.Addr(), a.local.Server.Addr()
	switch observed := a.remoteObserved.Addr(); {
	case !observed.IsValid() || socket.IsPublic(observed):
	case socket.IsPublic(server) && (socket.IsPublic(own) || !own.IsValid()):
		// The peer is behind the server's NAT, which probably preserves its port.
		resolved = netip.AddrPortFrom(server, resolved.Port())
	case socket.IsPublic(own), observed == own && !a.isLocalAddress(own):
		// The address is unreachable from here, or is a gateway that masquerades both sides.
		resolved = netip.AddrPortFrom(observed, 0)
	}
	changed = resolved != a.remoteReflexive
	a.remoteReflexive = resolved
	a.hasHadUDP = a.hasHadUDP || a.hasUDP()
	return changed
}

// hasUDP reports whether both sides reach the server over UDP.
func (a *addressSet) hasUDP() bool {
	return a.remoteObserved.Port() != 0 && a.local.ServerReflexive.Port() != 0
}

// hasLostUDP reports whether both sides have reached the server over UDP, and one no longer does.
func (a *addressSet) hasLostUDP() bool { return a.hasHadUDP && !a.hasUDP() }

// isLocalAddress reports whether addr, at which the server observes this endpoint, belongs to this machine.
func (a *addressSet) isLocalAddress(addr netip.Addr) bool {
	if addr.IsLoopback() {
		return !socket.IsPublic(a.local.Server.Addr())
	}
	return slices.ContainsFunc(a.local.Subnets, func(subnet netip.Prefix) bool { return subnet.Addr() == addr })
}

// isRemoteMasqueraded reports whether both sides have UDP, but the peer's public address is unknown.
func (a *addressSet) isRemoteMasqueraded() bool {
	return a.remoteReflexive.Port() == 0 && a.hasUDP()
}

// IsBehindServerNAT reports whether the endpoint reaches the server at a public address and is observed at
// a private one. The server's public address is then probably the endpoint's too.
func (l *Local) IsBehindServerNAT() bool {
	return socket.IsPublic(l.Server.Addr()) && l.ServerReflexive.IsValid() && !socket.IsPublic(l.ServerReflexive.Addr())
}

// allowsDirect reports whether both sides permit direct paths.
func (a *addressSet) allowsDirect() bool { return a.remoteReflexive.IsValid() }

// gatherCandidates returns the local addresses that the server does not
// observe: the port on the router's public address first, then the interface addresses.
func (a *addressSet) gatherCandidates() []wire.Addr {
	if !a.allowsDirect() {
		return nil
	}
	var candidates []wire.Addr
	addCandidate := func(addr netip.AddrPort) {
		if addr.IsValid() && addr != a.local.ServerReflexive && len(candidates) < wire.MaxCandidates {
			candidates = append(candidates, wire.Addr{AddrPort: addr})
		}
	}
	mapped := a.local.Mapped
	if a.local.IsBehindServerNAT() && !socket.IsPublic(mapped.Addr()) {
		mapped = netip.AddrPortFrom(a.local.Server.Addr(), cmp.Or(mapped.Port(), a.local.Port))
	}
	addCandidate(mapped)
	for _, subnet := range a.local.Subnets {
		addCandidate(netip.AddrPortFrom(subnet.Addr(), a.local.Port))
	}
	return candidates
}

// isRoutable reports whether the remote candidate could reach the peer from the
// local network. Checks to any other address would look like a port scan.
func (a *addressSet) isRoutable(candidate netip.AddrPort) bool {
	addr := candidate.Addr()
	if !a.allowsDirect() || !addr.IsGlobalUnicast() || candidate.Port() == 0 {
		return false
	}
	if addr == a.remoteObserved.Addr() && a.remoteObserved != a.remoteReflexive {
		return false // resolveRemote has rejected this address
	}
	sameNAT := a.remoteReflexive.Addr() == a.local.ServerReflexive.Addr()
	routable := false
	for _, subnet := range a.local.Subnets {
		switch localAddr := subnet.Addr(); {
		case localAddr.Is4() != addr.Is4():
		case localAddr == addr && candidate.Port() == a.local.Port:
			return false
		case socket.IsPublic(addr):
			routable = routable || localAddr.Is4() || socket.IsPublic(localAddr)
		default:
			routable = routable || subnet.Contains(addr) || sameNAT
		}
	}
	return routable
}
