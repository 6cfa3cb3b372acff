package signaling

import (
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A ServerTransport resolves a server's name and maintains the stream to it for one [Client], to which it passes the
// addresses, the stream's state and the packets received on the stream.
type ServerTransport interface {
	Send(to netip.AddrPort, packet []byte)
	// Keep opens or closes the stream according to needsStream. A new generation requests a new lookup and
	// dial.
	Keep(now time.Time, needsStream bool, generation int)
}

// A ClusterClient is an endpoint's connection to the cluster behind a server URL. Each session is on one node,
// to which the others redirect. A Service keeps a [Client] for each node in use, which is nearly always
// one, and routes each request. Its owner drives it like a Client.
type ClusterClient struct {
	config  Config
	url     wire.ServerURL
	connect func(wire.ServerURL, *Client) ServerTransport

	// nodes is never empty. Requests without a route go to the first.
	nodes []*nodeClient
	routes
}

// A nodeClient is the connection to one node.
type nodeClient struct {
	*Client
	transport ServerTransport
	// isPinned is set if transport resolves the name of nodeURL, and not the cluster's shared name.
	isPinned bool
	// nodeURL is zero until a node of a cluster has identified itself.
	nodeURL wire.ServerURL
	// routeCount is the number of handles and pairs that are routed to this node.
	routeCount       int
	handledLinkCount int
}

// NewClusterClient starts connecting to url, over a transport that connect returns. config.Send is not used.
func NewClusterClient(now time.Time, url wire.ServerURL, config Config, connect func(wire.ServerURL, *Client) ServerTransport) *ClusterClient {
	s := &ClusterClient{config: config, url: url, connect: connect, routes: newRoutes()}
	s.addNode(now, url)
	return s
}

func (s *ClusterClient) addNode(now time.Time, url wire.ServerURL) *nodeClient {
	node, config := &nodeClient{}, s.config
	config.Send = func(to netip.AddrPort, packet []byte) { node.transport.Send(to, packet) }
	node.Client = New(now, config)
	node.transport = s.connect(url, node.Client)
	s.nodes = append(s.nodes, node)
	return node
}

// ensureNode returns the client of the node with nodeURL, and creates it if needed.
func (s *ClusterClient) ensureNode(now time.Time, nodeURL wire.ServerURL) *nodeClient {
	if i := slices.IndexFunc(s.nodes, func(node *nodeClient) bool { return node.nodeURL == nodeURL }); i >= 0 {
		return s.nodes[i]
	}
	node := s.addNode(now, nodeURL)
	node.isPinned, node.nodeURL = true, nodeURL
	return node
}

// ensureUnpinnedNode returns a client that may connect to any node, and creates it if needed.
func (s *ClusterClient) ensureUnpinnedNode(now time.Time) *nodeClient {
	if i := slices.IndexFunc(s.nodes, func(node *nodeClient) bool { return !node.isPinned }); i >= 0 {
		return s.nodes[i]
	}
	return s.addNode(now, s.url)
}

// handleNodeIdentity records that node is connected to nodeURL, and merges it with any other client of
// that node. A node distinguishes links by address, so there must be only one.
func (s *ClusterClient) handleNodeIdentity(now time.Time, node *nodeClient, nodeURL wire.ServerURL) {
	i := slices.IndexFunc(s.nodes, func(other *nodeClient) bool { return other != node && other.nodeURL == nodeURL })
	node.nodeURL = nodeURL
	if i < 0 {
		return
	}
	if other := s.nodes[i]; other.IsResponsive(now) {
		s.mergeNode(now, node, other)
	} else {
		s.mergeNode(now, other, node)
	}
}

// mergeNode moves all routes and listeners of from to to, and closes from.
func (s *ClusterClient) mergeNode(now time.Time, from, to *nodeClient) {
	s.moveAll(now, from, to)
	if from == s.nodes[0] {
		s.needsResend = true // searches were sent to that node
	}
	from.Close(now)
	from.transport.Keep(now, false, from.LookupCount())
	s.nodes = slices.DeleteFunc(s.nodes, func(node *nodeClient) bool { return node == from })
}

// removeUnusedNodes closes the clients of pinned nodes that are unresponsive, and of nodes without routes
// or listeners.
func (s *ClusterClient) removeUnusedNodes(now time.Time) {
	for i, node := range slices.Backward(s.nodes) {
		switch {
		case node.isPinned && timer.IsDue(now, node.responseDeadline()):
			s.mergeNode(now, node, s.ensureUnpinnedNode(now))
		case len(s.nodes) > 1 && node.routeCount+len(node.hosts) == 0:
			s.mergeNode(now, node, s.nodes[(i+1)%len(s.nodes)])
		}
	}
}

// Next returns the next message from any node.
func (s *ClusterClient) Next(now time.Time) (wire.ServerMessage, bool) {
	for i := 0; i < len(s.nodes); i++ {
		node := s.nodes[i]
		if node.handledLinkCount != node.LinkCount() {
			node.handledLinkCount = node.LinkCount()
			if !node.isPinned {
				node.nodeURL = wire.ServerURL{}
			}
			s.markForResend(node)
		}
		if serverMessage, ok := node.Next(now); ok && s.routeServerMessage(now, node, &serverMessage) {
			return serverMessage, true
		} else if ok {
			i = -1 // s.nodes may have changed
		}
	}
	s.removeUnusedNodes(now)
	return wire.ServerMessage{}, false
}

// Advance is [Client.Advance] at every node.
func (s *ClusterClient) Advance(now time.Time) {
	for _, node := range s.nodes {
		node.Advance(now)
		node.transport.Keep(now, node.ShouldKeepStream(now), node.LookupCount())
	}
}

// Deadline returns when to call [ClusterClient.Next] and [ClusterClient.Advance] next.
func (s *ClusterClient) Deadline() (deadline time.Time) {
	for _, node := range s.nodes {
		deadline = timer.Earliest(deadline, node.Deadline())
		if node.isPinned {
			deadline = timer.Earliest(deadline, node.responseDeadline())
		}
	}
	return deadline
}

// IsResponsive reports whether any node has a link and has responded since its last timeout.
func (s *ClusterClient) IsResponsive(now time.Time) bool {
	return slices.ContainsFunc(s.nodes, func(node *nodeClient) bool { return node.IsResponsive(now) && !node.hasTimedOut })
}

// IsServer reports whether addr is one of a node's UDP addresses.
func (s *ClusterClient) IsServer(addr netip.AddrPort) bool {
	return slices.ContainsFunc(s.nodes, func(node *nodeClient) bool { return node.IsServer(addr) })
}

// Receive is [Client.Receive], for whichever link the packet is on.
func (s *ClusterClient) Receive(now time.Time, from netip.AddrPort, header wire.Header, packet []byte) error {
	i := slices.IndexFunc(s.nodes, func(node *nodeClient) bool { return node.ownsLinkID(header.Link) })
	return s.nodes[max(i, 0)].Receive(now, from, header, packet)
}

// PrimaryClient returns the client that gets requests without a route. Its reflexive address is the one to use.
func (s *ClusterClient) PrimaryClient() *Client { return s.nodes[0].Client }

// SetToken replaces Config.Token with token, and sends it to every node.
func (s *ClusterClient) SetToken(token string) {
	s.config.Token = token
	for _, node := range s.nodes {
		node.config.Token = token
		node.sendToken()
	}
}

// CheckLiveness is [Client.CheckLiveness] at every node.
func (s *ClusterClient) CheckLiveness(now time.Time) {
	for _, node := range s.nodes {
		node.CheckLiveness(now)
	}
}

// RetryNow is [Client.RetryNow] at every node.
func (s *ClusterClient) RetryNow(now time.Time) {
	for _, node := range s.nodes {
		node.RetryNow(now)
	}
}

// Close is [Client.Close] at every node.
func (s *ClusterClient) Close(now time.Time) {
	for _, node := range s.nodes {
		node.Close(now)
	}
}
