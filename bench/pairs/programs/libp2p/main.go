// Libp2p carries an echo game over go-libp2p, with circuit relay v2 and DCUtR. The server and the host each
// print one line when ready: the comma-separated multiaddresses that the other roles take as SERVER and HOST.
//
//	libp2p serve IP
//	libp2p host SERVER
//	libp2p join SERVER HOST GAME-ADDRESS datagrams|streams
package main

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// holePunchTimeout lets DCUtR make all three of its attempts within the benchmark's 10 s. The default is 10 s each.
const holePunchTimeout = 2 * time.Second

func main() {
	// The lab's public addresses are in the documentation ranges, which this list marks as unroutable.
	manet.Unroutable4 = nil
	// By default a dial that fails during a change of network is not repeated for 5 s.
	swarm.BackoffBase, swarm.BackoffCoef = 0, 0
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "serve":
		runServer(args[1])
	case len(args) == 2 && args[0] == "host":
		runHost(parseServer(args[1]))
	case len(args) == 5 && args[0] == "join":
		runJoiner(parseServer(args[1]), parsePeer(args[2]), netip.MustParseAddrPort(args[3]), args[4] == "datagrams")
	default:
		log.Fatal("usage: libp2p serve IP | host SERVER | join SERVER HOST GAME-ADDRESS datagrams|streams")
	}
	select {}
}

// A server is two peers. A player learns its external QUIC address from the relay and its external TCP
// address from the observer, so that DCUtR can punch both transports.
type server struct{ relay, observer peer.AddrInfo }

func parseServer(addresses string) server {
	relayAddress, observerAddress, _ := strings.Cut(addresses, ",")
	return server{parsePeer(relayAddress), parsePeer(observerAddress)}
}

func runServer(ip string) {
	relayNode := must(libp2p.New(libp2p.ListenAddrStrings("/ip4/" + ip + "/udp/4001/quic-v1")))
	// By default a circuit ends after 2 minutes or 128 KiB.
	must(relay.New(relayNode, relay.WithInfiniteLimits()))
	observer := must(libp2p.New(libp2p.ListenAddrStrings("/ip4/" + ip + "/tcp/4001")))
	fmt.Println(formatPeer(relayNode.ID(), relayNode.Addrs()) + "," + formatPeer(observer.ID(), observer.Addrs()))
}

// newPlayer returns a node that punches holes, dials all addresses at once, and is connecting to s.observer.
func newPlayer(s server, options ...libp2p.Option) host.Host {
	node := must(libp2p.New(append(options,
		libp2p.ListenAddrStrings("/ip4/0.0.0.0/udp/0/quic-v1", "/ip4/0.0.0.0/tcp/0"),
		libp2p.EnableHolePunching(holepunch.DirectDialTimeout(holePunchTimeout)),
		libp2p.SwarmOpts(swarm.WithDialRanker(swarm.NoDelayDialRanker)),
		libp2p.DisableMetrics())...))
	go func() { check(node.Connect(context.Background(), s.observer)) }()
	return node
}

// runHost echoes every message. It prints its circuit address and its public addresses once it has a reservation.
func runHost(s server) {
	node := newPlayer(s, libp2p.ForceReachabilityPrivate(), libp2p.EnableAutoRelayWithStaticRelays([]peer.AddrInfo{s.relay}))
	node.SetStreamHandler(gameProtocol, func(stream network.Stream) { echoMessages(newStreamChannel(stream)) })
	node.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) {
		if datagrams, ok := newDatagramChannel(conn); ok {
			go echoMessages(datagrams)
		}
	}})
	for !slices.ContainsFunc(node.Addrs(), isRelayed) {
		time.Sleep(10 * time.Millisecond)
	}
	addresses := slices.Concat(node.Addrs(), must(node.Network().InterfaceListenAddresses()))
	fmt.Println(formatPeer(node.ID(), multiaddr.FilterAddrs(addresses, manet.IsPublicAddr)))
}

func isRelayed(address multiaddr.Multiaddr) bool {
	_, err := address.ValueForProtocol(multiaddr.P_CIRCUIT)
	return err == nil
}

func formatPeer(id peer.ID, addresses []multiaddr.Multiaddr) string {
	var texts []string
	for _, address := range must(peer.AddrInfoToP2pAddrs(&peer.AddrInfo{ID: id, Addrs: addresses})) {
		texts = append(texts, address.String())
	}
	return strings.Join(texts, ",")
}

// parsePeer is the inverse of formatPeer.
func parsePeer(text string) peer.AddrInfo {
	var addresses []multiaddr.Multiaddr
	for address := range strings.SplitSeq(text, ",") {
		addresses = append(addresses, must(multiaddr.NewMultiaddr(address)))
	}
	return must(peer.AddrInfosFromP2pAddrs(addresses...))[0]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
