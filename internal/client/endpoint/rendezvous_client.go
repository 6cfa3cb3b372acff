package endpoint

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/relaypool"
	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A rendezvousClient is the part of an endpoint that needs a rendezvous server: the
// signaling links, the relay pool, and the transports to the peers that were introduced.
type rendezvousClient struct {
	endpoint  *Endpoint
	signaling *signaling.ClusterClient
	// serverTransport is the latest transport to the host that the server URL names.
	serverTransport *ServerTransport
	flowMonitor     *FlowMonitor
	relays          *relaypool.Pool
	streamRelays    *relaypool.StreamPool
	landmarks       *relaypool.LandmarkMeter
	peers           map[wire.LinkID]*peerTransport
	// channelDriver is nil if the endpoint has no WebRTC.
	channelDriver ChannelDriver
	// sessions is nil until [SessionPort.SetHandler].
	sessions SessionHandler
	// lastHandshakeError is the signaling client's error as last acted on.
	lastHandshakeError error
}

func newRendezvousClient(now time.Time, e *Endpoint) *rendezvousClient {
	r := &rendezvousClient{endpoint: e, peers: map[wire.LinkID]*peerTransport{}}
	config := &e.config
	if newChannelDriver != nil {
		r.channelDriver = newChannelDriver(e)
	}
	r.flowMonitor = e.NewFlowMonitor()
	r.flowMonitor.shouldKeepSocket = r.hasOnlyDirectPeers
	r.relays = relaypool.New(relayEnv{r}, config.Log)
	r.streamRelays = relaypool.NewStreamPool(streamRelayEnv{relayEnv{r}})
	_, isStreamFirst := config.Network.(socket.StreamNetwork)
	r.relays.IsStreamFirst = isStreamFirst
	r.landmarks = relaypool.NewLandmarkMeter(landmarkEnv{relayEnv{r}})
	r.landmarks.IsStreamFirst = isStreamFirst
	r.signaling = signaling.NewClusterClient(now, config.ServerURL, signaling.Config{
		Identity: config.Identity, Root: config.ServerURL.Root, Hidden: config.RelayOnly, Token: config.Token,
		IsStreamFirst: isStreamFirst,
	}, r.newNodeTransport)
	return r
}

// newNodeTransport returns the transport by which client reaches the server, or the node of it, at url.
func (r *rendezvousClient) newNodeTransport(url wire.ServerURL, client *signaling.Client) signaling.ServerTransport {
	var transport *ServerTransport
	transport = r.endpoint.NewServerTransport(url.Host, url.Port, url.TLSPort, client, func(now time.Time, packet []byte) error {
		if wire.ProtocolOf(packet) != wire.Link {
			return r.relays.Receive(now, signaling.Stream, transport, packet)
		}
		return r.receiveFromServer(now, signaling.Stream, packet)
	})
	if _, isStreamFirst := r.endpoint.config.Network.(socket.StreamNetwork); isStreamFirst {
		transport.helloSender = client
	}
	// After a redirect there is no time to detect a middlebox again.
	transport.isTLSOnly = r.serverTransport != nil && r.serverTransport.isTLSOnly && url.TLSPort != 0
	if url == r.endpoint.config.ServerURL {
		r.serverTransport = transport
	}
	return transport
}

// advanceWithConns handles the server's messages, and then advances the connections,
// sessions, relays, signaling and flow monitor in that order. It returns the earliest deadline of the last four.
func (r *rendezvousClient) advanceWithConns(now time.Time) time.Time {
	for serverMessage, ok := r.signaling.Next(now); ok; serverMessage, ok = r.signaling.Next(now) {
		r.handleServerMessage(now, serverMessage)
	}
	r.checkSignalingState(now)
	r.landmarks.Advance(now)
	r.endpoint.conns.advanceDue(now)
	var sessionDeadline time.Time
	unboundHandles, hasRelinked := r.signaling.TakePendingResends()
	if r.sessions != nil {
		if hasRelinked {
			r.sessions.HandleRelink(now, unboundHandles)
		}
		sessionDeadline = r.sessions.Advance(now)
		r.endpoint.conns.advanceDue(now) // packs what the sessions have sent
	}
	relayDeadline := timer.Earliest(r.relays.Advance(now), r.streamRelays.Advance(now), r.landmarks.Deadline())
	r.signaling.Advance(now)
	r.checkSignalingState(now)
	primary := r.signaling.PrimaryClient()
	activePath, _ := primary.ActivePath()
	flowDeadline := r.flowMonitor.Advance(now, activePath, primary.NeedsStream(now), r.serverTransport.Addrs())
	return timer.Earliest(r.signaling.Deadline(), relayDeadline, sessionDeadline, flowDeadline)
}

// hasOnlyDirectPeers reports whether there are peers and all have a direct path, which a new main socket would interrupt.
func (r *rendezvousClient) hasOnlyDirectPeers() bool {
	for _, peer := range r.peers {
		if peer.paths.Status().Kind != traversal.Direct {
			return false
		}
	}
	return len(r.peers) > 0
}

