package acceptor

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const testLinkID = 7

func testOrigin(port int) FiveTuple {
	return FiveTuple{Remote: netip.AddrPortFrom(netip.MustParseAddr("203.0.113.9"), uint16(port))}
}

func newHello() []byte {
	return link.Initiate(link.NewIdentity(), testLinkID, wire.ServerHelloSize).Hello()
}

// A testServer has no rate limits, and records the last packet that it sent.
type testServer struct {
	*Acceptor[FiveTuple]
	identity       link.Identity
	requiresCookie bool
	lastSent       []byte
}

func newTestServer(now time.Time, identity link.Identity, config Config) *testServer {
	s := &testServer{identity: identity}
	s.Acceptor = NewAcceptor(now, s, config)
	return s
}

func (s *testServer) Keys() (link.Identity, Secrets) {
	return s.identity, NewSecrets(s.identity.Seed())
}
func (s *testServer) Send(_ FiveTuple, packet []byte)               { s.lastSent = bytes.Clone(packet) }
func (*testServer) HasLink(wire.LinkID) bool                        { return false }
func (*testServer) BuildParameters(FiveTuple) wire.ServerParameters { return wire.ServerParameters{} }
func (*testServer) AllowRepeatedFinish(time.Time) bool              { return true }
func (*testServer) AllowReset(time.Time, FiveTuple) bool            { return true }

func (s *testServer) AdmitHello(_ time.Time, _ FiveTuple, hasCookie bool) Action {
	if s.requiresCookie && !hasCookie {
		return SendRetry
	}
	return SendReply
}

// receiveHello passes packet from port to the acceptor.
func (s *testServer) receiveHello(now time.Time, port int, packet []byte) error {
	s.lastSent = nil
	return s.HandleHello(now, testOrigin(port), wire.Header{Type: wire.Type(packet[0]), Link: testLinkID}, packet)
}

func (s *testServer) hasHandshake(port int) bool {
	return s.handshakes.findHandshake(testOrigin(port), testLinkID) != nil
}

func TestHandshakesAreBoundedInNumberAndTime(t *testing.T) {
	const maxHandshakes = 4096
	now, hello := time.Now(), newHello()
	s := newTestServer(now, link.NewIdentity(), Config{MaxHandshakes: maxHandshakes, FixedLinkIDs: true})
	for port := range maxHandshakes + 1 {
		now = now.Add(time.Microsecond)
		if err := s.receiveHello(now, port, hello); err != nil {
			t.Fatal(err)
		}
	}
	if s.HandshakeCount() != maxHandshakes || s.hasHandshake(0) {
		t.Errorf("%d handshakes, the oldest among them: %v", s.HandshakeCount(), s.hasHandshake(0))
	}
	if err := s.receiveHello(now.Add(time.Second), 1, hello); err != nil || s.lastSent == nil {
		t.Errorf("a repeated Hello got no Reply: %v", err)
	}
	s.Advance(now.Add(handshakeTimeout))
	if s.HandshakeCount() != 1 || !s.hasHandshake(1) {
		t.Errorf("%d handshakes are left, expected only the one that was repeated", s.HandshakeCount())
	}
}

func TestDifferentHelloReplacesHandshakeOnlyWithFixedLinkIDs(t *testing.T) {
	for fixedLinkIDs, expected := range map[bool]error{true: nil, false: link.ErrReplayed} {
		now := time.Now()
		s := newTestServer(now, link.NewIdentity(), Config{FixedLinkIDs: fixedLinkIDs})
		if err := s.receiveHello(now, 1, newHello()); err != nil {
			t.Fatal(err)
		}
		if err := s.receiveHello(now, 1, newHello()); !errors.Is(err, expected) || s.HandshakeCount() != 1 {
			t.Errorf("FixedLinkIDs %v: error %v and %d handshakes, expected %v and 1", fixedLinkIDs, err, s.HandshakeCount(), expected)
		}
	}
}

func TestRetryCookieIsValidOnlyForItsAddressAndLifetime(t *testing.T) {
	for name, c := range map[string]struct {
		port     int
		delay    time.Duration
		expected error
	}{
		"immediately":  {1, 0, nil},
		"next period":  {1, cookiePeriod, nil},
		"expired":      {1, 2 * cookiePeriod, ErrNotAdmitted},
		"another port": {2, 0, ErrNotAdmitted},
	} {
		now, hello := time.Now(), newHello()
		s := newTestServer(now, link.NewIdentity(), Config{})
		s.requiresCookie = true
		if err := s.receiveHello(now, 1, hello); !errors.Is(err, ErrNotAdmitted) || s.HandshakeCount() != 0 {
			t.Fatalf("a Hello without a cookie gave error %v and %d handshakes", err, s.HandshakeCount())
		}
		retry, err := wire.ParseRetry(s.lastSent)
		if err != nil {
			t.Fatal(err)
		}
		err = s.receiveHello(now.Add(c.delay), c.port, wire.HelloWithCookie{Cookie: retry.Cookie, Hello: hello}.Append(nil))
		if !errors.Is(err, c.expected) {
			t.Errorf("%s: error %v, expected %v", name, err, c.expected)
		}
	}
}

func TestChallengeCookieIsValidOnlyForItsAddressTransportAndLink(t *testing.T) {
	secrets, from := NewSecrets(link.NewIdentity().Seed()), testOrigin(1).Remote
	message, err := wire.Decode[wire.ServerControlDatagram](secrets.ValidateAddress(7, from, false, wire.Cookie{}))
	if err != nil {
		t.Fatal(err)
	}
	cookie := *message.Challenge
	if secrets.ValidateAddress(7, from, false, cookie) != nil {
		t.Error("the cookie is rejected")
	}
	if secrets.ValidateAddress(7, testOrigin(2).Remote, false, cookie) == nil || secrets.ValidateAddress(8, from, false, cookie) == nil || secrets.ValidateAddress(7, from, true, cookie) == nil {
		t.Error("the cookie is accepted for another address, link or transport")
	}
}

func TestStatelessResetIsDerivedFromIdentity(t *testing.T) {
	computeReset := func(identity link.Identity) []byte {
		s := newTestServer(time.Now(), identity, Config{})
		s.SendReset(time.Now(), testOrigin(1), testLinkID, ResetSize)
		return s.lastSent
	}
	identity := link.NewIdentity()
	reset := computeReset(identity)
	if !bytes.Equal(reset, computeReset(identity)) || bytes.Equal(reset, computeReset(link.NewIdentity())) || len(reset) != ResetSize {
		t.Errorf("the reset %x does not follow from the identity alone", reset)
	}
}
