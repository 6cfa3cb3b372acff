package signaling

import (
	"errors"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A fiveTuple is the socket and addresses on which a packet arrived, and so where responses go.
type fiveTuple struct {
	conn   socket.Conn
	remote netip.AddrPort
	local  netip.Addr
}

// RemoteAddr implements acceptor.Source.
func (t fiveTuple) RemoteAddr() netip.AddrPort { return t.remote }

// A packetSender batches the server's outgoing packets.
type packetSender struct {
	// primary and second are Config.UDP and Config.Second.
	primary, second socket.Conn
	batchWriter     socket.BatchWriter
	// scratch is for building one packet.
	scratch [wire.MaxPacket]byte
}

// sendPacket copies packet into the current batch.
func (s *packetSender) sendPacket(to fiveTuple, packet []byte) {
	s.batchWriter.Add(to.conn, to.remote, nil, packet).Local = to.local
}

// Receive handles a batch of link packets that arrived on conn.
func (s *Server) Receive(conn socket.Conn, packets []socket.Packet) {
	s.runLocked(func(now time.Time) {
		for _, packet := range packets {
			s.handlePacket(now, fiveTuple{conn, packet.Remote, packet.Local}, packet.Data)
		}
	})
}

func (s *Server) handlePacket(now time.Time, from fiveTuple, packet []byte) {
	header, err := wire.ParseHeader(packet)
	switch {
	case err != nil:
		s.counters.Dropped(dropMalformed)
	case header.Link.IsPeer():
		s.pairs.forwardPacket(now, from, header.Link, packet)
	case header.Type == wire.TypeHello, header.Type == wire.TypeHelloWithCookie:
		s.acceptor.handleHello(now, from, header, packet)
	case header.Type != wire.TypeFinish && header.Type < wire.TypeSealed:
		s.counters.Dropped(dropMalformed)
	default:
		c := s.clients.byID[header.Link]
		if c == nil {
			c = s.acceptor.finishHandshake(now, from, header, packet)
		}
		if c != nil {
			s.handleClientPacket(now, from, c, packet)
		}
	}
}

// handleClientPacket decrypts packet on the link of c, and handles its heartbeat or requests.
func (s *Server) handleClientPacket(now time.Time, from fiveTuple, c *client, packet []byte) {
	controlDatagram, err := c.link.Unpack(now, packet)
	switch {
	case errors.Is(err, link.ErrReplayed):
		s.counters.Dropped(dropReplayed)
	case errors.Is(err, link.ErrForged):
		s.counters.Dropped(dropForged)
		if from != c.path && s.acceptor.handshakes.AllowReset(now, from, len(packet)) {
			// The sender may have had this link ID before a restart. The real token would end the link of c.
			s.sender.sendPacket(from, wire.AppendReset(s.sender.scratch[:0], c.link.ID(), wire.ResetToken{}))
		}
	case err != nil:
		s.counters.Dropped(dropMalformed)
	case controlDatagram != nil:
		s.handleHeartbeat(now, from, c, controlDatagram)
		if !c.link.Due() {
			return // most packets end here, without touching the deadline heap
		}
	}
	s.handleRequests(now, c)
}

// handleHeartbeat renews the lease of c. If from is a new address, c must validate it first.
func (s *Server) handleHeartbeat(now time.Time, from fiveTuple, c *client, encoded []byte) {
	heartbeat, ok := parseHeartbeat(encoded)
	if !ok {
		s.counters.Dropped(dropMalformed)
		return
	}
	if from != c.path {
		if !s.clients.migratePath(c, from, heartbeat.Cookie, len(encoded)) {
			return
		}
		s.pairs.announceNewAddress(c)
	}
	if heartbeat.RelayReport != nil {
		s.pairs.countRelayReport(c, heartbeat.RelayReport)
	}
	if heartbeat.JoinOutcome != nil {
		s.pairs.countOutcome(c, heartbeat.JoinOutcome)
	}
	s.clients.renewLease(now, c, heartbeat)
}
