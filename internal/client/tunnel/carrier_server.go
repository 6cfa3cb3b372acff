package tunnel

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A carrierServer is a [Carrier]'s part as the host. The port's lock guards it.
type carrierServer struct {
	carrier *Carrier
	// host is nil unless the game listens.
	host   *Host
	offers map[wire.MemberID]*serverOffer
}

// A serverOffer is a connection that the host has offered to one member.
type serverOffer struct {
	link *subprotocol.Link
	id   uint32
	// conn is nil until the member has accepted, and guest until a worker has created it.
	conn  *sessionConn
	guest *guest
}

// startServing offers every linked member a connection to host.
func (s *carrierServer) startServing(now time.Time, host *Host) {
	s.host, s.offers = host, map[wire.MemberID]*serverOffer{}
	for member := range s.carrier.port.Mux().Links() {
		s.sendOffer(now, member)
	}
}

// stopServing is removeOffers, but also tells the members err.
func (s *carrierServer) stopServing(now time.Time, err error) {
	for _, offer := range s.offers {
		sendCarrierMessage(now, offer.link, carrierMessage{typeConnClose, offer.id, []byte(err.Error())})
	}
	s.removeOffers(err)
}

// removeOffers ends every connection with err, and makes no more offers.
func (s *carrierServer) removeOffers(err error) {
	for member := range s.offers {
		s.removeOffer(member, err)
	}
	s.host = nil
}

// removeOffer removes the offer to member, if there is one, and ends its connection with err.
func (s *carrierServer) removeOffer(member wire.MemberID, err error) {
	if offer := s.offers[member]; offer != nil && offer.conn != nil {
		offer.conn.cancel(err)
	}
	delete(s.offers, member)
}

// sendOffer sends the member at to its present offer, or a new one. A random ID makes a member wait
// for each offer, so it can open at most one connection per round trip.
func (s *carrierServer) sendOffer(now time.Time, to *subprotocol.Link) {
	if s.offers[to.Peer()] == nil {
		s.offers[to.Peer()] = &serverOffer{link: to, id: 1 + rand.Uint32N(maxConnID)}
	}
	sendCarrierMessage(now, to, carrierMessage{typeConnOffer, s.offers[to.Peer()].id, encodePorts(s.host.ports)[1:]})
}

func (s *carrierServer) handleMessage(now time.Time, from *subprotocol.Link, message carrierMessage) {
	switch offer := s.offers[from.Peer()]; {
	case s.host == nil:
	case message.kind == typeConnRequest:
		s.sendOffer(now, from)
	case message.kind == typeConnClose && offer != nil && offer.id == message.id:
		s.removeOffer(from.Peer(), newClosedError(string(message.body)))
	}
}

// openIfOffered starts to forward between the member at from and the game, if id is that of an
// offer to it whose connection has not opened.
func (s *carrierServer) openIfOffered(from *subprotocol.Link, id uint64) {
	c, host, offer := s.carrier, s.host, s.offers[from.Peer()]
	if offer == nil || offer.conn != nil || uint64(offer.id) != id {
		return
	}
	member := c.port.Member().State().Member(from.Peer())
	if member == nil {
		return
	}
	conn := newSessionConn(c.port, offer.link, offer.id, func(_ time.Time, err error) { s.removeOffer(member.ID, err) })
	offer.conn = conn
	c.workers.Go(func() {
		report := c.newReporter(conn)
		g := newGuest(conn.ctx, host, conn, report)
		c.port.Lock()
		offer.guest = g
		c.port.Unlock(false)
		host.serveGuest(g, Identity{member.Key, member.Subject}, report)
	})
}

// findMember returns the member that has a socket of protocol at source or, if the port of source
// is 0, whose own IP address it is.
func (s *carrierServer) findMember(protocol Protocol, source netip.AddrPort) (wire.MemberID, bool) {
	// Only a member's own address is outside 127.0.0.0/16. It identifies the member whatever the port.
	isOwnAddress := source.Addr().Is4() && source.Addr().As4()[1] != 0
	for id := range s.offers {
		if slices.ContainsFunc(s.listAddresses(protocol, id), func(address netip.AddrPort) bool {
			return address == source || source.Port() == 0 && isOwnAddress && address.Addr() == source.Addr()
		}) {
			return id, true
		}
	}
	return 0, false
}

func (s *carrierServer) listAddresses(protocol Protocol, member wire.MemberID) []netip.AddrPort {
	if offer := s.offers[member]; offer != nil && offer.guest != nil {
		return offer.guest.sources.listSources(protocol)
	}
	return nil
}
