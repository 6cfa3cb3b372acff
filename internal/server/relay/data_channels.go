package relay

import (
	"net"
	"net/netip"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/channels"
)

// A channelPort is the UDP port on which browsers open data channels.
type channelPort struct {
	transport *clientTransport
	handler   PacketHandler // may be nil
}

// newChannelListener returns a listener whose channels s serves like streams.
func newChannelListener(s *Server, config Config) *channels.Listener {
	hosts := config.PublicHosts
	if config.PublicIP.IsValid() {
		hosts = append([]string{config.PublicIP.String()}, hosts...)
	}
	if config.HandshakeDelay == nil {
		config.HandshakeDelay = func() time.Duration { return 0 }
	}
	return channels.NewListener(channels.Config{
		Network: config.Network, PublicHosts: hosts, MaxPerIP: config.MaxPerIP, Metrics: config.Metrics,
		UnderMemoryPressure: config.UnderMemoryPressure, HandshakeDelay: config.HandshakeDelay, Charge: s.chargeStreamQuota,
		Serve: func(conn socket.Conn) {
			s.serveStream(conn, s.channelPort.Load().handler, time.Now().Add(firstPacketTimeout))
		},
	})
}

// buildChannelOffer returns the offer for the WebSocket on conn, or "" if there is no UDP port.
func (s *Server) buildChannelOffer(conn net.Conn) (string, error) {
	port := s.channelPort.Load()
	if port == nil {
		return "", nil
	}
	return s.channels.BuildOffer(port.transport.conn.LocalAddr(), parseIP(conn.LocalAddr()), parseIP(conn.RemoteAddr()))
}

// parseIP returns the IP address in addr, which is that of a TCP connection.
func parseIP(addr net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(addr.String())
	return parsed.Addr().Unmap()
}

// acceptsChannels reports whether r reads the port of the data channels.
func (r *reader) acceptsChannels() bool {
	port := r.server.channelPort.Load()
	return port != nil && port.transport == r.transport
}

// handleConnectivityCheck reports whether packet, a Binding request that is decoded in r.message, is a
// data channel's ICE check. If so it queues any response.
func (r *reader) handleConnectivityCheck(packet *socket.Packet) bool {
	if !r.message.Contains(stun.AttrMessageIntegrity) || !r.acceptsChannels() {
		return false
	}
	response, isCheck := r.server.channels.HandleCheck(r.transport.port, packet)
	if response != nil {
		r.out.enqueuePacket(r.transport, clientAddressOf(packet), append(r.out.buffer, response...))
	}
	return isCheck
}
