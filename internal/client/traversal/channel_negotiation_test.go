package traversal

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A fakeChannels gathers its parameters in one round trip, and never connects by itself.
type fakeChannels struct {
	*fakePeer
	openCount   int
	isOpen      bool
	connected   []datachannel.Parameters
	connectedAt time.Time
}

func newChannelParameters(candidates ...netip.AddrPort) *wire.ChannelParameters {
	return encodeParameters(datachannel.Parameters{Ufrag: "abcd", Password: "0123456789abcdefghijkl", Candidates: candidates})
}

// addChannelPeer adds a host with WebRTC, whose peer is observed over a stream.
func (m *fakeEndpoint) addChannelPeer(isBrowser bool) *fakeChannels {
	m.local.IsBrowser = isBrowser
	if isBrowser {
		m.local.ServerReflexive, m.local.Subnets = netip.AddrPortFrom(ownAddr.Addr(), 0), nil
	}
	c := &fakeChannels{fakePeer: m.addPeer(true)}
	c.EnableChannels(c)
	c.changeAddress(netip.AddrPortFrom(peerAddr.Addr(), 0))
	return c
}

func (c *fakeChannels) OpenChannel() {
	if c.isOpen {
		c.t.Fatal("opened a second channel")
	}
	c.isOpen = true
	c.openCount++
	(*fakePeerEnv)(c.fakePeer).scheduleResponse(func() {
		if c.isOpen {
			c.HandleChannelParameters(c.now, datachannel.Parameters{Candidates: []netip.AddrPort{ownAddr}})
		}
	})
}

func (c *fakeChannels) ConnectChannel(remote datachannel.Parameters, _ datachannel.Role) {
	c.connected, c.connectedAt = append(c.connected, remote), c.now
}

func (c *fakeChannels) CloseChannel() { c.isOpen = false }

func (c *fakeChannels) deliverBrowserOffer(attempt uint32, parameters *wire.ChannelParameters) {
	c.deliverOffer(wire.Offer{Channel: &wire.ChannelNegotiation{IsBrowser: true, Attempt: attempt, Parameters: parameters}})
}

func TestRelayOnlyOnEitherSideOpensNoChannel(t *testing.T) {
	for _, isBrowser := range []bool{false, true} {
		for _, isLocal := range []bool{false, true} {
			m := newFakeEndpoint(t)
			m.local.RelayOnly = isLocal
			c := m.addChannelPeer(isBrowser)
			if !isLocal {
				c.changeAddress(netip.AddrPort{}) // as the server introduces a relay-only peer
			}
			c.deliverBrowserOffer(5, newChannelParameters(peerAddr))
			m.runFor(time.Minute)
			if c.openCount > 0 || c.offer.Revision == 0 || c.offer.Channel != nil || c.Status().Reason != RelayOnly {
				t.Errorf("browser %v, local %v: opened %d channels, offered %+v, status %+v", isBrowser, isLocal, c.openCount, c.offer, c.Status())
			}
		}
	}
}

func TestChannelChecksOnlyCandidatesThatCanReachPeer(t *testing.T) {
	private, loopback := netip.MustParseAddrPort("192.168.1.9:80"), netip.MustParseAddrPort("127.0.0.1:80")
	for _, isBehindSameNAT := range []bool{false, true} {
		m := newFakeEndpoint(t)
		c, expected := m.addChannelPeer(true), []netip.AddrPort{peerAddr}
		if isBehindSameNAT {
			c.changeAddress(m.local.ServerReflexive)
			expected = []netip.AddrPort{private, peerAddr}
		}
		c.deliverBrowserOffer(1, newChannelParameters(private, loopback, peerAddr))
		m.runFor(time.Second)
		if len(c.connected) != 1 || !slices.Equal(c.connected[0].Candidates, expected) {
			t.Errorf("connected to %+v; expected the candidates %v", c.connected, expected)
		}
	}
}

func TestInvalidChannelParametersAreNotUsed(t *testing.T) {
	m := newFakeEndpoint(t)
	c, parameters := m.addChannelPeer(true), newChannelParameters(peerAddr)
	parameters.Ufrag += "\r\na=candidate"
	c.deliverBrowserOffer(1, parameters)
	m.runFor(time.Minute)
	if len(c.connected) > 0 {
		t.Errorf("connected to %+v", c.connected)
	}
}

func TestPeerCannotStartUnlimitedAttempts(t *testing.T) {
	m := newFakeEndpoint(t)
	c := m.addChannelPeer(false)
	for attempt := range uint32(600) {
		c.deliverBrowserOffer(attempt+1, newChannelParameters(peerAddr))
		m.runFor(100 * time.Millisecond)
	}
	if limit := attemptBurst + int(time.Minute/minAttemptInterval); c.openCount < attemptBurst || c.openCount > limit {
		t.Errorf("opened %d channels in a minute; expected %d to %d", c.openCount, attemptBurst, limit)
	}
}

func TestBrowserRetriesWithBackoffOnlyIfPeerHasWebRTC(t *testing.T) {
	for _, test := range []struct {
		remote             *wire.ChannelNegotiation
		minCount, maxCount int
		reason             Reason
	}{
		{nil, 1, 1, NoWebRTC},
		{&wire.ChannelNegotiation{HasNoWebRTC: true}, 1, 1, NoWebRTC},
		{&wire.ChannelNegotiation{Attempt: 1}, 25, 35, ICEFailed},
		{&wire.ChannelNegotiation{Attempt: 1, HasNoUDP: true}, 20, 30, PeerNoUDP},
	} {
		m := newFakeEndpoint(t)
		c := m.addChannelPeer(true)
		c.deliverOffer(wire.Offer{Channel: test.remote})
		m.runFor(time.Hour)
		if c.openCount < test.minCount || c.openCount > test.maxCount || c.Status().Reason != test.reason {
			t.Errorf("with the offer %+v: %d attempts in an hour and reason %q", test.remote, c.openCount, c.Status().Reason)
		}
	}
}

func TestBrowserStartsICEWhenItsLaterOfferArrives(t *testing.T) {
	m := newFakeEndpoint(t)
	c, start := m.addChannelPeer(true), m.now
	c.deliverBrowserOffer(1, newChannelParameters(peerAddr))
	m.runFor(time.Second)
	if delay, expected := c.connectedAt.Sub(start), testRTT+testRTT/2; delay != expected {
		t.Errorf("connected after %v; expected %v, for gathering and the offer's transit", delay, expected)
	}
}

func TestClosedChannelFallsBackAtOnceAndIsReplaced(t *testing.T) {
	m := newFakeEndpoint(t)
	c := m.addChannelPeer(true)
	c.deliverOffer(wire.Offer{Channel: &wire.ChannelNegotiation{Attempt: 1, Parameters: newChannelParameters(peerAddr)}})
	m.runFor(time.Second)
	path := c.HandleChannelOpen(m.now, peerAddr)
	c.Advance(m.now)
	c.deliverMessage(path, wire.PeerControlDatagram{Pong: new(c.ping)})
	m.runFor(time.Second)
	if status := c.Status(); status != (Status{Direct, Punched}) {
		t.Fatalf("status = %+v with an open channel", status)
	}
	c.HandleChannelClose(m.now)
	c.Advance(m.now)
	if status := c.Status(); status != (Status{Rendezvous, DirectLost}) || c.openCount != 2 {
		t.Errorf("status = %+v after %d attempts; expected the server's path and a second attempt", status, c.openCount)
	}
}