// handleServerMessage passes a message from the server to the part that it concerns.
func (r *rendezvousClient) handleServerMessage(now time.Time, serverMessage wire.ServerMessage) {
	listeners := r.endpoint.listeners
	switch {
	case serverMessage.RegisterResponse != nil && listeners[serverMessage.RegisterResponse.ID] != nil:
		listeners[serverMessage.RegisterResponse.ID].handleRegisterResponse(now, serverMessage.RegisterResponse)
		r.updateListenerRTTs(now)
	case serverMessage.Landmarks != nil:
		r.landmarks.SetLandmarks(now, serverMessage.Landmarks)
	case serverMessage.PeerInfo != nil:
		r.handlePeerInfo(now, serverMessage.PeerInfo)
	case serverMessage.JoinResponse != nil && r.peers[serverMessage.JoinResponse.Link] != nil:
		peer := r.peers[serverMessage.JoinResponse.Link]
		if peer.handshake != nil {
			peer.handshake.handleJoinResponse(now, serverMessage.JoinResponse)
		}
		peer.conn.notifyChange(now)
	case serverMessage.Relays != nil:
		r.relays.SetGrants(now, serverMessage.Relays)
		r.streamRelays.SetGrants(serverMessage.Relays)
	case r.sessions != nil:
		r.sessions.HandleServerMessage(now, serverMessage)
	}
}

// checkSignalingState passes on changes of the server-reflexive address and of the handshake error.
func (r *rendezvousClient) checkSignalingState(now time.Time) {
	client := r.signaling.PrimaryClient()
	if r.endpoint.addresses.updateFromServer(client) {
		r.landmarks.Expire(now)
		r.wakePeers(now)
	}
	handshakeErr := client.LastHandshakeError()
	if handshakeErr == r.lastHandshakeError { //nolint:errorlint // only a change matters
		return
	}
	r.lastHandshakeError = handshakeErr
	if err := r.fatalHandshakeError(); err != nil {
		for _, listener := range r.endpoint.listeners {
			listener.registration.OnServerRejected(now, err)
		}
		if r.sessions != nil {
			r.sessions.HandleServerRejection(now, err)
		}
	}
	r.wakePeers(now)
}

// wakePeers makes every peer's traversal read the local addresses and relays again.
func (r *rendezvousClient) wakePeers(now time.Time) {
	for _, peer := range r.peers {
		peer.paths.Wake(now)
		peer.conn.MarkDirty()
	}
}

// receiveFromServer handles a link packet from the server: its own, or one that it forwards from a peer.
func (r *rendezvousClient) receiveFromServer(now time.Time, from netip.AddrPort, packet []byte) error {
	header, err := wire.ParseHeader(packet)
	switch {
	case err != nil:
		return err
	case header.Link.IsPeer():
		return r.receiveFromPeer(now, traversal.Path{Kind: traversal.Rendezvous}, packet)
	default:
		return r.signaling.Receive(now, from, header, packet)
	}
}

// receiveFromPeer handles a peer's packet that the server or a relay has forwarded.
func (r *rendezvousClient) receiveFromPeer(now time.Time, path traversal.Path, packet []byte) error {
	header, err := wire.ParseHeader(packet)
	if err != nil {
		return err
	}
	peer := r.peers[header.Link]
	if peer == nil {
		return ErrStray
	}
	return peer.receiveOnPath(now, path, packet)
}

// closeLinks releases the allocations and closes the signaling links, without waiting for acknowledgements.
func (r *rendezvousClient) closeLinks(now time.Time) {
	r.relays.Advance(now)
	r.streamRelays.Advance(now)
	r.signaling.Close(now)
}

// fatalHandshakeError returns the server's authenticated rejection of this endpoint, or nil.
func (r *rendezvousClient) fatalHandshakeError() error {
	return r.endpoint.FatalHandshakeError(r.signaling.PrimaryClient().LastHandshakeError())
}

// diagnoseServer returns the most likely reason why a request has had no response.
func (r *rendezvousClient) diagnoseServer() error {
	switch err := r.signaling.PrimaryClient().LastHandshakeError(); {
	case errors.Is(err, signaling.ErrExpiredKey):
		return fmt.Errorf("%w any more: its certificate has expired; check this machine's clock, or else tell the server's operator", ErrWrongServerKey)
	case errors.Is(err, signaling.ErrWrongKey):
		return fmt.Errorf("%w; get the current URL from the server's operator", ErrWrongServerKey)
	case errors.Is(err, signaling.ErrBusy):
		return fmt.Errorf("%w for now: %v; try again in a minute", ErrServerFull, signaling.ErrBusy) //nolint:errorlint // applications cannot name that error
	}
	if fault := r.signaling.ServerFault(time.Now()); fault != "" {
		return fmt.Errorf("%w: %q; try again later, or tell the server's operator", ErrServerDegraded, fault)
	}
	return r.serverTransport.UnreachableError("URL")
}

// relayEnv implements [relaypool.Env].
type relayEnv struct{ client *rendezvousClient }

func (e relayEnv) ServerVia() (netip.AddrPort, bool) {
	return e.client.signaling.PrimaryClient().ActivePath()
}

func (e relayEnv) ServerTransport() relaypool.Transport { return e.client.serverTransport }

func (e relayEnv) NewTransport(host string, port, tlsPort uint16) relaypool.Transport {
	var transport *ServerTransport
	transport = e.client.endpoint.NewServerTransport(host, port, tlsPort, nil, func(now time.Time, packet []byte) error {
		return e.client.relays.Receive(now, signaling.Stream, transport, packet)
	})
	return transport
}

func (e relayEnv) RequestGrants(now time.Time) {
	e.client.signaling.RequestRelay(now, e.client.endpoint.config.Game)
}

func (e relayEnv) ReceiveRelayed(now time.Time, path traversal.Path, packet []byte) error {
	return e.client.receiveFromPeer(now, path, packet)
}

func (e relayEnv) OnRelaysChange(now time.Time, relays []traversal.LocalRelay) {
	e.client.endpoint.addresses.local.Relays = relays
	e.client.wakePeers(now)
}
