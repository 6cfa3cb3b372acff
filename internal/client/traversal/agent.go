// Package traversal finds the paths to a peer, checks their connectivity and
// selects one, much as an ICE agent does (RFC 8445). docs/nat-traversal.md
// explains the techniques.
//
// The package does no I/O and is not safe for concurrent use. One owner passes
// packets and the time to an [Agent], implements [Env] for its output, and calls
// [Agent.Advance] after every other call and at [Agent.Deadline].
package traversal

import (
	crand "crypto/rand"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Env gives an [Agent] access to its link and to the endpoint's sockets.
type Env interface {
	// SendControlMessage encrypts message as a control datagram and sends it on path.
	SendControlMessage(path Path, message wire.PeerControlDatagram)
	// SendRaw sends packet unencrypted from socket to remote. A ttl of 0 selects the system default.
	SendRaw(socket Socket, remote netip.AddrPort, packet []byte, ttl uint8)
	// OpenSocket opens an auxiliary UDP socket and returns it with its local port.
	OpenSocket() (Socket, uint16, error)
	// CloseSocket closes a socket that OpenSocket returned.
	CloseSocket(Socket)
	// AckState returns the time since which the link has been waiting for an
	// acknowledgement (zero if it is not waiting) and the link's RTT.
	AckState() (unackedSince time.Time, rtt time.Duration)
	// Jitter returns the mean deviation of the link's RTT.
	Jitter() time.Duration
	// ServerRTT returns the RTT to the rendezvous server, or 0 if it is unknown.
	ServerRTT() time.Duration
	// OnPathSelected is called when a path with the given rtt is selected, and when the selected path recovers.
	OnPathSelected(now time.Time, rtt time.Duration)
	// ScheduleAdvance requests a call to Advance at now. It is called while another
	// Peer of the same endpoint is running.
	ScheduleAdvance(now time.Time)
}

// Local holds an endpoint's own addresses and relays. All Peers of the endpoint
// share one Local; after changing it, the owner calls [Agent.Wake] on each.
type Local struct {
	// RelayOnly disables direct paths, so that peers never learn the endpoint's addresses.
	RelayOnly bool
	// IsBrowser is true if the endpoint has no UDP socket, so that its only direct path is a data channel.
	IsBrowser bool
	// NoQualityRelaying forbids leaving a working direct path for a relay.
	NoQualityRelaying bool
	// Server is the server's UDP address, or zero while it is unreachable over UDP.
	Server netip.AddrPort
	// SecondPort is the server's alternate STUN port, or 0 if it has none.
	SecondPort uint16
	// ServerReflexive is the server-reflexive address of the main socket.
	ServerReflexive netip.AddrPort
	// Subnets are the interface addresses, with their prefix lengths.
	Subnets []netip.Prefix
	// Port is the local port of the main socket.
	Port uint16
	// Mapped is an external address that the router forwards to the main socket.
	Mapped netip.AddrPort
	// Relays are the relays that the endpoint may use.
	Relays []LocalRelay
	// StreamRelays are the endpoint's separate allocations over TCP or TLS. They have no RTT.
	StreamRelays []LocalRelay

	predictionQueue *predictionQueue
}

// An Agent is the traversal agent of one connection. It dispatches input to its
// components and runs them in a fixed order. Each component owns its state and
// refers only to components that are listed before it.
type Agent struct {
	env       Env
	timer     wakeTimer
	addresses addressSet
	sockets   socketSet
	checks    checklist
	selector  pathSelector
	sender    sendPolicy
	offers    offerExchange
	relays    relayNegotiator
	predictor portPredictor
	channel   channelNegotiator
	quality   qualityAgent

	// holePunchAt is when to send the hole-punch packet that precedes Start; zero if none is pending.
	holePunchAt time.Time
	isStarted   bool
	// firstPunchTimeout is how long the first hole punch may take before a relay is requested.
	firstPunchTimeout time.Duration
	// previousLocal is the Local as of the last Advance, for detecting address changes.
	previousLocal Local
	status        Status
}

// NewAgent returns the agent for the link id, whose handshake is still in progress.
// isHost must be true on exactly one side: that side chooses the relay and
// starts each round of port prediction.
func NewAgent(env Env, local *Local, id wire.LinkID, isHost bool) *Agent {
	var seed [32]byte
	crand.Read(seed[:])
	random := rand.New(rand.NewChaCha8(seed))
	if local.predictionQueue == nil {
		local.predictionQueue = new(predictionQueue)
	}
	p := &Agent{env: env}
	p.addresses = addressSet{local: local}
	p.sockets = socketSet{env: env, linkID: id}
	p.checks = checklist{env: env, timer: &p.timer, addresses: &p.addresses, sockets: &p.sockets, random: random}
	p.selector = pathSelector{env: env, timer: &p.timer, checks: &p.checks, onDirectPathFailure: p.predictor.postponeUntil}
	p.sender = sendPolicy{checks: &p.checks, selector: &p.selector}
	p.offers = offerExchange{env: env, timer: &p.timer, addresses: &p.addresses, checks: &p.checks, selector: &p.selector}
	p.relays = relayNegotiator{
		isHost: isHost, timer: &p.timer, addresses: &p.addresses, checks: &p.checks, selector: &p.selector, offers: &p.offers,
	}
	p.predictor = portPredictor{
		env: env, isHost: isHost, random: random, queue: local.predictionQueue,
		timer: &p.timer, addresses: &p.addresses, sockets: &p.sockets, checks: &p.checks, selector: &p.selector,
	}
	p.channel = channelNegotiator{
		env: env, isHost: isHost,
		timer: &p.timer, addresses: &p.addresses, sockets: &p.sockets, checks: &p.checks, selector: &p.selector, offers: &p.offers,
	}
	p.quality = newQualityAgent(p, isHost)
	return p
}

// SetPeerAddress sets the peer's server-reflexive address to observed. The server
// reports it initially and after each address change. Before Start, a hole-punch
// packet is sent after delay, which the server chooses so that both sides send together.
func (p *Agent) SetPeerAddress(now time.Time, observed netip.AddrPort, delay time.Duration) {
	changed := p.addresses.setRemoteReflexive(observed)
	p.Wake(now)
	if !p.isStarted {
		p.holePunchAt = now.Add(delay)
		return
	}
	if changed {
		p.restartDirectChecks(now)
	}
	if pair := p.checks.rendezvousPair(); pair.isChecking() {
		pair.startCheck(now) // the server has only now resumed forwarding between the two sides
	}
}

// Start begins connectivity checks, once the link has keys. rtt is the duration
// of the handshake, which validated the path through the server.
func (p *Agent) Start(now time.Time, rtt time.Duration) {
	p.isStarted = true
	p.previousLocal = *p.addresses.local
	p.addresses.resolveRemote()
	p.firstPunchTimeout = min(rtt*3/2+100*time.Millisecond, time.Second)
	firstPunchDeadline := now.Add(p.firstPunchTimeout)

	p.checks.startAt(now, rtt)
	p.selector.setSelected(p.checks.rendezvousPair())
	p.sender.startWithDeadline(firstPunchDeadline)
	p.offers.initLimiter()
	p.relays.firstPunchDeadline = firstPunchDeadline
	p.checks.checkAllCandidates(now)
	p.predictor.resetBackoff(firstPunchDeadline.Add(firstRoundDelay))
	p.Wake(now)
}

// Wake makes Advance due at now, so that it re-evaluates all state.
func (p *Agent) Wake(now time.Time) { p.timer.wakeNow(now) }

// Deadline returns when Advance is next due, or the zero time if nothing is scheduled.
func (p *Agent) Deadline() time.Time {
	if !p.isStarted {
		return p.holePunchAt
	}
	return timer.Earliest(p.timer.deadline, p.selector.ackDeadline(), p.selector.receiveIdleDeadline())
}

// Advance performs the work that is due at now and reports whether there was
// any. It is cheap enough to call for every packet.
func (p *Agent) Advance(now time.Time) bool {
	if !timer.IsDue(now, p.Deadline()) {
		return false
	}
	if !p.isStarted {
		p.holePunchAt = time.Time{}
		p.addresses.resolveRemote()
		if remote := p.addresses.remoteReflexive; remote.Port() != 0 {
			p.sockets.sendHolePunch(MainSocket, remote, holePunchTTL)
		}
		return true
	}
	p.handleLocalAddressChange(now)
	p.timer.clearDeadline()
	p.selector.checkPathHealth(now)
	p.selector.checkStandbyPairs(now)
	if p.quality.controller != nil {
		p.quality.controller.advanceEvaluation(now)
	}
	p.predictor.advanceRound(now, p.offers.remote.Prediction)
	p.channel.advanceAttempt(now)
	p.updateOffer(now)
	p.checks.sendDueChecks(now, p.selector.selected.Kind, !p.selector.isDisconnected(now))
	p.status = p.computeStatus()
	return true
}

// updateOffer rebuilds the local offer, applies its relay fields to the
// checklist, and sends it if a transmission is due.
func (p *Agent) updateOffer(now time.Time) {
	offer := wire.Offer{Candidates: p.addresses.gatherCandidates(), Prediction: p.predictor.progress, Channel: p.channel.local}
	p.relays.fillOffer(now, &offer)
	reallocated := offer.RelayedAddr != p.offers.local.RelayedAddr
	p.offers.setLocalOffer(now, offer)
	p.relays.updateRelayPair(now, reallocated)
	p.offers.sendIfDue(now)
}

// handleLocalAddressChange restarts the direct checks and marks the selected
// path suspect if the endpoint's addresses changed since the last call.
func (p *Agent) handleLocalAddressChange(now time.Time) {
	previous, local := p.previousLocal, p.addresses.local
	p.previousLocal = *local
	// Learning the server-reflexive address for the first time is not a change.
	reflexiveChanged := previous.ServerReflexive.IsValid() && previous.ServerReflexive != local.ServerReflexive
	if p.addresses.resolveRemote() || reflexiveChanged || !slices.Equal(previous.Subnets, local.Subnets) {
		p.restartDirectChecks(now)
		p.selector.markSuspect(now)
	}
}

// restartDirectChecks discards all backoff and checks every direct candidate
// again, after either side's address has changed.
func (p *Agent) restartDirectChecks(now time.Time) {
	p.predictor.endRound(now) // its NAT samples and its target address are stale
	p.checks.checkAllCandidates(now)
	p.selector.resetHoldDown()
	p.channel.resetBackoff(now)
	p.selector.pin = wire.Nomination{} // the measurements were of the old addresses
	p.predictor.resetBackoff(now.Add(p.firstPunchTimeout + firstRoundDelay))
}

// RecordPacketReceived records that an authenticated packet that is not a replay arrived on path.
func (p *Agent) RecordPacketReceived(now time.Time, path Path) {
	if selected := p.selector.selected; path == selected.Path {
		selected.lastReceived = now
		return
	}
	p.checks.recordPacket(now, path)
	p.selector.handlePacketOnOtherPath(now, path)
}

// RecordDataReceived records that the packet last passed to [Agent.RecordPacketReceived] carried
// application data, as opposed to a control datagram.
func (p *Agent) RecordDataReceived(now time.Time) { p.selector.recordDataReceived(now) }

// HandleControlMessage handles a control datagram, message, that arrived on path. Call [Agent.RecordPacketReceived] first.
func (p *Agent) HandleControlMessage(now time.Time, path Path, message wire.PeerControlDatagram) {
	if path.Kind == Direct && !p.addresses.allowsDirect() {
		return
	}
	if message.Ping != nil {
		p.checks.handleCheckRequest(now, path, message.Ping, p.selector.selected.Kind)
	}
	if message.Pong != nil {
		p.selector.handleCheckResponse(now, path, *message.Pong)
	}
	if message.Offer != nil {
		p.offers.handleOffer(now, path, *message.Offer)
	}
	p.quality.handleMessage(now, path, message)
	p.offers.handleAck(message.AckedRevision)
	p.Wake(now)
}

// HandleSTUN handles a STUN packet from an auxiliary socket and reports
// whether it is the response to a pending request.
func (p *Agent) HandleSTUN(now time.Time, packet []byte) bool {
	p.Wake(now)
	return p.predictor.handleSTUN(now, packet)
}

// NextSendTime returns when a path can next carry a link packet: now, a later time,
// or the zero time while no path works.
func (p *Agent) NextSendTime(now time.Time) time.Time { return p.sender.nextSendTime(now) }

// SelectSendPaths returns the paths on which to send a packet of size bytes, and
// charges their rate limits. The result is valid until the next call.
func (p *Agent) SelectSendPaths(now time.Time, size int) []Path {
	return p.sender.selectSendPaths(now, size)
}

// IsDisconnected reports whether the selected path has failed or has been
// unresponsive for two path timeouts. The owner should then check its
// connections to the server and the relay too.
func (p *Agent) IsDisconnected(now time.Time) bool {
	return p.isStarted && p.selector.isDisconnected(now)
}

// AllowsDirect reports whether the peer's address is known, which it never is if either side is relay-only.
func (p *Agent) AllowsDirect() bool { return p.addresses.allowsDirect() }

// RTT returns the round-trip time of the last successful check of the selected path.
func (p *Agent) RTT() time.Duration { return p.selector.selected.rtt }

// RelayNeed returns what the connection requires of the endpoint's relays, as of the last Advance.
func (p *Agent) RelayNeed() RelayNeed { return p.relays.currentNeed() }

// Mapping returns the local NAT's mapping behaviour, or 0 if it is unknown. Until
// it has been measured, a NAT that preserves the main socket's port is assumed
// to be endpoint-independent.
func (p *Agent) Mapping() wire.Mapping {
	local := p.addresses.local
	if p.predictor.localMapping == 0 && local.ServerReflexive.Port() == local.Port {
		return wire.MappingEndpointIndependent
	}
	return p.predictor.localMapping
}

// Close closes the auxiliary sockets and the data channel, and leaves the endpoint's port prediction queue.
func (p *Agent) Close(now time.Time) {
	p.predictor.endRound(now)
	p.channel.closeChannel()
	p.checks.removePairs(func(pair *candidatePair) bool { return pair.Kind != Rendezvous })
}
