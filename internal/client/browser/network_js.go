package browser

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/warmup"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

var errNoTCP = fmt.Errorf("a page cannot use TCP: %w", errors.ErrUnsupported)

var warmUpOnce = sync.OnceValue(func() error { return warmup.SimulateJoin(time.Now()) })

// A Network is one endpoint's view of the Internet from a page. It implements [socket.StreamNetwork].
type Network struct {
	prepareOnce sync.Once

	mu sync.Mutex
	// hostNames holds each name that has been looked up. Its index determines its placeholder address.
	hostNames []string
	lastPort  uint16
	// mainSocket is the first socket, which is open until the endpoint stops.
	mainSocket *udpSocket
}

// NewNetwork returns a network for one endpoint.
func NewNetwork() *Network { return &Network{} }

// Lookup returns host if it is an IP address. A page cannot resolve names, so a name gets a placeholder
// in 240.0.0.0/4, which is reserved and never routed.
func (n *Network) Lookup(_ context.Context, host string) ([]netip.Addr, error) {
	return []netip.Addr{n.findAddr(host)}, nil
}

func (n *Network) findAddr(host string) netip.Addr {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Contains(n.hostNames, host) {
		n.hostNames = append(n.hostNames, host)
	}
	number := slices.Index(n.hostNames, host) + 1
	return netip.AddrFrom4([4]byte{240, byte(number >> 16), byte(number >> 8), byte(number)})
}

// DialStream opens a WebSocket to address, a host and port, inside TLS if secure. Its handshake request
// carries firstPacket, unless that is nil. The server's offer in it lets the first UDP socket reach that server.
func (n *Network) DialStream(ctx context.Context, address string, secure bool, firstPacket []byte) (socket.Conn, error) {
	conn, err := startWebSocket(address, secure, firstPacket)
	if err != nil {
		return nil, err
	}
	n.prepareOnce.Do(n.prepareWhileDialing)
	if err := conn.waitUntilOpen(ctx); err != nil {
		return nil, err
	}
	go n.receiveOffer(address, conn)
	return socket.NewStream(conn), nil
}

// prepareWhileDialing does the work that can overlap the first WebSocket's round trips.
func (n *Network) prepareWhileDialing() {
	n.mu.Lock()
	mainSocket := n.mainSocket
	n.mu.Unlock()
	if mainSocket != nil {
		context.AfterFunc(mainSocket.closed, startWakeups())
	}
	_ = warmUpOnce() // after a failure the join is only slower
}

// receiveOffer handles the offer from conn, the WebSocket to address. It first waits for the client's first
// message, which the creation of an RTCPeerConnection would delay by several milliseconds.
func (n *Network) receiveOffer(address string, conn *webSocketConn) {
	<-conn.written.Done()
	for {
		select {
		case text := <-conn.texts:
			if offer, err := wire.ParseChannelOffer(text); err == nil {
				n.handleOffer(address, offer)
			}
		case <-conn.ended.Done():
			return
		}
	}
}

// handleOffer passes on an offer from the WebSocket to address.
func (n *Network) handleOffer(address string, offer wire.ChannelOffer) {
	host, _, _ := net.SplitHostPort(address) // the WebSocket has opened
	literal, _ := netip.ParseAddr(host)
	offer.AddCandidate(literal)
	server := netip.AddrPortFrom(n.findAddr(host), offer.Port)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.mainSocket != nil {
		n.mainSocket.setOffer(server, offer.Parameters)
	}
}

// ListenUDP returns a socket that exchanges packets with the servers that have sent an offer, if it is the
// network's first. All other packets are dropped.
func (n *Network) ListenUDP(local netip.AddrPort) (socket.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if local.Port() == 0 {
		n.lastPort = max(n.lastPort+1, 1)
		local = netip.AddrPortFrom(local.Addr(), n.lastPort)
	}
	conn := newUDPSocket(local)
	if n.mainSocket == nil {
		n.mainSocket = conn
	}
	return conn, nil
}

// ListenTCP always fails.
func (*Network) ListenTCP(netip.AddrPort) (net.Listener, error) { return nil, errNoTCP }

// DialTCP always fails.
func (*Network) DialTCP(context.Context, netip.AddrPort) (net.Conn, error) { return nil, errNoTCP }

// Addrs returns no address, because a page cannot read the machine's.
func (*Network) Addrs() ([]netip.Prefix, error) { return nil, nil }

// Watch waits until ctx ends, because the result of Addrs never changes.
func (*Network) Watch(ctx context.Context, _ func()) { <-ctx.Done() }
