package endpoint

import (
	"context"
	"errors"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/relaypool"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Reasons for dropping a packet, which only [Dropped] reports.
var (
	ErrStray     = errors.New("the packet matches no connection")
	ErrOverLimit = errors.New("the handshake exceeds a limit")
)

// Dropped counts dropped packets by reason, as punch.Dropped documents.
type Dropped struct{ Malformed, Forged, Replayed, Stray, OverLimit uint64 }

func (d *Dropped) countError(err error) {
	switch {
	case err == nil:
	case errors.Is(err, link.ErrReplayed):
		d.Replayed++
	case errors.Is(err, link.ErrForged):
		d.Forged++
	case errors.Is(err, ErrStray), errors.Is(err, relaypool.ErrStray):
		d.Stray++
	case errors.Is(err, ErrOverLimit):
		d.OverLimit++
	default:
		d.Malformed++
	}
}

// Dropped returns the counts since Open.
func (e *Endpoint) Dropped() Dropped { return e.dropped }

// An Acceptor makes connections for clients that no rendezvous server has introduced.
type Acceptor interface {
	// Receive handles a link packet that matches no connection. An error says why it was dropped.
	Receive(now time.Time, from acceptor.FiveTuple, header wire.Header, packet []byte) error
	// Advance does what is due, and returns when to call it next.
	Advance(now time.Time) time.Time
}

// SetAcceptor installs acceptor for the rest of the endpoint's life.
func (e *Endpoint) SetAcceptor(acceptor Acceptor) { e.acceptor = acceptor }

// ReadPackets reads up to batchSize packets at a time and passes each to receive,
// within [Endpoint.Do], until conn or the endpoint ends. It then closes conn. An
// error from receive is counted as a drop. The caller must not hold the lock.
func (e *Endpoint) ReadPackets(conn socket.Conn, batchSize int, receive func(now time.Time, packet *socket.Packet) error) {
	defer conn.Close()
	defer context.AfterFunc(e.ctx, func() { conn.Close() })()
	// The extra byte reveals a packet that is too long.
	batch := socket.NewBatch(batchSize, wire.MaxDatagram+1)
	// ReadEach fails only once conn has ended.
	_ = socket.ReadEach(conn, batch, func(packets []socket.Packet) {
		e.Do(func(now time.Time) {
			for i := range packets {
				e.dropped.countError(receive(now, &packets[i]))
			}
		})
	})
}

// receiveOnMain demultiplexes a packet on conn, which is the main socket, a former one or a candidate for it.
func (e *Endpoint) receiveOnMain(now time.Time, conn socket.Conn, packet *socket.Packet) error {
	isLink := wire.ProtocolOf(packet.Data) == wire.Link
	switch {
	case len(e.sockets.flowTests) > 0 && e.sockets.recordFlowResponse(conn, packet.Data):
		return nil
	case conn != e.sockets.main && conn != e.sockets.original, !isLink && !e.HasServer():
		return ErrStray
	case !isLink && e.rendezvous.channelDriver != nil && e.rendezvous.channelDriver.Receive(conn, packet):
		return nil
	case !isLink && e.rendezvous.landmarks.HandleResponse(now, packet.Remote, packet.Data):
		return nil
	case !isLink:
		return e.rendezvous.relays.Receive(now, packet.Remote, nil, packet.Data)
	case e.HasServer() && e.rendezvous.signaling.IsServer(packet.Remote):
		return e.rendezvous.receiveFromServer(now, packet.Remote, packet.Data)
	default:
		return e.receiveDirect(now, acceptor.FiveTuple{Conn: conn, Remote: packet.Remote, Local: packet.Local}, packet.Data)
	}
}

// receiveDirect handles a link packet from a peer, from a dedicated server or from a client of this one.
func (e *Endpoint) receiveDirect(now time.Time, from acceptor.FiveTuple, packet []byte) error {
	header, err := wire.ParseHeader(packet)
	if err != nil {
		return err
	}
	if from.Conn != e.sockets.main && e.HasServer() && e.rendezvous.peers[header.Link] != nil {
		return e.rendezvous.receiveFromPeer(now, traversal.Path{Kind: traversal.Direct, Socket: originalSocket, Remote: from.Remote}, packet)
	}
	if c := e.FindConn(header.Link); c != nil {
		return c.transport.Receive(now, from, packet)
	}
	if e.acceptor == nil {
		return ErrStray
	}
	return e.acceptor.Receive(now, from, header, packet)
}
