package relaypool

import (
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// An allocationState keeps credentials and channel bindings across the successive allocations on one relay.
type allocationState struct {
	credentials turn.Credentials
	// peers counts the connections to each relayed address. The zero address counts those that have none yet.
	peers map[netip.AddrPort]int
	turn  *turn.Client // nil without an allocation
}

func (s *allocationState) setCredentials(grant wire.RelayGrant) {
	s.credentials = turn.Credentials{Username: grant.Username, Password: grant.Password}
	if s.turn != nil {
		s.turn.SetCredentials(s.credentials)
	}
}

// countUser adds delta connections to peer, and binds or unbinds that address if it is valid.
func (s *allocationState) countUser(peer netip.AddrPort, delta int) {
	if s.peers == nil {
		s.peers = map[netip.AddrPort]int{}
	}
	s.peers[peer] += delta
	if s.peers[peer] == 0 {
		delete(s.peers, peer)
	}
	switch {
	case s.turn == nil:
	case s.peers[peer] > 0:
		s.turn.Bind(peer)
	default:
		s.turn.Unbind(peer)
	}
}

func (s *allocationState) hasUsers() bool { return len(s.peers) > 0 }

// startClient starts a new allocation, with a channel for each peer.
func (s *allocationState) startClient() {
	s.turn = turn.New(s.credentials)
	for peer := range s.peers {
		s.turn.Bind(peer)
	}
}
