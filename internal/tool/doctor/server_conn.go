package doctor

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A handshakeResult is the result of connecting to the server over one transport.
type handshakeResult struct {
	// linked reports whether the server authenticated itself and accepted the client.
	linked bool
	err    error

	serverAddr, observed netip.AddrPort
	secondPort           uint16
	rtt                  time.Duration
}

// A serverConn is a signaling connection over the only socket of a socketGroup. It uses the same
// client as a player does.
type serverConn struct {
	*socketGroup
	client *signaling.Client
	stream bool
}

// newServerConn takes ownership of s. If addrs is empty, the socket of s is a stream to server.
func newServerConn(s *socketGroup, server wire.ServerURL, addrs []netip.AddrPort) *serverConn {
	now := time.Now()
	v := &serverConn{socketGroup: s, stream: len(addrs) == 0}
	v.client = signaling.New(now, signaling.Config{
		Identity: link.NewIdentity(), Root: server.Root,
		Send: func(to netip.AddrPort, packet []byte) { s.sendPacket(0, to, packet) },
	})
	v.client.SetAddrs(now, addrs)
	v.client.SetStream(now, v.stream)
	return v
}

func (v *serverConn) close() {
	v.client.Close(time.Now())
	v.socketGroup.close()
}

func (v *serverConn) handleTimeout(now time.Time) time.Time {
	v.client.Advance(now)
	return v.client.Deadline()
}

// handlePacket passes packet to the client, and reports whether it is an authenticated packet of the
// link.
func (v *serverConn) handlePacket(now time.Time, packet socket.Packet) bool {
	if v.stream {
		packet.Remote = signaling.Stream
	}
	header, err := wire.ParseHeader(packet.Data)
	return err == nil && v.client.Receive(now, packet.Remote, header, packet.Data) == nil && header.Type >= wire.TypeSealed
}

// performHandshake establishes the link. A response with a wrong key does not end the attempt, since
// an on-path attacker could have sent it.
func (v *serverConn) performHandshake(ctx context.Context) handshakeResult {
	err := v.runProbe(ctx, probe{v.handleTimeout, func(now time.Time, packet socket.Packet) bool {
		return v.handlePacket(now, packet) && v.client.ReflexiveAddr().IsValid()
	}})
	if err != nil {
		return handshakeResult{err: cmp.Or(v.client.LastHandshakeError(), v.sendErr, err)}
	}
	via, _ := v.client.ActivePath()
	return handshakeResult{linked: true, serverAddr: via, observed: v.client.ReflexiveAddr(), secondPort: v.client.SecondPort(), rtt: v.client.RTT()}
}

// probeUnsolicited asks the server to send from its second port. This socket has never sent to that
// port, so a NAT or firewall treats the packet as unsolicited.
func (v *serverConn) probeUnsolicited(ctx context.Context, c handshakeResult) outcome {
	if c.secondPort == 0 {
		return untested
	}
	second, unsolicited := netip.AddrPortFrom(c.serverAddr.Addr(), c.secondPort), newRetransmitter(v.client.RequestSecondPortAck)
	return v.runWithTimeout(ctx, c.rtt, probe{
		func(now time.Time) time.Time { return timer.Earliest(unsolicited(now), v.handleTimeout(now)) },
		func(now time.Time, packet socket.Packet) bool {
			return v.handlePacket(now, packet) && packet.Remote == second
		},
	})
}
