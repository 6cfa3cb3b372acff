package endpoint

import (
	"net"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/relaypool"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// extraRelayClaims are one connection's claims on allocations besides its negotiated relay.
type extraRelayClaims [wire.MaxExtraRelays]struct{ udp, stream traversal.RelayNeed }

// replaceClaims passes each of needs to the pool of client that serves it. Zero needs release the claims.
func (c *extraRelayClaims) replaceClaims(client *rendezvousClient, needs [wire.MaxExtraRelays]traversal.RelayNeed) {
	for i, need := range needs {
		udp, stream := need, traversal.RelayNeed{}
		if need.IsStream {
			udp, stream = stream, udp
		}
		client.relays.Claim(&c[i].udp, udp)
		client.streamRelays.Claim(&c[i].stream, stream)
	}
}

// streamRelayEnv implements [relaypool.StreamEnv].
type streamRelayEnv struct{ relayEnv }

func (e streamRelayEnv) NewStreamTransport(grant wire.RelayGrant, allocation *relaypool.StreamAllocation) relaypool.Transport {
	url := e.client.endpoint.config.ServerURL
	if grant.Address != "" {
		host, portText, _ := net.SplitHostPort(grant.Address)
		port, err := wire.ParsePort(portText)
		if err != nil {
			return nil
		}
		url = wire.ServerURL{Host: host, Port: port, TLSPort: grant.TLSPort}
	}
	return e.client.endpoint.NewServerTransport(url.Host, url.Port, url.TLSPort, allocation, allocation.Receive)
}

func (e streamRelayEnv) OnStreamRelaysChange(now time.Time, relays []traversal.LocalRelay) {
	e.client.endpoint.addresses.local.StreamRelays = relays
	e.client.wakePeers(now)
}
