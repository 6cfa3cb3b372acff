// Package relaypool keeps an endpoint's TURN allocations. It requests relay
// grants from the rendezvous server, measures the RTT to each relay, and holds an
// allocation on a relay for as long as a connection needs one.
//
// It does no I/O and is not safe for concurrent use. Its owner passes in packets
// and the time, and calls [Pool.Advance] after any other call and at the deadline
// that Advance returns.
package relaypool

import (
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// grantTTL is how long a list of grants is used while its relays work.
	grantTTL = time.Minute
	// grantRetryDelay is how long a list that has not led to a working relay is used before it is requested again.
	grantRetryDelay         = time.Second
	maxGrantRequestInterval = 30 * time.Second
)

// ErrStray is returned for a packet that belongs to no allocation, channel or RTT probe.
var ErrStray = errors.New("the packet matches no relay allocation")

// A Transport reaches one relay by UDP or by a stream.
type Transport interface {
	// Host returns the relay's name, for logs.
	Host() string
	// Addrs returns the UDP addresses from the last successful lookup.
	Addrs() []netip.AddrPort
	// IsResolving reports whether a lookup is in progress.
	IsResolving() bool
	// Keep opens or closes the stream. A new generation resolves and dials again.
	Keep(now time.Time, useStream bool, generation int)
	// SendWithPrefix sends a copy of prefix and payload as one packet to via, which may be signaling.Stream.
	SendWithPrefix(via netip.AddrPort, prefix, payload []byte)
}

// An Env is what a Pool needs from its endpoint.
type Env interface {
	// ServerVia returns the address by which the rendezvous server is reached, and whether there is a link to it.
	ServerVia() (netip.AddrPort, bool)
	// ServerTransport returns the rendezvous server's transport, which its built-in relay shares.
	ServerTransport() Transport
	// NewTransport returns a transport to a separate relay.
	NewTransport(host string, port, tlsPort uint16) Transport
	// RequestGrants asks the server for a list to pass to [Pool.SetGrants].
	RequestGrants(now time.Time)
	// ReceiveRelayed handles a peer's packet. An error says why it was dropped.
	ReceiveRelayed(now time.Time, path traversal.Path, packet []byte) error
	// OnRelaysChange is called when relays, or the result of [Pool.Failure], has changed.
	OnRelaysChange(now time.Time, relays []traversal.LocalRelay)
}

// A Pool holds the relays that the server has offered, and those still in use.
type Pool struct {
	// IsStreamFirst is true if UDP reaches a relay only after a stream has. An allocation then starts on a
	// stream, and no RTT is measured.
	IsStreamFirst bool

	env    Env
	log    *slog.Logger
	relays []*relay
	// claimCount counts the connections that need a relay, and unboundCount those
	// of them that have no peer address to bind yet.
	claimCount, unboundCount int
	// grantedAt is when the last list arrived, and suspectSince since when it has been stale or unusable.
	grantedAt, suspectSince, nextRequest time.Time
	probe                                rttProbe
	// published is the list last passed to OnRelaysChange.
	published, scratch []traversal.LocalRelay

	// These buffers are fields because a slice passed to a Transport escapes to the heap.
	channelHeader [wire.ChannelHeaderSize]byte
	requestBuffer [wire.MaxPacket]byte
}

// New returns an empty pool.
func New(env Env, log *slog.Logger) *Pool { return &Pool{env: env, log: log} }

func (p *Pool) findRelay(id wire.RelayID) *relay {
	for _, r := range p.relays {
		if r.id == id {
			return r
		}
	}
	return nil
}

// Claim replaces one connection's claim, *current, with need. The zero need releases it.
func (p *Pool) Claim(current *traversal.RelayNeed, need traversal.RelayNeed) {
	if p.findRelay(need.Relay) == nil {
		need.Relay, need.Peer = 0, netip.AddrPort{}
	}
	if *current != need {
		p.countClaim(need, 1)
		p.countClaim(*current, -1)
		*current = need
	}
}

func (p *Pool) countClaim(need traversal.RelayNeed, delta int) {
	if !need.Requested {
		return
	}
	p.claimCount += delta
	if !need.Peer.IsValid() {
		p.unboundCount += delta
	}
	if r := p.findRelay(need.Relay); r != nil {
		r.countUser(need.Peer, delta)
	}
}

// Check verifies the allocation on relay id and measures the alternatives, for a connection that has become unresponsive.
func (p *Pool) Check(now time.Time, id wire.RelayID) {
	if r := p.findRelay(id); r != nil && r.turn != nil {
		r.turn.CheckAllocation(now)
		p.probe.isRequested = p.probe.isRequested || now.Sub(p.probe.startedAt) > minProbeInterval
	}
}

// Failure returns why the last allocation on relay id failed, or "" if it did not.
func (p *Pool) Failure(id wire.RelayID) string {
	if r := p.findRelay(id); r != nil {
		return r.failure
	}
	return ""
}

