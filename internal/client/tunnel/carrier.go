package tunnel

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// ErrNoServer means that the host's game is not listening.
var ErrNoServer = errors.New("the host's game server is not available; wait for the JoinServer event")

var (
	errHostChanged     = newClosedError("the host has changed")
	errLinkClosed      = newClosedError("the connection to the host was lost")
	errServerRestarted = newClosedError("the host's game has restarted its server")
	errCarrierClosed   = newClosedError("the tunnel is closed")
)

// A CarrierObserver receives a [Carrier]'s events, with the port's lock held. pkg/tunnel documents them.
type CarrierObserver interface {
	OnStartServer(epoch wire.Epoch, state []byte)
	OnJoinServer(host wire.MemberID, epoch wire.Epoch)
	OnDisconnected(err error)
	// OnDiagnostic reports an event of the connection to member.
	OnDiagnostic(member wire.MemberID, event Event)
}

// A Carrier runs a tunnel between each member of a session and its current host. Its exported
// methods are safe for concurrent use, and take the port's lock.
type Carrier struct {
	port     subprotocol.Port
	observer CarrierObserver
	// callMu serializes Connect and Close. It is taken before the port's lock.
	callMu   sync.Mutex
	loopback loopbackPort
	// workers run the connections.
	workers sync.WaitGroup

	// The port's lock guards the rest.
	server carrierServer
	client carrierClient
	// isGameStarted says that the game has been told to start or join a server, and not yet to close it.
	isGameStarted bool
	// err is why the carrier has ended, or nil.
	err error
}

// NewCarrier attaches a carrier to the session of port, whose lock the caller holds. It leaves
// serverPort free for the game's server.
func NewCarrier(now time.Time, port subprotocol.Port, serverPort uint16, observer CarrierObserver) (*Carrier, error) {
	c := &Carrier{port: port, observer: observer}
	c.loopback.excludedNumber = serverPort
	c.server.carrier, c.client.carrier = c, c
	handler := carrierAdapter{c}
	if !port.Mux().AddHandler(now, wire.RouteTunnel, handler) {
		return nil, fmt.Errorf("%w: the session already has a tunnel", membership.ErrNotAllowed)
	}
	if state, isHost := port.PendingTakeover(); isHost {
		handler.OnTakeover(state)
	}
	return c, nil
}

// Serve forwards the members' traffic to the port of 127.0.0.1 with number, for each of protocols.
func (c *Carrier) Serve(number uint16, protocols []Protocol) error {
	var ports []SharedPort
	for _, protocol := range protocols {
		ports = append(ports, SharedPort{protocol, netip.AddrPortFrom(ipv4Loopback, number)})
	}
	host, err := NewHost(ports, nil)
	if err != nil {
		return endpoint.Classify(endpoint.ErrInvalid, err)
	}
	now := c.port.Lock()
	defer c.port.Unlock(true)
	switch {
	case c.err != nil:
		return c.err
	case !c.port.IsGameHosting():
		return membership.ErrNotHost
	}
	c.server.stopServing(now, errServerRestarted)
	c.server.startServing(now, host)
	return nil
}

// Connect accepts the host's offer unless it has already, and returns the address that leads to the host's game.
func (c *Carrier) Connect() (netip.AddrPort, error) {
	c.callMu.Lock()
	defer c.callMu.Unlock()
	return c.client.acceptOffer()
}

// FindMember returns the member whose traffic of protocol the game sees from source.
func (c *Carrier) FindMember(protocol Protocol, source netip.AddrPort) (wire.MemberID, bool) {
	c.port.Lock()
	defer c.port.Unlock(false)
	return c.server.findMember(protocol, netip.AddrPortFrom(source.Addr().Unmap(), source.Port()))
}

// ListAddresses returns the addresses from which the game sees member id's traffic of protocol.
func (c *Carrier) ListAddresses(protocol Protocol, id wire.MemberID) []netip.AddrPort {
	c.port.Lock()
	defer c.port.Unlock(false)
	return c.server.listAddresses(protocol, id)
}

