package link

import (
	"bytes"
	"crypto/rand"
	"errors"
	"slices"
	"testing"

	"github.com/flynn/noise"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func flipBit(packet []byte, i int) []byte {
	packet = bytes.Clone(packet)
	packet[i] ^= 0x10
	return packet
}

func TestHandshakeCompletesAfterCorruptAndTruncatedPackets(t *testing.T) {
	payload := []byte("certificate")
	initiator := Initiate(alice, testID, ReplySize(len(payload)))
	responder, err := Respond(bob, initiator.Hello(), payload)
	requireNoError(t, err)
	reply, responderDH := responder.Reply(), responder.dh
	if len(reply) != len(initiator.Hello()) || bytes.Contains(reply, payload) {
		t.Fatalf("hello of %d bytes, reply %x", len(initiator.Hello()), reply)
	}
	if !responder.MatchesHello(initiator.Hello()) || responder.MatchesHello(Initiate(alice, testID, len(reply)).Hello()) {
		t.Error("Answers does not tell hellos apart")
	}

	errImpostor := errors.New("impostor")
	verify := func(peer wire.Key, actual []byte) error {
		if peer != bob.Key() || !bytes.Equal(actual, payload) {
			return errImpostor
		}
		return nil
	}
	impostor, err := Respond(NewIdentity(), initiator.Hello(), payload)
	requireNoError(t, err)
	if _, err := initiator.Finish(start, impostor.Reply(), 0, nil, verify); !errors.Is(err, errImpostor) {
		t.Fatalf("an impostor's reply: %v", err)
	}
	for i := range reply {
		for _, wrong := range [][]byte{flipBit(reply, i), reply[:i]} {
			if _, err := initiator.Finish(start, wrong, 0, nil, verify); !errors.Is(err, ErrForged) && !errors.Is(err, wire.ErrMalformed) {
				t.Fatalf("a reply damaged at %d: %v", i, err)
			}
		}
	}
	a, err := initiator.Finish(start, reply, 0, nil, verify)
	requireNoError(t, err)

	finish := a.Pack(start, nil)
	// With only ee and es cached, any further scalar multiplication adds a cache entry. The only
	// one allowed is se, for a Finish that is damaged after the initiator's encrypted key.
	var allSecrets []sharedSecret
	for i := range wire.FinishSize {
		for _, wrong := range [][]byte{flipBit(finish, i), finish[:i]} {
			if _, err := responder.Accept(start, wrong, 0, nil); !errors.Is(err, ErrForged) && !errors.Is(err, wire.ErrMalformed) {
				t.Fatalf("a finish damaged at %d: %v", i, err)
			}
			if cached := responderDH.cachedSecrets; len(cached) > 2 {
				if cached[2].keyIndex != ephemeralKey || cached[2].public != alice.Key() {
					t.Fatalf("a finish damaged at %d caused a scalar multiplication with key %v", i, cached[2].public)
				}
				allSecrets = slices.Clone(cached)
				responderDH.cachedSecrets = cached[:2]
			}
		}
	}
	// With the private keys erased, Accept succeeds only if it repeats none of the three multiplications.
	responderDH.cachedSecrets = allSecrets
	for i, pair := range responderDH.keys {
		responderDH.keys[i] = &keyPair{public: pair.public}
	}
	b, err := responder.Accept(start, finish, 0, nil)
	requireNoError(t, err)
	if a.Peer() != bob.Key() || b.Peer() != alice.Key() || b.ID() != testID || a.Version() != 1 || b.Version() != 1 {
		t.Error("the links disagree with the handshake")
	}

	_, again := initiator.Finish(start, reply, 0, nil, verify)
	_, again2 := responder.Accept(start, finish, 0, nil)
	if !errors.Is(again, ErrReplayed) || !errors.Is(again2, ErrReplayed) {
		t.Errorf("a second link with the same keys: %v, %v", again, again2)
	}
}

func TestRespondRejectsInvalidHello(t *testing.T) {
	lowOrder := bytes.Clone(Initiate(alice, testID, ReplySize(10)).Hello())
	clear(lowOrder[wire.HeaderSize:][:32])
	for name, hello := range map[string][]byte{
		"short": Initiate(alice, testID, ReplySize(10)-1).Hello(), "low-order key": lowOrder, "empty": nil,
	} {
		if _, err := Respond(bob, hello, make([]byte, 10)); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestHandshakeBindsTheWholeHello(t *testing.T) {
	for name, i := range map[string]int{"link ID": 4, "versions": wire.MinHelloSize - 1, "padding": wire.MinHelloSize} {
		initiator := Initiate(alice, testID, ReplySize(0))
		responder, err := Respond(bob, flipBit(initiator.Hello(), i), nil)
		requireNoError(t, err)
		reply := responder.Reply()
		copy(reply[1:wire.HeaderSize], initiator.Hello()[1:])
		if _, err := initiator.Finish(start, reply, 0, nil, acceptAnyPeer); !errors.Is(err, ErrForged) {
			t.Errorf("%s changed on the way: %v", name, err)
		}
	}
}

// withVersions returns id offering the versions from lowest to highest.
func withVersions(id Identity, lowest, highest uint16) Identity {
	id.Versions = Versions{Min: lowest, Max: highest}
	return id
}

func TestVersionNegotiation(t *testing.T) {
	runHandshake := func(a, b Identity, verifyErr error) (*Link, error) {
		initiator := Initiate(a, testID, ReplySize(0))
		responder, err := Respond(b, initiator.Hello(), nil)
		requireNoError(t, err)
		return initiator.Finish(start, responder.Reply(), 0, nil, func(wire.Key, []byte) error { return verifyErr })
	}
	if l, err := runHandshake(withVersions(alice, 1, 3), withVersions(bob, 2, 5), nil); err != nil || l.Version() != 3 {
		t.Errorf("overlapping ranges: %v", err)
	}
	_, err := runHandshake(alice, withVersions(bob, 2, 5), nil)
	if _, ok := errors.AsType[*VersionError](err); !ok || err.Error() != "this side speaks protocol version 1 and the other 2 to 5; update this side" {
		t.Errorf("no overlap: %v", err)
	}
	if _, err := runHandshake(alice, withVersions(bob, 2, 5), ErrClosed); !errors.Is(err, ErrClosed) {
		t.Errorf("an unverified peer's versions were reported: %v", err)
	}
}

func TestIdentityRestoresFromItsSeed(t *testing.T) {
	id := NewIdentity()
	if IdentityFromSeed(id.Seed()).Key() != id.Key() || NewIdentity().Key() == id.Key() {
		t.Error("keys do not follow seeds")
	}
}

// The client here follows docs/link.md and shares no code with the link.
func TestInteroperatesWithClientWrittenFromSpecification(t *testing.T) {
	suite := noise.NewCipherSuite(noise.DH25519, noise.CipherChaChaPoly, noise.HashSHA256)
	static, err := suite.GenerateKeypair(rand.Reader)
	requireNoError(t, err)
	state, err := noise.NewHandshakeState(noise.Config{
		CipherSuite: suite, Pattern: noise.HandshakeXX, Initiator: true, StaticKeypair: static,
		Prologue: []byte("punchthrough link\x81\x02\x03\x04"),
	})
	requireNoError(t, err)
	hello, _, _, err := state.WriteMessage([]byte("\x80\x81\x02\x03\x04"), append([]byte{0, 1, 0, 1}, make([]byte, 64)...))
	requireNoError(t, err)
	responder, err := Respond(bob, hello, nil)
	requireNoError(t, err)
	_, _, _, err = state.ReadMessage(nil, responder.Reply()[5:])
	requireNoError(t, err)
	datagram, send, _, err := state.WriteMessage([]byte("\x82\x81\x02\x03\x04"), nil)
	requireNoError(t, err)

	encrypt := func(key []byte, nonce string, plain, header []byte) []byte {
		aead, err := chacha20poly1305.New(key)
		requireNoError(t, err)
		return aead.Seal(nil, []byte(nonce), plain, header)
	}
	key := new(send.UnsafeKey())[:]
	for range 2 { // packet 65,537 has the second key
		key = encrypt(key, "\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff", make([]byte, 32), nil)[:32]
	}
	header := []byte("\xc0\x81\x02\x03\x04\x00\x01\x00\x01")
	sealed := encrypt(key, "\x00\x00\x00\x00\x01\x00\x01\x00\x00\x00\x00\x00", []byte("\x38\x07\x02\x00\x00\x00\x00hi"), header)
	datagram = append(append(datagram, header...), sealed...)

	b, err := responder.Accept(start, datagram, 0, nil)
	requireNoError(t, err)
	_, err = b.Unpack(start, datagram)
	requireNoError(t, err)
	if m, _ := b.Next(); m.Channel != wire.Reliable.Numbered(2) || string(m.Data) != "hi" || b.Peer() != wire.Key(static.Public) {
		t.Errorf("got %+v", m)
	}
}

func TestFinishPrefixesEveryDatagramUntilResponderReplies(t *testing.T) {
	a, responder := newHalfOpenLink(t, 50*ms, nil)
	first := packAll(a, start)
	retry := packAll(a, a.Deadline())
	control := a.SealControlDatagram(nil, make([]byte, MaxControlDatagram))
	if len(first) != 1 || len(retry) != 1 {
		t.Fatalf("%d datagrams, then %d", len(first), len(retry))
	}
	now := start.Add(150 * ms)
	requireNoError(t, a.Send(now, wire.Unreliable, make([]byte, 1200)))
	apart := packAll(a, now)
	if len(apart) != 2 || len(apart[1]) != wire.MaxPacket {
		t.Fatalf("a full packet and the Finish took %d datagrams", len(apart))
	}
	for i, d := range [][]byte{first[0], retry[0], control, apart[0]} {
		if wire.Type(d[0]) != wire.TypeFinish || len(d) > wire.MaxPacket {
			t.Fatalf("datagram %d is %x", i, d)
		}
	}

	b, err := responder.Accept(now, control, 0, nil)
	requireNoError(t, err)
	if actual, err := b.Unpack(now, control); err != nil || len(actual) != MaxControlDatagram || !b.Due() {
		t.Fatalf("a control datagram behind the Finish: %d bytes, %v, answer due: %v", len(actual), err, b.Due())
	}
	_, err = a.Unpack(now, b.Pack(now, nil))
	requireNoError(t, err)
	if d := a.SealControlDatagram(nil, []byte{1}); wire.Type(d[0]) < wire.TypeSealed {
		t.Error("the Finish is still sent after the responder replied")
	}
	for _, d := range apart {
		_, err = b.Unpack(now, d)
		requireNoError(t, err)
	}
	if !b.Readable() {
		t.Error("the message sent apart did not arrive")
	}
}
