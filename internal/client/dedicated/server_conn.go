package dedicated

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// interruptionTimeout is how long a client may send nothing before its status becomes interrupted.
	interruptionTimeout = 2 * signaling.IdleInterval
	// heartbeatInterval can be long, because a client that receives nothing sends heartbeats by itself.
	heartbeatInterval = 15 * time.Second
	// maxBytesBeforeAdmission bounds what a client may send before it is admitted.
	maxBytesBeforeAdmission = 32 << 10
)

// An admissionState is how far a client has got in being admitted.
type admissionState uint8

const (
	awaitingRequest admissionState = iota
	awaitingAdmit                  // Config.Admit has not returned
	admitted
	refused
)

// A serverConn is the [endpoint.Transport] at the server's end.
type serverConn struct {
	acceptor *serverPort
	conn     *endpoint.Conn
	// link becomes conn's once the client has received its admission.
	link *link.Link
	// origin is the client's last validated address, and the only one that data is sent to.
	origin acceptor.FiveTuple
	state  admissionState
	// releaseLink returns the link to the acceptor's limits.
	releaseLink func()
}

func newServerConn(now time.Time, a *serverPort, origin acceptor.FiveTuple, established *link.Link, releaseLink func()) *serverConn {
	s := &serverConn{acceptor: a, link: established, origin: origin, releaseLink: releaseLink}
	s.conn = a.endpoint.AddConn(now, established.ID(), "", s)
	s.conn.SetPeer(established.Peer(), "")
	s.sendHeartbeatAck()
	return s
}

func (s *serverConn) Receive(now time.Time, from acceptor.FiveTuple, packet []byte) error {
	// Most packets from a client leave the link with nothing to send, so the connection need not be advanced.
	isFastPath := link.HasNoAckFlag(packet) && s.conn.Status().Path == traversal.Direct && s.link.Flushed()
	encodedDatagram, err := s.link.Unpack(now, packet)
	if err != nil {
		return err
	}
	s.conn.SetLastReceived(now)
	if isFastPath {
		s.conn.NotifyReadable()
		return nil
	}
	s.conn.MarkDirty()
	if encodedDatagram != nil {
		return s.handleHeartbeat(now, from, encodedDatagram)
	}
	return nil
}

// handleHeartbeat responds to a heartbeat, or challenges the client to validate a new address.
func (s *serverConn) handleHeartbeat(now time.Time, from acceptor.FiveTuple, encodedDatagram []byte) error {
	datagram, err := wire.Decode[wire.ServerControlDatagram](encodedDatagram)
	if err != nil || datagram.Heartbeat == nil {
		return err
	}
	if from != s.origin {
		if challenge := s.acceptor.secrets.ValidateAddress(s.conn.ID(), from.Remote, from.IsStream, datagram.Heartbeat.Cookie); challenge != nil {
			if len(challenge) <= len(encodedDatagram) { // no amplification towards an unvalidated address
				s.sendControlDatagram(from, challenge)
			}
			return nil
		}
		s.origin = from
		s.link.PathChanged(now, s.link.Stats().RTT)
	}
	if datagram.Heartbeat.RequestAck {
		s.sendHeartbeatAck()
	}
	return nil
}

func (s *serverConn) sendHeartbeatAck() {
	ack := wire.HeartbeatAck{ReflexiveAddr: wire.Addr{AddrPort: s.origin.Remote}, HeartbeatMillis: uint32(heartbeatInterval.Milliseconds())}
	s.sendControlDatagram(s.origin, wire.Encode(wire.ServerControlDatagram{HeartbeatAck: &ack}))
}

func (s *serverConn) sendControlDatagram(to acceptor.FiveTuple, datagram []byte) {
	sockets := s.acceptor.endpoint.Sockets()
	sockets.SendTo(to, s.link.SealControlDatagram(sockets.ControlDatagramBuffer(), datagram))
}

func (s *serverConn) Advance(now time.Time) time.Time {
	conn, sockets := s.conn, s.acceptor.endpoint.Sockets()
	if conn.IsJoining() {
		s.advanceAdmission(now)
	}
	if conn.IsRemoved() {
		return time.Time{}
	}
	for {
		packet := conn.AckLimiter().Pack(s.link, now, ackInterval, sockets.PacketBuffer())
		if packet == nil {
			break
		}
		sockets.SendTo(s.origin, packet)
	}
	if conn.IsJoining() {
		return timer.Earliest(s.link.Deadline(), conn.JoinDeadline())
	}
	interruptedAt := conn.LastReceived().Add(interruptionTimeout)
	isInterrupted := !now.Before(interruptedAt)
	conn.SetStatus(describeStatus(isInterrupted, s.origin.IsStream))
	if isInterrupted {
		return s.link.Deadline()
	}
	return timer.Earliest(s.link.Deadline(), interruptedAt)
}

// advanceAdmission takes the client through the admission states. The connection opens only
// once the client has received its admission, so that no application message can overtake that.
func (s *serverConn) advanceAdmission(now time.Time) {
	_, isClosed := s.link.Closed()
	isFlushed := s.link.Flushed()
	isOverLimit := s.state != admitted && s.link.Stats().BytesReceived > maxBytesBeforeAdmission
	switch {
	case s.state == admitted && (isFlushed || s.link.Readable()):
		s.conn.Open(now, s.link)
	case s.state == refused && isFlushed, isClosed, isOverLimit, !now.Before(s.conn.JoinDeadline()):
		s.conn.Remove(now, endpoint.ErrRefused)
	case s.state == awaitingRequest:
		if message, ok := s.link.Next(); ok {
			s.handleAdmissionRequest(now, message.Data)
		}
	}
}

func (s *serverConn) handleAdmissionRequest(now time.Time, encoded []byte) {
	current := s.acceptor.listener
	request, err := wire.Decode[wire.AdmissionRequest](encoded)
	status := wire.Status{Code: wire.StatusRefused, Detail: endpoint.ReasonNotAccepting}
	if err == nil && current.queue.HasBacklogRoom() {
		status = s.acceptor.checkAdmission(now, s.origin.Remote.Addr(), request)
	}
	if status == lobby.Allowed {
		status = current.ReserveSlot(s.conn)
	}
	if status == lobby.Allowed {
		s.conn.ReserveBacklog(current.queue)
		if s.acceptor.endpoint.Config().Admit != nil {
			s.state = awaitingAdmit
			s.conn.RunAdmit(s.conn.Peer(), s.sendDecision)
			return
		}
	}
	s.sendDecision(now, status)
}

func (s *serverConn) sendDecision(now time.Time, status wire.Status) {
	s.state = admitted
	if status != lobby.Allowed {
		s.state = refused
		s.conn.ReleaseSlot()
	}
	_ = s.link.Send(now, wire.Reliable, wire.Encode(status)) // fails only if the client has closed the link
	s.conn.MarkDirty()
}

// DiagnoseJoin returns the error with which every unfinished admission ends.
func (*serverConn) DiagnoseJoin(time.Time) error { return endpoint.ErrRefused }

func (s *serverConn) IdleRTT() time.Duration { return s.link.Stats().RTT }

// OnNetworkChange does nothing, because it is the client that chooses the path.
func (*serverConn) OnNetworkChange(time.Time) {}

func (*serverConn) OnLinkClosed() {}

func (s *serverConn) Release(time.Time) {
	s.link.ReleaseKeepingReadable()
	s.releaseLink()
}
