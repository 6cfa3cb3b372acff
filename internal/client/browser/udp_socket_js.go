package browser

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A udpSocket sends each packet on the data channel of its destination, and drops it if there is none.
type udpSocket struct {
	local netip.AddrPort
	// inbound is unbuffered, because each channel has its own queue.
	inbound chan socket.Packet
	closed  context.Context
	cancel  context.CancelFunc

	mu       sync.Mutex
	channels map[netip.AddrPort]*serverChannel
}

func newUDPSocket(local netip.AddrPort) *udpSocket {
	s := &udpSocket{local: local, inbound: make(chan socket.Packet), channels: map[netip.AddrPort]*serverChannel{}}
	s.closed, s.cancel = context.WithCancel(context.Background())
	return s
}

// setOffer records how to open a channel to the server whose UDP address is server.
func (s *udpSocket) setOffer(server netip.AddrPort, offer datachannel.Parameters) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channels[server] == nil {
		s.channels[server] = &serverChannel{ctx: s.closed, deliver: func(packet []byte) {
			select {
			case s.inbound <- socket.Packet{Data: packet, Remote: server}:
			case <-s.closed.Done():
			}
		}}
	}
	s.channels[server].setOffer(offer)
}

func (s *udpSocket) Read(batch []socket.Packet) (int, error) {
	select {
	case packet := <-s.inbound:
		buffer := batch[0].Data[:cap(batch[0].Data)]
		batch[0] = socket.Packet{Data: buffer[:copy(buffer, packet.Data)], Remote: packet.Remote}
		return 1, nil
	case <-s.closed.Done():
		return 0, net.ErrClosed
	}
}

func (s *udpSocket) Write(batch []socket.Packet) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, packet := range batch {
		if channel := s.channels[packet.Remote]; channel != nil {
			channel.sendPacket(packet.Data)
		}
	}
	return nil
}

func (s *udpSocket) LocalAddr() netip.AddrPort { return s.local }

func (s *udpSocket) Close() error {
	s.cancel()
	return nil
}
