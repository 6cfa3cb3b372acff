package endpoint

import (
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// LocalAddresses tracks an endpoint's own addresses: those of the machine's
// interfaces, the server-reflexive address and the router's port mapping.
type LocalAddresses struct {
	endpoint *Endpoint
	// local is shared by the traversal of every peer, which must be woken when it changes.
	local       traversal.Local
	portMapping netip.AddrPort

	isWatching, isMappingPort bool
}

// PortMapping returns the external address that the router forwards to the main socket, or the zero value.
func (a *LocalAddresses) PortMapping() netip.AddrPort { return a.portMapping }

// Watch starts to follow the machine's addresses, unless it has or the main socket is bound to loopback.
func (a *LocalAddresses) Watch() {
	e := a.endpoint
	if a.isWatching || e.sockets.bindAddr.IsLoopback() {
		return
	}
	a.isWatching = true
	e.Go(func() {
		a.readSubnets()
		e.config.Network.Watch(e.ctx, a.readSubnets)
	})
}

// readSubnets lists the machine's addresses. It takes the lock itself.
func (a *LocalAddresses) readSubnets() {
	e := a.endpoint
	subnets, err := e.config.Network.Addrs()
	if err != nil {
		e.config.Log.Warn("cannot list this machine's addresses, so LAN and IPv6 paths are off", "error", err)
	}
	e.Do(func(now time.Time) { a.setSubnets(now, subnets) })
}

func (a *LocalAddresses) setSubnets(now time.Time, subnets []netip.Prefix) {
	e := a.endpoint
	if slices.Equal(subnets, a.local.Subnets) {
		return
	}
	if a.local.ServerReflexive.IsValid() { // only a rendezvous server sets it
		e.config.Log.Info("the network has changed")
		e.rendezvous.signaling.RetryNow(now)
	}
	if a.local.Subnets != nil {
		for _, c := range e.conns.byID {
			c.transport.OnNetworkChange(now)
		}
	}
	a.local.Subnets = subnets
	if e.HasServer() {
		e.rendezvous.wakePeers(now)
	}
}

// updateFromServer copies what client and the router report, and returns whether anything changed.
func (a *LocalAddresses) updateFromServer(client *signaling.Client) bool {
	config, local := &a.endpoint.config, &a.local
	via, _ := client.ActivePath()
	observed, mapped := client.ReflexiveAddr(), a.portMapping
	if !mapped.IsValid() && config.Port != 0 {
		mapped = netip.AddrPortFrom(observed.Addr(), config.Port) // the player may have forwarded it manually
	}
	if via == local.Server && observed == local.ServerReflexive && mapped == local.Mapped {
		return false
	}
	local.Server, local.SecondPort, local.ServerReflexive, local.Mapped = via, client.SecondPort(), observed, mapped
	config.Log.Debug("own addresses", "observed", observed, "mapped", mapped)
	// A mapping is useful only once the server has shown that it is across the Internet.
	if !config.NoPortMapping && (socket.IsPublic(observed.Addr()) || local.IsBehindServerNAT()) {
		a.StartPortMapping()
	}
	return true
}

// classifyReachability estimates how easily peers can open a direct path to the endpoint.
func (a *LocalAddresses) classifyReachability() wire.Reachability {
	local := &a.local
	observed := local.ServerReflexive.Addr()
	isObserved := func(subnet netip.Prefix) bool { return subnet.Addr() == observed }
	switch {
	case local.RelayOnly || local.ServerReflexive.Port() == 0:
		return wire.ReachabilityHard
	case local.Mapped.Addr() == observed || observed.IsLoopback() || slices.ContainsFunc(local.Subnets, isObserved):
		return wire.ReachabilityOpen
	case local.ServerReflexive.Port() == local.Port:
		return wire.ReachabilityCone
	default:
		return wire.ReachabilityHard
	}
}