// Close ends the connections, detaches c from the session and waits until its sockets are closed.
func (c *Carrier) Close() {
	now := c.port.Lock()
	if c.err == nil {
		c.err, c.isGameStarted = errCarrierClosed, false
		c.server.stopServing(now, c.err)
		c.client.closeOffer(now, c.err)
		c.port.Mux().RemoveHandler(wire.RouteTunnel)
	}
	c.port.Unlock(true)
	c.releaseSockets()
}

// releaseSockets closes the sockets of a carrier that has ended.
func (c *Carrier) releaseSockets() {
	c.callMu.Lock()
	defer c.callMu.Unlock()
	c.loopback.closeSockets()
	c.workers.Wait()
}

// reportDisconnected tells the game to close its server or client, if it was told to start one.
func (c *Carrier) reportDisconnected(err error) {
	if c.isGameStarted {
		c.isGameStarted = false
		c.observer.OnDisconnected(err)
	}
}

// newReporter returns a reporter that passes the faults of conn to the observer until conn ends.
func (c *Carrier) newReporter(conn *sessionConn) Reporter {
	return func(event Event) {
		if !slices.Contains([]EventKind{GameSilent, GameAnswering, Oversized, Crowded}, event.Kind) {
			return
		}
		c.port.Lock()
		defer c.port.Unlock(false)
		if conn.ctx.Err() == nil {
			c.observer.OnDiagnostic(conn.link.Peer(), event)
		}
	}
}

func (c *Carrier) getHostState() wire.HostState { return c.port.Member().State().HostState }

// A carrierAdapter implements [subprotocol.Handler].
type carrierAdapter struct{ *Carrier }

func (a carrierAdapter) OnLinkOpened(now time.Time, opened *subprotocol.Link) {
	if opened.Peer() == a.getHostState().Host {
		sendCarrierMessage(now, opened, carrierMessage{kind: typeConnRequest})
	}
}

func (a carrierAdapter) OnLinkClosed(_ time.Time, closed *subprotocol.Link) {
	a.server.removeOffer(closed.Peer(), errLinkClosed)
	if closed.Peer() == a.getHostState().Host {
		a.client.removeOffer(errLinkClosed)
	}
}

func (a carrierAdapter) OnLinkWritable(_ time.Time, writable *subprotocol.Link) {
	if conn := a.findConn(writable); conn != nil {
		conn.wakeSenders()
	}
}

func (a carrierAdapter) OnMessage(now time.Time, from *subprotocol.Link, message subprotocol.Message) {
	if message.Operand != 0 {
		a.server.openIfOffered(from, message.Operand)
		if conn := a.findConn(from); conn != nil && uint64(conn.id) == message.Operand {
			conn.handleMessage(now, message)
		}
		return
	}
	parsed, err := parseCarrierMessage(message.Data)
	if err != nil {
		return
	}
	if from.Peer() == a.getHostState().Host {
		a.client.handleMessage(now, from, parsed)
	} else {
		a.server.handleMessage(now, from, parsed)
	}
}

// findConn returns the open connection on the link on, or nil.
func (a carrierAdapter) findConn(on *subprotocol.Link) *sessionConn {
	if offer := a.client.offer; offer != nil && offer.link == on {
		return offer.conn
	}
	if offer := a.server.offers[on.Peer()]; offer != nil {
		return offer.conn
	}
	return nil
}

func (a carrierAdapter) OnEpochStart() {
	a.server.removeOffers(errHostChanged)
	a.client.removeOffer(errHostChanged)
	a.reportDisconnected(errHostChanged)
}

func (carrierAdapter) OnMembersChange(time.Time) {}

func (a carrierAdapter) OnTakeover(state []byte) {
	a.isGameStarted = true
	a.observer.OnStartServer(a.getHostState().Epoch, slices.Clone(state))
}

func (a carrierAdapter) OnEnded(err error) {
	a.err, a.isGameStarted = err, false
	a.server.removeOffers(err)
	a.client.removeOffer(err)
	go a.releaseSockets()
}
