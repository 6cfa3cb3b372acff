package traversal

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

var randomNAT = wire.NAT{Mapping: wire.MappingRandom, FirstPort: 30000}

func thirdPartyAddr(n int) wire.Addr {
	return wire.Addr{AddrPort: netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}), 9)}
}

func TestNewCandidatesInOffersAreRateLimited(t *testing.T) {
	m := newFakeEndpoint(t)
	r := m.addPeer(false)
	var offer wire.Offer
	for n := range 600 {
		offer.Candidates = nil
		for i := range wire.MaxCandidates {
			offer.Candidates = append(offer.Candidates, thirdPartyAddr(n*wire.MaxCandidates+i))
		}
		r.deliverOffer(offer)
		m.runFor(100 * time.Millisecond)
	}
	if len(m.flows) > 50 {
		t.Errorf("%d addresses were pinged in a minute", len(m.flows))
	}
	// An offer over the limit is accepted when it is retransmitted later.
	if r.ackedRevision == r.revision {
		t.Error("an offer was acknowledged although it was over the rate limit")
	}
	m.runFor(time.Minute)
	r.deliverOffer(offer)
	if r.ackedRevision != r.revision {
		t.Error("the repeated offer was not acknowledged")
	}
	m.runFor(time.Second)
	if !m.flows[Path{Kind: Direct, Remote: offer.Candidates[0].AddrPort}] {
		t.Error("the repeated offer's candidate was not checked")
	}
}

// All of an endpoint's peers share one allocation, which has 1,024 channels of ten minutes each.
func TestRelayAddressChangesInOffersAreRateLimited(t *testing.T) {
	for name, offer := range map[string]func(n int) wire.Offer{
		"new addresses": func(n int) wire.Offer { return wire.Offer{NeedsRelay: true, Relay: 1, RelayedAddr: thirdPartyAddr(n)} },
		"on and off": func(n int) wire.Offer {
			return wire.Offer{NeedsRelay: n%2 == 0, Relay: 1, RelayedAddr: thirdPartyAddr(0)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newFakeEndpoint(t)
			r := m.addPeer(false)
			binds, bound := 0, netip.AddrPort{}
			for n := range 6000 {
				r.deliverOffer(offer(n))
				m.runFor(100 * time.Millisecond)
				if r.selector.selected.Kind != Direct {
					r.deliverMessage(r.checks.pairs[1].Path, wire.PeerControlDatagram{Pong: &wire.Ping{Token: r.checks.pairs[1].token}})
				}
				r.selector.selected.checkingSince = (time.Time{})
				if r.RelayNeed().Peer != bound && r.RelayNeed().Peer.IsValid() {
					binds++
				}
				bound = r.RelayNeed().Peer
			}
			if binds < 2 || binds > 160 {
				t.Errorf("%d channels were bound in ten minutes", binds)
			}
		})
	}
}

func TestPortPredictionSharesOneFlowLimitPerEndpoint(t *testing.T) {
	const minutes = 10
	for name, scenario := range map[string]func(m *fakeEndpoint){
		"many peers": func(m *fakeEndpoint) {
			for range 50 {
				m.addPeer(true).nat = randomNAT
			}
			m.runFor(minutes * time.Minute)
		},
		"a peer that keeps moving": func(m *fakeEndpoint) {
			r := m.addPeer(true)
			r.nat = randomNAT
			for n := range uint16(minutes * 12) {
				r.changeAddress(netip.AddrPortFrom(peerAddr.Addr(), 6000+n))
				m.runFor(5 * time.Second)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newFakeEndpoint(t)
			scenario(m)
			// Five rounds at once, and then two a minute.
			if flows := len(m.flows); flows < 2*minutes*maxProbes*9/10 || flows > (5+2*minutes)*maxProbes {
				t.Errorf("%d flows in %d minutes", flows, minutes)
			}
		})
	}
}

func TestQueuedAgentsCauseNoExtraWakeUps(t *testing.T) {
	advancesEach := func(peers int) int {
		m := newFakeEndpoint(t)
		var remotes []*fakePeer
		for range peers {
			remotes = append(remotes, m.addPeer(true)) // each holds the head of the queue until its phase times out
		}
		m.runFor(time.Minute)
		advances := m.advanceCount / peers
		for _, r := range remotes[:peers-1] {
			r.Close(m.now)
			m.queue.Remove(&r.wake)
		}
		m.runFor(time.Second)
		if peers > 1 && remotes[peers-1].offer.Prediction.Round == 0 {
			t.Errorf("the last of %d peers started no round after the others closed", peers)
		}
		return advances
	}
	if alone, queued := advancesEach(1), advancesEach(500); queued > alone {
		t.Errorf("a peer is woken %d times a minute alone, and %d times among 500", alone, queued)
	}
}

func TestPredictionRoundEndsWhenPeerAddressBecomesUnusable(t *testing.T) {
	for name, observed := range map[string]netip.AddrPort{
		"hidden": {}, "without UDP": netip.AddrPortFrom(peerAddr.Addr(), 0), "on IPv6": netip.MustParseAddrPort("[2001:db8::1]:5000"),
	} {
		t.Run(name, func(t *testing.T) {
			m := newFakeEndpoint(t)
			r := m.addPeer(true)
			r.nat = randomNAT
			m.runFor(2 * time.Second)
			before := len(m.flows)
			r.changeAddress(observed)
			m.runFor(time.Second)
			if before < 100 || len(m.flows) > before+1 || len(m.auxiliarySockets) > 0 {
				t.Errorf("%d flows, then %d more, and %d sockets are open", before, len(m.flows)-before, len(m.auxiliarySockets))
			}
		})
	}
}

