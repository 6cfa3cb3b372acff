package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/portmap"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// familyResults holds the results of the UDP probes in one address family. Each probe has its own
// sockets, because a socket's earlier traffic changes how a NAT treats it.
type familyResults struct {
	servers []netip.AddrPort
	handshakeResult
	// translated reports whether the server-reflexive address is not a local address.
	translated bool

	unsolicited, secondPortOutcome, hairpin outcome
	// nat is zero if sampling did not finish.
	nat wire.NAT
	// sampleErr is the first send error during mapping detection.
	sampleErr error

	routerAsked bool
	mappings    []portmap.Mapping
	mappingErr  error
	// mappedUnsolicited is the outcome of an unsolicited packet to a port that the router has mapped.
	mappedUnsolicited outcome
}

func (e *diagnosis) probeFamily(ctx context.Context, s *familyResults, main *socketGroup) {
	v := newServerConn(main, e.Server, s.servers)
	defer v.close()
	s.handshakeResult = v.performHandshake(ctx)
	if !s.linked {
		return
	}
	seen := s.observed.Addr()
	s.translated = !seen.IsLoopback() && !slices.ContainsFunc(e.localPrefixes, func(local netip.Prefix) bool { return local.Addr() == seen })

	var probes sync.WaitGroup
	probes.Go(func() { s.unsolicited = v.probeUnsolicited(ctx, s.handshakeResult) })
	probes.Go(func() { e.detectMapping(ctx, s) })
	if s.behindPublicNAT() {
		probes.Go(func() { s.hairpin = e.probeHairpin(ctx, s.handshakeResult) })
		s.routerAsked = e.Router != nil && seen.Is4()
		if s.routerAsked {
			probes.Go(func() { e.probeRouter(ctx, s) })
		}
	}
	probes.Wait()
}

func (s *familyResults) behindPublicNAT() bool {
	return s.translated && socket.IsPublic(s.observed.Addr())
}

// detectMapping sets s.nat to the NAT's mapping behaviour, and s.secondPortOutcome to whether the
// server's second port responds.
func (e *diagnosis) detectMapping(ctx context.Context, s *familyResults) {
	st, err := e.openSockets(s.serverAddr, make([]uint16, traversal.MappingSocketCount)...)
	if err != nil {
		return
	}
	defer st.close()
	var sockets []traversal.Socket
	var ports []uint16
	for i := range st.conns {
		sockets, ports = append(sockets, traversal.Socket(i)), append(ports, st.localPort(i))
	}
	detector := traversal.NewMappingDetector(time.Now(), s.serverAddr, s.secondPort, sockets, ports)
	send := func(from traversal.Socket, to netip.AddrPort, packet []byte) { st.sendPacket(int(from), to, packet) }
	// The detector would accept fewer responses, but no game is waiting for this result. It retransmits
	// half as often as the other probes, so its timeout is twice as long.
	result := st.runWithTimeout(ctx, s.rtt+probeTimeout, probe{
		func(now time.Time) time.Time { return detector.Advance(now, send) },
		func(now time.Time, packet socket.Packet) bool {
			if detector.Receive(now, packet.Data) && packet.Remote.Port() == s.secondPort {
				s.secondPortOutcome = arrived
			}
			_, decided := detector.NAT(now)
			return decided && s.secondPortOutcome == arrived
		},
	})
	if s.secondPortOutcome != arrived {
		s.secondPortOutcome = result
	}
	s.nat, _ = detector.NAT(time.Now())
	s.sampleErr = st.sendErr
}

// probeHairpin has two sockets send to each other's external addresses, as two players behind one NAT
// do.
func (e *diagnosis) probeHairpin(ctx context.Context, c handshakeResult) outcome {
	st, err := e.openSockets(c.serverAddr, 0, 0)
	if err != nil {
		return untested
	}
	defer st.close()
	bindings := [2]turn.Binding{turn.NewBinding(), turn.NewBinding()}
	var outside [2]netip.AddrPort
	err = st.runProbe(ctx, probe{
		newRetransmitter(func() {
			for i, binding := range bindings {
				st.sendPacket(i, c.serverAddr, binding.Request())
			}
		}),
		func(_ time.Time, packet socket.Packet) bool {
			for i, binding := range bindings {
				// STUN is not authenticated, so a response must not redirect packets to another address.
				if mapped, ok := binding.ParseResponse(packet.Data); ok && mapped.Addr() == c.observed.Addr() {
					outside[i] = mapped
				}
			}
			return outside[0].IsValid() && outside[1].IsValid()
		},
	})
	if err != nil {
		return untested
	}
	token := append([]byte{byte(wire.TypeHolePunch)}, rand.Text()...)
	return st.runWithTimeout(ctx, 0, probe{
		newRetransmitter(func() {
			st.sendPacket(0, outside[1], token)
			st.sendPacket(1, outside[0], token)
		}),
		func(_ time.Time, packet socket.Packet) bool { return bytes.Equal(packet.Data, token) },
	})
}

// probeRouter detects the port mapping protocols that the router supports, and concurrently tests one
// mapping.
func (e *diagnosis) probeRouter(ctx context.Context, s *familyResults) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var test sync.WaitGroup
	test.Go(func() { s.mappedUnsolicited = e.probeMappedPort(ctx, s.serverAddr) })
	s.mappings, s.mappingErr = e.Router.Probe(ctx)
	if len(s.mappings) == 0 {
		cancel()
	}
	test.Wait()
}

func (e *diagnosis) probeMappedPort(ctx context.Context, server netip.AddrPort) (result outcome) {
	st, err := e.openSockets(server, 0)
	if err != nil {
		return untested
	}
	v := newServerConn(st, e.Server, []netip.AddrPort{server})
	defer v.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	e.Router.Keep(ctx, st.localPort(0), nil, func(mapping portmap.Mapping) {
		defer cancel()
		// The server sends only to the server-reflexive address, which may differ from the mapped one.
		if c := v.performHandshake(ctx); c.linked && c.observed == mapping.External {
			result = v.probeUnsolicited(ctx, c)
		}
	})
	return result
}
