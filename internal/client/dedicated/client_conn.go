package dedicated

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A clientConn is the [endpoint.Transport] at the client's end.
type clientConn struct {
	endpoint    *endpoint.Endpoint
	conn        *endpoint.Conn
	client      *signaling.DedicatedClient
	transport   *endpoint.ServerTransport
	flowMonitor *endpoint.FlowMonitor
	serverKey   wire.Key
	request     wire.AdmissionRequest
	// requestedOn is the link on which request has been sent.
	requestedOn *link.Link
}

// StartDial returns a connection from e that joins the server at address, or has
// already failed. It takes the lock itself.
func StartDial(e *endpoint.Endpoint, address wire.DedicatedAddress, password wire.Password) *endpoint.Conn {
	config, target := e.Config(), address.URL().Address()
	return e.StartConn(target, func(now time.Time) (*endpoint.Conn, error) {
		switch {
		case config.RelayOnly:
			return nil, errRelayOnly
		case address.Key == config.Identity.Key():
			return nil, e.OwnSessionError()
		}
		c := &clientConn{endpoint: e, serverKey: address.Key, request: wire.AdmissionRequest{Game: config.Game, Password: password}}
		c.conn = e.AddConn(now, e.NewLinkID(wire.NewServerLinkID), target, c)
		c.transport = e.NewServerTransport(address.Host, address.Port, 0, c, func(now time.Time, packet []byte) error {
			return c.Receive(now, acceptor.FiveTuple{Remote: signaling.Stream}, packet)
		})
		c.flowMonitor = e.NewFlowMonitor()
		c.client = signaling.NewDedicatedClient(now, config.Identity, c.conn.ID(), address.Key, c.transport.Send)
		if !endpoint.ParseLoopback(address.Host).IsValid() {
			e.Addresses().Watch()
		}
		return c.conn, nil
	})
}

// SetAddrs implements [endpoint.ServerClient].
func (c *clientConn) SetAddrs(now time.Time, addrs []netip.AddrPort) {
	c.client.SetAddrs(now, addrs)
	c.conn.MarkDirty()
}

// SetStream implements [endpoint.ServerClient].
func (c *clientConn) SetStream(now time.Time, isOpen bool) {
	c.client.SetStream(now, isOpen)
	c.conn.MarkDirty()
}

func (c *clientConn) Receive(now time.Time, from acceptor.FiveTuple, packet []byte) error {
	header, err := wire.ParseHeader(packet)
	if err != nil {
		return err
	}
	if c.conn.IsRemoved() {
		return endpoint.ErrStray
	}
	err = c.client.Receive(now, from.Remote, header, packet)
	c.conn.MarkDirty()
	if errors.Is(err, signaling.ErrReset) {
		c.handleReset(now)
		return nil
	}
	c.conn.SetLastReceived(c.client.LastReceived())
	return err
}

// handleReset handles the server's stateless reset, which restarts a join and ends an open connection.
func (c *clientConn) handleReset(now time.Time) {
	switch conn := c.conn; {
	case conn.IsJoining():
		c.client.RestartHandshake(now)
	case conn.CloseErr() != nil && conn.Link().Flushed():
		conn.Remove(now, conn.CloseErr())
	default:
		conn.Remove(now, endpoint.ErrServerRestarted)
	}
}

func (c *clientConn) Advance(now time.Time) time.Time {
	conn := c.conn
	if conn.IsJoining() {
		if err := c.advanceAdmission(now); err != nil {
			c.client.Advance(now) // acknowledges a rejection
			conn.FailJoin(now, err)
			return time.Time{}
		}
	}
	for conn.Link() != nil {
		packet := conn.AckLimiter().PackUnacknowledged(conn.Link(), now, ackInterval, c.endpoint.Sockets().PacketBuffer())
		if packet == nil {
			break
		}
		c.transport.Send(c.client.ActivePath(), packet)
	}
	deadline := c.client.Advance(now)
	c.transport.Keep(now, c.client.ShouldKeepStream(now), c.client.LookupCount())
	deadline = timer.Earliest(deadline, c.flowMonitor.Advance(now, c.client.ActivePath(), c.client.NeedsStream(now), c.transport.Addrs()))
	if conn.IsJoining() {
		return timer.Earliest(deadline, conn.JoinDeadline())
	}
	conn.SetStatus(describeStatus(c.client.IsInterrupted(now), c.client.ActivePath() == signaling.Stream))
	return deadline
}

// advanceAdmission sends the admission request on each new link, and opens the
// connection if the server admits it. An error ends the join.
func (c *clientConn) advanceAdmission(now time.Time) error {
	if err := c.endpoint.FatalHandshakeError(c.client.LastHandshakeError()); err != nil {
		return err
	}
	switch established := c.client.Link(); {
	case established != nil && established != c.requestedOn:
		c.requestedOn = established
		c.conn.SetPeer(c.serverKey, "")
		return established.Send(now, wire.Reliable, wire.Encode(c.request))
	case established != nil && established.Readable():
		return c.handleDecision(now, established)
	case !now.Before(c.conn.JoinDeadline()):
		return c.DiagnoseJoin(now)
	}
	return nil
}

func (c *clientConn) handleDecision(now time.Time, established *link.Link) error {
	message, _ := established.Next()
	status, err := wire.Decode[wire.Status](message.Data)
	established.AcknowledgeNow() // the server waits for this before it opens its end
	if err != nil {
		return endpoint.Classify(endpoint.ErrHandshakeFailed, err)
	}
	if status != lobby.Allowed {
		return c.endpoint.StatusError(status.Code, endpoint.TruncateReason(status.Detail))
	}
	c.conn.Open(now, established)
	return nil
}

func (c *clientConn) DiagnoseJoin(now time.Time) error {
	switch established := c.client.Link(); {
	case established != nil && established.Flushed() && !c.client.IsInterrupted(now):
		return endpoint.NewAdmitTimeoutError() // the server has acknowledged the request, and still responds
	case established != nil:
		return endpoint.NewHostUnresponsiveError()
	case errors.Is(c.client.LastHandshakeError(), signaling.ErrWrongKey):
		return fmt.Errorf("%w; get the current address from whoever runs the server", endpoint.ErrWrongServerKey)
	}
	return c.transport.UnreachableError("address")
}

func (c *clientConn) IdleRTT() time.Duration { return c.conn.Link().Stats().RTT }

func (c *clientConn) OnNetworkChange(now time.Time) {
	c.client.RetryNow(now)
	c.conn.MarkDirty()
}

func (*clientConn) OnLinkClosed() {}

func (c *clientConn) Release(now time.Time) {
	if c.conn.Link() == nil {
		c.client.Close(now) // frees the slot that the server may have reserved
	}
	c.flowMonitor.Stop()
	c.transport.CloseStream(now)
}
