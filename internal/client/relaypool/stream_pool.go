package relaypool

import (
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A StreamEnv is what a [StreamPool] needs from its endpoint.
type StreamEnv interface {
	// NewStreamTransport returns a transport to the relay of grant, which reports to
	// allocation. It returns nil if grant.Address is malformed.
	NewStreamTransport(grant wire.RelayGrant, allocation *StreamAllocation) Transport
	// ReceiveRelayed handles a peer's packet. An error says why it was dropped.
	ReceiveRelayed(now time.Time, path traversal.Path, packet []byte) error
	// OnStreamRelaysChange is called when the relayed addresses have changed.
	OnStreamRelaysChange(now time.Time, relays []traversal.LocalRelay)
}

// A StreamPool holds allocations over TCP or TLS, for connections whose UDP works but loses packets.
// They are separate from those of the [Pool], so the endpoint's other connections stay on UDP.
type StreamPool struct {
	env         StreamEnv
	grants      []wire.RelayGrant
	allocations []*StreamAllocation
	published   []traversal.LocalRelay
}

// NewStreamPool returns an empty pool.
func NewStreamPool(env StreamEnv) *StreamPool { return &StreamPool{env: env} }

// SetGrants replaces the relays on which the pool may allocate with the first wire.MaxRelays of grants.
func (p *StreamPool) SetGrants(grants []wire.RelayGrant) {
	p.grants = grants[:min(len(grants), wire.MaxRelays)]
	for _, grant := range p.grants {
		if allocation := p.findAllocation(grant.ID()); allocation != nil {
			allocation.setCredentials(grant)
		}
	}
}

func (p *StreamPool) findAllocation(id wire.RelayID) *StreamAllocation {
	for _, allocation := range p.allocations {
		if allocation.id == id {
			return allocation
		}
	}
	return nil
}

// addAllocation adds an allocation on relay id. It returns nil if the server has not offered that relay.
func (p *StreamPool) addAllocation(id wire.RelayID) *StreamAllocation {
	index := slices.IndexFunc(p.grants, func(grant wire.RelayGrant) bool { return grant.ID() == id })
	if index < 0 {
		return nil
	}
	allocation := &StreamAllocation{env: p.env, id: id}
	allocation.setCredentials(p.grants[index])
	allocation.transport = p.env.NewStreamTransport(p.grants[index], allocation)
	if allocation.transport == nil {
		return nil
	}
	p.allocations = append(p.allocations, allocation)
	return allocation
}

// Claim replaces one connection's claim, *current, with need. The zero need releases it.
func (p *StreamPool) Claim(current *traversal.RelayNeed, need traversal.RelayNeed) {
	if *current == need {
		return
	}
	allocation := p.findAllocation(need.Relay)
	if allocation == nil {
		allocation = p.addAllocation(need.Relay)
	}
	if allocation == nil {
		need = traversal.RelayNeed{}
	} else {
		allocation.countUser(need.Peer, 1)
	}
	if previous := p.findAllocation(current.Relay); previous != nil {
		previous.countUser(current.Peer, -1)
	}
	*current = need
}

// Advance creates, refreshes and releases allocations, and returns when to call it next.
func (p *StreamPool) Advance(now time.Time) (deadline time.Time) {
	var buffer [wire.MaxExtraRelays]traversal.LocalRelay
	relays := buffer[:0]
	for _, allocation := range p.allocations {
		deadline = timer.Earliest(deadline, allocation.advanceAllocation(now))
		if allocation.turn != nil {
			relays = append(relays, traversal.LocalRelay{ID: allocation.id, Relayed: allocation.turn.RelayedAddress()})
		}
	}
	p.allocations = slices.DeleteFunc(p.allocations, func(allocation *StreamAllocation) bool { return !allocation.hasUsers() })
	if !slices.Equal(relays, p.published) {
		p.published = append([]traversal.LocalRelay(nil), relays...)
		p.env.OnStreamRelaysChange(now, p.published)
	}
	return deadline
}

// Send sends packet as ChannelData on path. It drops the packet if no channel is bound to path.Remote.
func (p *StreamPool) Send(path traversal.Path, packet []byte) {
	allocation := p.findAllocation(path.Relay)
	if allocation == nil || allocation.turn == nil {
		return
	}
	if channel, ok := allocation.turn.Channel(path.Remote); ok {
		allocation.transport.SendWithPrefix(signaling.Stream, wire.AppendChannelHeader(allocation.buffer[:0], channel, len(packet)), packet)
	}
}

// A StreamAllocation is the allocation on one relay over a stream of its own. It ends with that stream.
type StreamAllocation struct {
	env       StreamEnv
	id        wire.RelayID
	transport Transport
	allocationState
	// buffer is a field because a slice passed to a Transport escapes to the heap.
	buffer [wire.MaxPacket]byte
}

// advanceAllocation keeps the stream while the allocation has users, sends the due requests, and returns when to call it next.
func (a *StreamAllocation) advanceAllocation(now time.Time) time.Time {
	isUsed := a.hasUsers()
	if a.turn != nil {
		if !isUsed {
			a.turn.Release()
		}
		for request := a.turn.Pack(now, a.buffer[:0]); request != nil; request = a.turn.Pack(now, a.buffer[:0]) {
			a.transport.SendWithPrefix(signaling.Stream, nil, request)
		}
	}
	a.transport.Keep(now, isUsed, 0)
	if a.turn == nil {
		return time.Time{}
	}
	return a.turn.Deadline()
}

// SetAddrs does nothing, because the allocation does not use UDP.
func (*StreamAllocation) SetAddrs(time.Time, []netip.AddrPort) {}

// SetStream starts a new allocation if isOpen, and otherwise discards the current one.
func (a *StreamAllocation) SetStream(_ time.Time, isOpen bool) {
	a.turn = nil
	if isOpen {
		a.startClient()
	}
}

// Receive handles STUN or ChannelData from the stream. An error says why the packet was dropped.
func (a *StreamAllocation) Receive(now time.Time, packet []byte) error {
	if a.turn == nil {
		return ErrStray
	}
	peer, payload, err := receiveTURN(now, a.turn, packet)
	if err != nil || !peer.IsValid() {
		return err
	}
	return a.env.ReceiveRelayed(now, traversal.Path{Kind: traversal.Relay, Relay: a.id, Remote: peer, IsStream: true}, payload)
}

// receiveTURN passes a STUN packet to client, or returns the peer and the payload of ChannelData.
func receiveTURN(now time.Time, client *turn.Client, packet []byte) (peer netip.AddrPort, payload []byte, err error) {
	if wire.ProtocolOf(packet) == wire.STUN {
		if !client.Receive(now, packet) {
			return peer, nil, ErrStray
		}
		return peer, nil, nil
	}
	channel, payload, err := wire.ParseChannelData(packet)
	if err != nil {
		return peer, nil, err
	}
	peer, ok := client.Peer(channel)
	if !ok {
		return peer, nil, ErrStray
	}
	return peer, payload, nil
}