// The step kinds of a fuzz script. A step is a kind byte, a length byte and that many bytes of
// argument.
const (
	stepMessage = iota // the high bits choose the path
	stepWait
	stepPong
	stepPeerMoves
	stepLocalMoves
	stepRelay
	stepTraffic
	stepDescriptors
	stepKindCount
)

func encodeStep(kind byte, argument ...byte) []byte {
	return append([]byte{kind, byte(len(argument))}, argument...)
}

// FuzzPeer simulates an authenticated peer that sends arbitrary messages on arbitrary paths.
func FuzzPeer(f *testing.F) {
	offer := func(offer wire.Offer) []byte {
		return encodeStep(stepMessage, wire.Encode(wire.PeerControlDatagram{Offer: &offer})...)
	}
	ping, wait := wire.Encode(wire.PeerControlDatagram{Ping: &wire.Ping{Token: 1}}), encodeStep(stepWait, 10)
	for setup := range byte(12) {
		for mapping := range wire.Mapping(5) {
			nat := wire.NAT{Mapping: mapping, FirstPort: 65530, LastPort: 65533, Step: 1, Inconclusive: setup%3 == 0}
			f.Add(setup, slices.Concat(
				offer(wire.Offer{Revision: 1, Candidates: []wire.Addr{thirdPartyAddr(1)}, NeedsRelay: true, Relay: 1, RelayedAddr: thirdPartyAddr(2)}),
				encodeStep(stepWait, 1), encodeStep(stepPong), encodeStep(stepRelay),
				offer(wire.Offer{Revision: 2, Prediction: wire.PortPrediction{Round: 1, NAT: nat, HolePunchSent: true}}), wait,
				encodeStep(stepMessage+4*stepKindCount, ping...), encodeStep(stepWait, 1), encodeStep(stepPong), wait, encodeStep(stepTraffic, 1), encodeStep(stepWait, 30),
				encodeStep(stepPeerMoves, byte(mapping)), encodeStep(stepDescriptors, 6), wait, encodeStep(stepLocalMoves, setup), wait,
			))
		}
	}
	f.Fuzz(func(t *testing.T, setup byte, script []byte) {
		m := newFakeEndpoint(t)
		m.local.SecondPort, m.local.RelayOnly = 3479, setup%12 >= 10
		m.externalPort = []func(Socket) uint16{
			localPort, func(s Socket) uint16 { return 2000 + uint16(s) }, func(s Socket) uint16 { return localPort(s + 1) },
		}[setup/2%3]
		if setup/2%3 != 0 {
			m.local.SecondPort = 0
		}
		r := m.addPeer(setup%2 == 0)
		for script = script[:min(len(script), 1024)]; len(script) >= 2; {
			kind, size := script[0], min(int(script[1]), len(script)-2)
			r.runStep(kind, script[2:2+size])
			script = script[2+size:]
			m.queue.ScheduleAt(&r.wake, m.now)
			m.runFor(0)
			if len(r.checks.pairs) > maxPairs || len(m.auxiliarySockets) > maxSockets+maxPairs || !slices.Contains(r.checks.pairs, r.selector.selected) {
				t.Fatalf("%d paths and %d sockets, using %v", len(r.checks.pairs), len(m.auxiliarySockets), r.selector.selected.Path)
			}
			for _, path := range r.SelectSendPaths(m.now, 100) {
				if path.Kind == Direct {
					(*fakePeerEnv)(r).recordDirectSend(path.Socket, path.Remote)
				}
			}
		}
		r.Close(m.now)
		if len(m.auxiliarySockets) > 0 {
			t.Errorf("%d sockets are left open", len(m.auxiliarySockets))
		}
	})
}

func (r *fakePeer) runStep(kind byte, argument []byte) {
	n := 0
	if len(argument) > 0 {
		n = int(argument[0])
	}
	address := []netip.AddrPort{{}, netip.AddrPortFrom(peerAddr.Addr(), 0), peerAddr, thirdPartyAddr(n).AddrPort}[n%4]
	deliver := func(path Path, datagram wire.PeerControlDatagram) {
		// The endpoint drops all other packets before they reach the agent.
		if path.Kind != Direct || !r.local.RelayOnly && (path.Socket == MainSocket || r.auxiliarySockets[path.Socket]) {
			r.deliverMessage(path, datagram)
		}
	}
	switch kind % stepKindCount {
	case stepMessage:
		paths := []Path{viaServer, {Kind: Relay, Relay: 1, Remote: r.RelayNeed().Peer}, {Kind: Direct, Remote: peerAddr}}
		path := Path{Kind: Direct, Socket: r.lastSocket * Socket(kind/stepKindCount%2^1), Remote: netip.AddrPortFrom(peerAddr.Addr(), uint16(kind))}
		if int(kind/stepKindCount) < len(paths) {
			path = paths[kind/stepKindCount]
		}
		if datagram, err := wire.Decode[wire.PeerControlDatagram](argument); err == nil {
			deliver(path, datagram)
		}
	case stepWait:
		r.runFor(time.Duration(n) * 100 * time.Millisecond)
	case stepPong:
		deliver(r.pingPath, wire.PeerControlDatagram{Pong: new(r.ping)})
	case stepPeerMoves:
		r.changeAddress(address)
	case stepLocalMoves:
		r.local.ServerReflexive, r.local.Server = address, []netip.AddrPort{serverAddr, {}}[n/4%2]
		r.Wake(r.now)
	case stepRelay:
		r.local.Relays = []LocalRelay{{wire.RelayRTT{ID: 1}, address}}
		r.Wake(r.now)
	case stepTraffic:
		r.unackedSince = []time.Time{{}, r.now}[n%2]
		r.RecordDataReceived(r.now)
	case stepDescriptors:
		r.maxOpen = n
	}
}
