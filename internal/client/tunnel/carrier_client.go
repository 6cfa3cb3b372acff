package tunnel

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
)

// A carrierClient is a [Carrier]'s part as a member that does not host. The port's lock guards it.
type carrierClient struct {
	carrier *Carrier
	// offer is nil unless the host's game listens.
	offer *clientOffer
}

// A clientOffer is a connection that the host has offered to this member.
type clientOffer struct {
	link  *subprotocol.Link
	id    uint32
	ports []Port
	// conn and address are set when the game accepts.
	conn    *sessionConn
	address netip.AddrPort
}

func (c *carrierClient) handleMessage(now time.Time, host *subprotocol.Link, message carrierMessage) {
	switch {
	case message.kind == typeConnOffer && c.offer == nil:
		ports, err := parsePorts(message.body)
		if err != nil || slices.ContainsFunc(ports, func(port Port) bool { return port.Number != ports[0].Number }) {
			return
		}
		c.offer = &clientOffer{link: host, id: message.id, ports: ports}
		c.carrier.isGameStarted = true
		c.carrier.observer.OnJoinServer(host.Peer(), c.carrier.getHostState().Epoch)
	case message.kind == typeConnClose && c.offer != nil && c.offer.id == message.id:
		c.replaceOffer(now, newClosedError(string(message.body)))
	}
}

// removeOffer removes the offer, if there is one, and ends its connection with err.
func (c *carrierClient) removeOffer(err error) {
	if c.offer == nil {
		return
	}
	if c.offer.conn != nil {
		c.offer.conn.cancel(err)
	}
	c.offer = nil
	c.carrier.reportDisconnected(err)
}

// replaceOffer is removeOffer for an offer that exists, but also requests another.
func (c *carrierClient) replaceOffer(now time.Time, err error) {
	sendCarrierMessage(now, c.offer.link, carrierMessage{kind: typeConnRequest})
	c.removeOffer(err)
}

// closeOffer is removeOffer, but also tells the host err.
func (c *carrierClient) closeOffer(now time.Time, err error) {
	if c.offer != nil {
		sendCarrierMessage(now, c.offer.link, carrierMessage{typeConnClose, c.offer.id, []byte(err.Error())})
	}
	c.removeOffer(err)
}

// acceptOffer is [Carrier.Connect]. The caller holds callMu, and not the port's lock.
func (c *carrierClient) acceptOffer() (netip.AddrPort, error) {
	carrier := c.carrier
	carrier.port.Lock()
	offer, endErr := c.offer, carrier.err
	carrier.port.Unlock(false)
	if offer == nil {
		return netip.AddrPort{}, cmp.Or(endErr, ErrNoServer)
	}
	if offer.address.IsValid() {
		return offer.address, nil
	}
	local, bound, err := carrier.loopback.bindSockets(offer.ports)
	if err != nil {
		return netip.AddrPort{}, err
	}
	conn, err := c.openConn(offer)
	if err != nil {
		carrier.loopback.reserveNumber(local)
		return netip.AddrPort{}, err
	}
	offer.address = bound[offer.ports[0]].address
	carrier.workers.Go(func() {
		j := newJoiner(conn.ctx, conn, local, nil, carrier.newReporter(conn))
		j.markGreeted()
		j.reportJoined()
		j.forwardPorts(offer.ports, bound)
		_ = j.runUntilLeft("") // the game has been told why conn ended
		carrier.loopback.reserveNumber(local)
	})
	return offer.address, nil
}

// openConn takes the port's lock, and opens the connection of offer unless that has been removed.
func (c *carrierClient) openConn(offer *clientOffer) (*sessionConn, error) {
	port := c.carrier.port
	port.Lock()
	defer port.Unlock(false)
	if c.offer != offer {
		return nil, cmp.Or(c.carrier.err, ErrNoServer)
	}
	offer.conn = newSessionConn(port, offer.link, offer.id, c.replaceOffer)
	return offer.conn, nil
}
