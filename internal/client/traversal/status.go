package traversal

import (
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Status is the Kind of the selected path and the Reason for it.
type Status struct {
	Kind   Kind
	Reason Reason
}

// Status returns the status as of the last Advance.
func (p *Agent) Status() Status { return p.status }

func (p *Agent) computeStatus() Status {
	selected := p.selector.selected
	switch remote := selected.Remote.Addr(); {
	case !selected.isValid:
		return Status{None, Interrupted}
	case selected.Kind != Direct:
		return Status{selected.Kind, p.explainIndirectPath()}
	case !socket.IsPublic(remote):
		return Status{Direct, SameNetwork}
	case remote.Is6():
		return Status{Direct, OverIPv6}
	default:
		return Status{Direct, Punched}
	}
}

// explainIndirectPath returns the most likely reason why no direct path is selected.
func (p *Agent) explainIndirectPath() Reason {
	local, remote := p.addresses.local.ServerReflexive, p.addresses.remoteReflexive
	// failureReason applies once its round has failed, and stays in effect during later rounds.
	failureReason := p.predictor.failureReason
	predictionFailed := failureReason != 0 && p.predictor.failureCount > 0
	wasDirect := !p.selector.directSince.IsZero()
	impairment := p.selector.pin.Impairment
	involvesBrowser := p.channel.involvesBrowser()
	switch {
	case !p.addresses.allowsDirect():
		return RelayOnly
	case p.addresses.isRemoteMasqueraded():
		return Masqueraded
	case p.addresses.hasLostUDP():
		return UDPLost
	case !involvesBrowser && local.IsValid() && local.Port() == 0:
		return NoUDP
	case !involvesBrowser && remote.Port() == 0 && p.offers.remote.Revision == 0:
		return StillPunching // the first offer tells whether the peer is a browser
	case !involvesBrowser && remote.Port() == 0:
		return PeerNoUDP
	case p.selector.selected.IsStream:
		return UDPDegraded
	case impairment == wire.ImpairmentLoss && p.checks.hasValidDirectPair():
		return DirectLossy
	case impairment == wire.ImpairmentDelay && p.checks.hasValidDirectPair():
		return DirectSlow
	case involvesBrowser:
		return p.channel.explainNoChannel()
	case wasDirect && (!predictionFailed || failureReason == Firewalled):
		return DirectLost
	case local.IsValid() && local.Addr().Is4() != remote.Addr().Is4() && p.offers.local.NeedsRelay:
		return DifferentIPVersions
	case predictionFailed && local.Addr() == remote.Addr():
		return Isolated
	case predictionFailed:
		return failureReason
	default:
		return StillPunching
	}
}

// likelyFailureReason returns the likely cause if a round of port prediction between the NATs a and b fails.
func likelyFailureReason(a, b wire.NAT) Reason {
	switch {
	case a.Mapping == wire.MappingEndpointIndependent && b.Mapping == wire.MappingEndpointIndependent:
		return Firewalled
	case a.Mapping == wire.MappingEndpointIndependent || b.Mapping == wire.MappingEndpointIndependent:
		return OneSymmetric
	default:
		return BothSymmetric
	}
}
