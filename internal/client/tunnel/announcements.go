package tunnel

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// announcementRate limits what a host can make a joiner write. Games announce about once a second.
var announcementRate = ratelimit.Rate{PerSecond: 10, Burst: 20}

// ForwardAnnouncements passes what programs on this machine send to discovery on to every player,
// until ctx ends. It skips an address whose port is shared, since the game receives queries there.
// The sockets are open when it returns, and workers is done when they are closed.
func (h *Host) ForwardAnnouncements(ctx context.Context, workers *sync.WaitGroup, discovery []netip.AddrPort) {
	var subscriptions []broadcastSubscription
	for _, address := range discovery {
		port := address.Port()
		isSubscribed := slices.ContainsFunc(subscriptions, func(s broadcastSubscription) bool { return s.port == port })
		if !isSubscribed && !slices.Contains(h.ports, Port{UDP, port}) {
			subscriptions = append(subscriptions, broadcastSubscription{
				port: port, destinations: selectDiscoveryIPs(discovery, port),
				handle: func(announcement socket.Packet) { h.forwardAnnouncement(port, announcement) },
			})
		}
	}
	listenForOwnBroadcasts(ctx, workers, subscriptions)
}

func (h *Host) forwardAnnouncement(destinationPort uint16, announcement socket.Packet) {
	// Another world on this machine stays private.
	if destinationPort == MinecraftDiscovery.Port() && !slices.Contains(h.ports, Port{TCP, parseMinecraftAnnouncement(announcement.Data).port}) {
		return
	}
	message := discoveryMessage{recipient: destinationPort, payload: announcement.Data}
	if sourcePort := announcement.Remote.Port(); slices.Contains(h.ports, Port{UDP, sourcePort}) {
		message.gamePort = sourcePort
	}
	for _, entry := range h.roster.listEntries() {
		entry.guest.sendDiscovery(typeAnnouncement, message)
	}
}

// An announcementWriter writes the host's announcements to the joiner's game. It sends them to
// 127.0.0.1 and not to their multicast group, so that they stay off the LAN and name 127.0.0.1 as
// the server. It belongs to the goroutine that reads the connection.
type announcementWriter struct {
	peer  *peer
	bound map[Port]*binding
	// discovery has the only ports, other than Minecraft's, to which the host may write.
	discovery []netip.AddrPort
	started   time.Time
	tokens    ratelimit.Bucket
	// fallbackSocket is for announcements that do not come from a shared port.
	fallbackSocket socket.Conn
	writer         datagramWriter
}

func (w *announcementWriter) handleAnnouncement(_ wire.Channel, body []byte) error {
	message, err := parseDiscoveryMessage(body)
	payload, isAllowed := message.payload, len(selectDiscoveryIPs(w.discovery, message.recipient)) > 0
	if message.recipient == MinecraftDiscovery.Port() {
		payload, isAllowed = w.translateMinecraftPort(payload)
	}
	if !isAllowed || !w.tokens.Take(time.Since(w.started), announcementRate, 1) {
		return err
	}
	if conn := w.selectSocket(message.gamePort); conn != nil {
		_ = w.writer.writeDatagram(conn, netip.AddrPortFrom(ipv4Loopback, message.recipient), payload) // the game may not be searching
	}
	return nil
}

// translateMinecraftPort returns payload with the joiner's port in place of the host's, or false if it names no shared port.
func (w *announcementWriter) translateMinecraftPort(payload []byte) ([]byte, bool) {
	announcement := parseMinecraftAnnouncement(payload)
	b := w.bound[Port{TCP, announcement.port}]
	if b == nil {
		return nil, false
	}
	announcement.port = b.address.Port()
	return announcement.encodePayload(), true
}

// selectSocket returns the joiner's socket for gamePort, or else fallbackSocket, or nil if that cannot be opened.
func (w *announcementWriter) selectSocket(gamePort uint16) socket.Conn {
	if b := w.bound[Port{UDP, gamePort}]; b != nil {
		return b.udp[0]
	}
	if w.fallbackSocket == nil {
		conn, err := socket.System.ListenUDP(netip.AddrPortFrom(ipv4Loopback, 0))
		if err != nil {
			return nil
		}
		context.AfterFunc(w.peer.ctx, func() { conn.Close() })
		w.fallbackSocket = conn
	}
	return w.fallbackSocket
}
