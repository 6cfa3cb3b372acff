package tunnel

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
)

// A game finds servers on a LAN in one of two ways. Its client broadcasts a query, which a
// queryForwarder passes to the host's queryResponder. Or its server broadcasts an announcement,
// which the host passes to each joiner's announcementWriter.

// MaxDiscoveryAddresses is how many broadcast or multicast addresses a tunnel may be given.
const MaxDiscoveryAddresses = 8

// The types of a discoveryMessage.
const (
	typeQuery messageType = 16 + iota
	typeQueryResponse
	typeAnnouncement
)

const (
	discoveryHeaderSize = 5
	// maxDiscoveryPayload is the longest query, response or announcement that is carried.
	maxDiscoveryPayload = link.MaxUnreliable - discoveryHeaderSize
)

// A discoveryMessage is a datagram of LAN discovery, on typedDatagramChannel.
type discoveryMessage struct {
	// gamePort is the shared UDP port to which a query goes, or from which a response or an
	// announcement comes. It is 0 for an announcement from any other port.
	gamePort uint16
	// recipient is the index of the querying socket, or the destination port of an announcement.
	recipient uint16
	payload   []byte
}

func (m discoveryMessage) encodeMessage(kind messageType) []byte {
	return append(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16([]byte{kind}, m.gamePort), m.recipient), m.payload...)
}

func parseDiscoveryMessage(body []byte) (discoveryMessage, error) {
	if len(body) < discoveryHeaderSize-1 {
		return discoveryMessage{}, errTruncated
	}
	return discoveryMessage{binary.BigEndian.Uint16(body), binary.BigEndian.Uint16(body[2:]), body[4:]}, nil
}

// sendDiscovery sends message unreliably. That fails only once the connection has ended.
func (p *peer) sendDiscovery(kind messageType, message discoveryMessage) {
	_ = p.conn.TrySend(message.encodeMessage(kind), typedDatagramChannel)
}

// startDiscovery starts to carry LAN discovery for the ports in bound, with the additional addresses
// in discovery. It must be called by the goroutine that reads the connection.
func (p *peer) startDiscovery(bound map[Port]*binding, discovery []netip.AddrPort) {
	announcements := &announcementWriter{peer: p, bound: bound, discovery: discovery, started: time.Now()}
	p.handlers[typeAnnouncement] = announcements.handleAnnouncement
	p.handlers[typeQueryResponse] = startQueryForwarder(p, bound, discovery).handleResponse
}

// CheckDiscoveryAddresses returns an error unless each of addresses is an IPv4 multicast group or
// 255.255.255.255, with an unprivileged port.
func CheckDiscoveryAddresses(addresses []netip.AddrPort) error {
	if len(addresses) > MaxDiscoveryAddresses {
		return fmt.Errorf("there are %d discovery addresses; the limit is %d", len(addresses), MaxDiscoveryAddresses)
	}
	for _, address := range addresses {
		ip := address.Addr()
		if !ip.Is4() || !ip.IsMulticast() && ip != socket.LimitedBroadcast || address.Port() < firstUnprivilegedPort {
			return fmt.Errorf("the discovery address is %v; expected an IPv4 multicast group or %v, and a port from %d", address, socket.LimitedBroadcast, firstUnprivilegedPort)
		}
	}
	return nil
}

// selectDiscoveryIPs returns the IP addresses of those of addresses that have port.
func selectDiscoveryIPs(addresses []netip.AddrPort, port uint16) (ips []netip.Addr) {
	for _, address := range addresses {
		if address.Port() == port && !slices.Contains(ips, address.Addr()) {
			ips = append(ips, address.Addr())
		}
	}
	return ips
}

// readDiscoveryDatagrams calls handle with each datagram from conn that is within
// maxDiscoveryPayload, and closes conn when ctx ends.
func readDiscoveryDatagrams(ctx context.Context, conn socket.Conn, handle func(socket.Packet)) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	batch := socket.NewBatch(1, maxDiscoveryPayload+1)
	for {
		if _, err := conn.Read(batch); err != nil {
			return
		}
		if len(batch[0].Data) <= maxDiscoveryPayload {
			handle(batch[0])
		}
	}
}
