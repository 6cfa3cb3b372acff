package lan

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// Wi-Fi does not retransmit broadcasts, so queries are repeated at queryInterval.
	queryInterval = 150 * time.Millisecond
	// A search for a game always takes all its rounds; one for a code ends at the first answer.
	gameRounds, codeRounds = 3, 12
	maxHosts               = 64
)

// FindGame returns the server URLs of up to 64 hosts of game on network. It takes 450 ms.
func FindGame(ctx context.Context, network socket.Network, game wire.Game) ([]string, error) {
	return discoverHosts(ctx, network, game, gameRounds, maxHosts)
}

// FindCode returns the server URL of the host on network that has code, in any form that [wire.ParseCode]
// accepts.
func FindCode(ctx context.Context, network socket.Network, code string) (string, error) {
	parsed, err := wire.ParseCode(code)
	if err != nil {
		return "", fmt.Errorf("join %.32q: %w: %w; check the code with the host", code, endpoint.ErrUnknownCode, err)
	}
	urls, err := discoverHosts(ctx, network, parsed, codeRounds, 1)
	if err == nil && len(urls) == 0 {
		err = fmt.Errorf("%w on this network; check the code, that the host is on the same one, and that its firewall lets in UDP ports %d to %d",
			endpoint.ErrUnknownCode, firstPort, lastPort)
	}
	if err != nil {
		return "", fmt.Errorf("join %v: %w", parsed, err)
	}
	return urls[0], nil
}

// discoverHosts broadcasts a query for subject, a code or game, rounds times. It returns the URLs of the
// hosts that respond, as soon as there are maxCount.
func discoverHosts(ctx context.Context, network socket.Network, subject any, rounds, maxCount int) ([]string, error) {
	subnets, err := listSubnets(network)
	if err != nil {
		return nil, fmt.Errorf("search the LAN: %w", err)
	}
	conn, err := network.ListenUDP(wildcardAddr(0))
	if err != nil {
		return nil, fmt.Errorf("search the LAN: %w", err)
	}
	query := wire.DiscoveryPacket{Type: wire.TypeDiscoveryQuery, Link: wire.NewServerLinkID()}.WithSubject(subject)
	var queryPackets []socket.Packet
	for _, addr := range subnets.broadcastAddrs() {
		for port := uint16(firstPort); port <= lastPort; port++ {
			queryPackets = append(queryPackets, socket.Packet{Data: query.Append(nil), Remote: netip.AddrPortFrom(addr, port)})
		}
	}

	senderCtx, stop := context.WithCancel(ctx)
	var sender sync.WaitGroup
	sender.Go(func() {
		defer conn.Close()
		for ; rounds > 0 && senderCtx.Err() == nil; rounds-- {
			_ = conn.Write(queryPackets) // an error on one interface, such as a VPN's, must not stop the others
			select {
			case <-senderCtx.Done():
			case <-time.After(queryInterval):
			}
		}
	})
	defer sender.Wait()
	defer stop()

	// A host on two local subnets responds on both, with the same key.
	found := map[[32]byte]string{}
	for batch := socket.NewBatch(1, wire.MaxDatagram); len(found) < maxCount; {
		if _, err := conn.Read(batch); err != nil {
			break
		}
		response, err := wire.ParseDiscoveryPacket(batch[0].Data)
		if err == nil && response.Header == (wire.Header{Type: wire.TypeDiscoveryResponse, Link: query.Link}) &&
			response == response.WithSubject(subject) && subnets.containsAddr(batch[0].Remote.Addr()) && found[response.Root] == "" {
			found[response.Root] = formatURL(batch[0].Remote, response.Root)
		}
	}
	return slices.Sorted(maps.Values(found)), ctx.Err()
}
