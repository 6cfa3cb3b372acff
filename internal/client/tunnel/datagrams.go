package tunnel

import (
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// readBatchSize is how many of a game's datagrams are read at once, and may share a packet.
	readBatchSize = 4
	// gameSocketBuffer holds a burst of a few thousand datagrams. It is a limit, not an allocation,
	// and the system may lower it.
	gameSocketBuffer = 4 << 20
)

// wrapGameSocket enlarges the buffers of udp, which exchanges datagrams with a game, and returns it
// as a [socket.Conn]. onReadError may be nil.
func wrapGameSocket(udp *net.UDPConn, onReadError func()) (socket.Conn, error) {
	// A socket with smaller buffers still works.
	_ = udp.SetReadBuffer(gameSocketBuffer)
	_ = udp.SetWriteBuffer(gameSocketBuffer)
	conn, err := socket.WrapUDPConn(udp, onReadError)
	if err != nil {
		udp.Close()
	}
	return conn, err
}

// forwardDatagrams sends each datagram from local to the other side, until local is closed.
// selectChannel returns the channel number for a datagram from source, or false to drop it.
func (p *peer) forwardDatagrams(local socket.Conn, selectChannel func(source netip.AddrPort) (uint8, bool)) {
	maxSize := p.conn.MaxDatagramSize()
	warnOversized := sync.OnceFunc(func() {
		p.reportEvent(Event{Kind: Oversized, Err: fmt.Errorf("dropped a datagram of over %d bytes, the most that a tunnel carries", maxSize)})
	})
	batch := socket.NewBatch(readBatchSize, maxSize+1) // the extra byte detects an oversized datagram
	var count int
	queueBatch := func() {
		for _, datagram := range batch[:count] {
			channel, ok := selectChannel(datagram.Remote)
			if ok && len(datagram.Data) > maxSize {
				warnOversized()
			} else if ok {
				_ = p.conn.TrySend(datagram.Data, wire.Unreliable.Numbered(channel)) // fails only once the connection has ended
			}
		}
	}
	for {
		var err error
		count, err = local.Read(batch)
		if err != nil {
			return
		}
		p.conn.Batch(queueBatch)
	}
}

// A datagramWriter writes datagrams to a game, reusing one packet descriptor.
type datagramWriter [1]socket.Packet

func (w *datagramWriter) writeDatagram(local socket.Conn, game netip.AddrPort, datagram []byte) error {
	w[0] = socket.Packet{Data: datagram, Remote: game}
	return local.Write(w[:])
}