// SetGrants replaces the offered relays with the first wire.MaxRelays of grants.
func (p *Pool) SetGrants(now time.Time, grants []wire.RelayGrant) {
	p.grantedAt = now
	for _, r := range p.relays {
		r.isOffered = false
	}
	for _, grant := range grants[:min(len(grants), wire.MaxRelays)] {
		r := p.findRelay(grant.ID())
		if r == nil {
			r = p.addRelay(grant)
		}
		if r == nil {
			continue
		}
		r.isOffered = true
		r.setCredentials(grant)
		p.probe.isRequested = p.probe.isRequested || !r.rtt.isProbed || p.unboundCount > 0
	}
}

// addRelay adds the relay that grant names. It returns nil if grant.Address is malformed.
func (p *Pool) addRelay(grant wire.RelayGrant) *relay {
	transport := p.env.ServerTransport()
	if grant.Address != "" {
		host, portText, _ := net.SplitHostPort(grant.Address)
		port, err := wire.ParsePort(portText)
		if err != nil {
			return nil
		}
		transport = p.env.NewTransport(host, port, grant.TLSPort)
	}
	r := &relay{pool: p, id: grant.ID(), transport: transport}
	p.relays = append(p.relays, r)
	return r
}

// Advance creates, refreshes and releases allocations, and returns when to call it next.
func (p *Pool) Advance(now time.Time) (deadline time.Time) {
	isFailing := false
	for _, r := range p.relays {
		deadline = timer.Earliest(deadline, r.advanceAllocation(now))
		isFailing = isFailing || r.hasUsers() && now.Before(r.backOffUntil)
	}
	p.relays = slices.DeleteFunc(p.relays, func(r *relay) bool { return !r.isOffered && !r.hasUsers() && r.turn == nil })
	if p.claimCount > 0 {
		grantDeadline := p.renewGrants(now, isFailing)
		deadline = timer.Earliest(deadline, grantDeadline, p.probe.advanceProbe(now, p.relays, p.env, p.IsStreamFirst))
	} else {
		p.suspectSince, p.nextRequest = time.Time{}, time.Time{}
	}
	p.publishRelays(now)
	return deadline
}

// publishRelays tells the environment of any change to the relays that traversal may choose from.
func (p *Pool) publishRelays(now time.Time) {
	p.scratch = p.scratch[:0]
	for _, r := range p.relays {
		if r.rtt.isProbed || len(p.relays) == 1 {
			p.scratch = append(p.scratch, r.describeCandidate(now))
		}
	}
	if !slices.Equal(p.scratch, p.published) {
		p.published = slices.Clone(p.scratch)
		p.log.Debug("relays", "relays", p.published)
		p.env.OnRelaysChange(now, p.published)
	}
}

// renewGrants requests the list when it is stale or has not led to a working relay, and returns when to check again.
func (p *Pool) renewGrants(now time.Time, isFailing bool) time.Time {
	staleAt := p.grantedAt.Add(grantTTL)
	switch {
	case now.Before(staleAt) && !isFailing && p.unboundCount == 0:
		p.suspectSince, p.nextRequest = time.Time{}, time.Time{}
		return staleAt
	case p.suspectSince.IsZero() && now.Before(staleAt):
		p.suspectSince, p.nextRequest = now, now.Add(grantRetryDelay)
	case p.suspectSince.IsZero():
		p.suspectSince = now
	}
	if !now.Before(p.nextRequest) {
		p.env.RequestGrants(now)
		p.nextRequest = timer.NextRetryTime(now, p.suspectSince.Add(-grantRetryDelay/2), 1, maxGrantRequestInterval)
	}
	return p.nextRequest
}

// Send sends packet as ChannelData on path. It drops the packet if no channel is bound to path.Remote.
func (p *Pool) Send(path traversal.Path, packet []byte) {
	r := p.findRelay(path.Relay)
	if r == nil || r.turn == nil {
		return
	}
	if channel, ok := r.turn.Channel(path.Remote); ok {
		r.transport.SendWithPrefix(r.via, wire.AppendChannelHeader(p.channelHeader[:0], channel, len(packet)), packet)
	}
}

// Receive handles STUN or ChannelData from a UDP address, or from the stream of a
// transport if stream is not nil. An error says why the packet was dropped.
func (p *Pool) Receive(now time.Time, from netip.AddrPort, stream Transport, packet []byte) error {
	for _, r := range p.relays {
		if stream == nil && (r.rtt.handleResponse(now, from, packet) || r.udpCheck.handleResponse(from, packet)) {
			return nil
		}
		if r.turn != nil && from == r.via && (stream == nil || stream == r.transport) {
			return r.receivePacket(now, packet)
		}
	}
	return ErrStray
}
