package traversal

import (
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Socket identifies one of an endpoint's UDP sockets.
type Socket uint32

// MainSocket is the socket whose address the server observes. All others are auxiliary.
const MainSocket Socket = 0

// holePunchTTL lets a hole-punch packet cross up to three NATs on the sender's side.
const holePunchTTL = 4

// A socketSet counts the references to an agent's auxiliary sockets. A round of
// port prediction holds one on each socket that it opened, and a candidate pair
// holds one on its socket, so a socket that found a path outlives its round.
type socketSet struct {
	env             Env
	linkID          wire.LinkID
	referenceCounts map[Socket]int // nil while it is empty
}

// openSocket opens an auxiliary socket with one reference and returns it with its local port.
func (s *socketSet) openSocket() (Socket, uint16, error) {
	socket, port, err := s.env.OpenSocket()
	if err == nil {
		s.retainSocket(socket)
	}
	return socket, port, err
}

// retainSocket adds a reference to socket. MainSocket and ChannelSocket are not counted.
func (s *socketSet) retainSocket(socket Socket) {
	if socket == MainSocket || socket == ChannelSocket {
		return
	}
	if s.referenceCounts == nil {
		s.referenceCounts = map[Socket]int{}
	}
	s.referenceCounts[socket]++
}

// releaseSocket drops a reference to socket and closes it if that was the last.
// MainSocket and ChannelSocket are never closed.
func (s *socketSet) releaseSocket(socket Socket) {
	if socket == MainSocket || socket == ChannelSocket {
		return
	}
	s.referenceCounts[socket]--
	if s.referenceCounts[socket] > 0 {
		return
	}
	delete(s.referenceCounts, socket)
	if len(s.referenceCounts) == 0 {
		s.referenceCounts = nil // a map does not shrink, and a round may have opened over a hundred sockets
	}
	s.env.CloseSocket(socket)
}

// sendHolePunch sends a packet from socket to remote that creates a mapping in
// the local NATs. With a low ttl it expires before it reaches the remote NAT,
// which might otherwise assign the peer's port to this unsolicited flow.
func (s *socketSet) sendHolePunch(socket Socket, remote netip.AddrPort, ttl uint8) {
	s.env.SendRaw(socket, remote, wire.Header{Type: wire.TypeHolePunch, Link: s.linkID}.Append(nil), ttl)
}
