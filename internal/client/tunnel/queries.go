package tunnel

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A queryForwarder passes the queries that the joiner's game broadcasts to the host, and writes the responses back.
type queryForwarder struct {
	peer  *peer
	bound map[Port]*binding
	// clients numbers the sockets that send queries.
	clients flowTable
	writer  datagramWriter
}

// startQueryForwarder forwards the broadcasts to the local port of each UDP port in bound, and the
// multicasts to those of discovery that have such a port.
func startQueryForwarder(p *peer, bound map[Port]*binding, discovery []netip.AddrPort) *queryForwarder {
	f := &queryForwarder{peer: p, bound: bound, clients: flowTable{channels: channelRange{0, maxFlows}}}
	var subscriptions []broadcastSubscription
	for port, b := range bound {
		// The host's port number is left alone where it differs, since the game's client may bind it.
		localPort := b.address.Port()
		if port.Protocol != UDP || !b.address.Addr().IsLoopback() {
			continue
		}
		groups := slices.DeleteFunc(selectDiscoveryIPs(discovery, localPort), func(ip netip.Addr) bool { return ip == socket.LimitedBroadcast || ip == socket.AllHosts })
		subscriptions = append(subscriptions, broadcastSubscription{
			port: localPort, destinations: append(groups, socket.LimitedBroadcast, socket.AllHosts),
			handle: func(query socket.Packet) { f.forwardQuery(port.Number, query) },
		})
	}
	listenForOwnBroadcasts(p.ctx, &p.workers, subscriptions)
	return f
}

func (f *queryForwarder) forwardQuery(gamePort uint16, query socket.Packet) {
	index, ok := f.clients.assignChannel(time.Now(), flow{source: query.Remote})
	if ok {
		f.peer.sendDiscovery(typeQuery, discoveryMessage{gamePort, uint16(index), query.Data})
	}
}

// handleResponse writes the response in body to the socket that sent the query. It comes from the
// local port of the responding game port, which the game then lists as the server's address.
func (f *queryForwarder) handleResponse(_ wire.Channel, body []byte) error {
	response, err := parseDiscoveryMessage(body)
	client, isKnown := f.clients.findFlow(uint8(min(response.recipient, maxFlows)))
	if b := f.bound[Port{UDP, response.gamePort}]; isKnown && b != nil {
		_ = f.writer.writeDatagram(b.udp[0], socket.SelectLocalReplyAddress(client.source), response.payload) // a client that has quit misses it
	}
	return err
}

// A queryResponder passes one joiner's queries to the host's game, and returns the responses. Its
// sockets are not connected, because a game may respond from another of its ports. It belongs to the
// goroutine that reads the connection.
type queryResponder struct {
	guest   *guest
	sockets [maxFlows]socket.Conn
	writer  datagramWriter
}

func (r *queryResponder) handleQuery(_ wire.Channel, body []byte) error {
	query, err := parseDiscoveryMessage(body)
	host := r.guest.host
	index := slices.Index(host.ports, Port{UDP, query.gamePort})
	if err != nil || index < 0 || query.recipient >= maxFlows {
		return err
	}
	route := host.targets[index][0]
	if r.sockets[query.recipient] == nil {
		r.sockets[query.recipient] = r.openSocket(route, query.recipient)
	}
	if conn := r.sockets[query.recipient]; conn != nil {
		_ = r.writer.writeDatagram(conn, route.address, query.payload) // the client repeats its query
	}
	return nil
}

// openSocket returns a socket that reaches route and forwards the game's responses to recipient, or nil.
func (r *queryResponder) openSocket(route route, recipient uint16) socket.Conn {
	g := r.guest
	udp, err := socket.ListenUDPConn("udp", cmp.Or(route.selectSource(g.address), selectQuerySource(route.address.Addr())))
	if err != nil {
		return nil
	}
	conn, err := wrapGameSocket(udp, nil)
	if err != nil {
		return nil
	}
	g.workers.Go(func() {
		readDiscoveryDatagrams(g.ctx, conn, func(response socket.Packet) {
			if slices.Contains(g.host.shared, SharedPort{UDP, response.Remote}) {
				g.sendDiscovery(typeQueryResponse, discoveryMessage{response.Remote.Port(), recipient, response.Data})
			}
		})
	})
	return conn
}

// selectQuerySource returns the local address from which to reach game, where the player's own cannot.
func selectQuerySource(game netip.Addr) netip.AddrPort {
	if game.IsLoopback() {
		return netip.AddrPortFrom(game, 0)
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
}
