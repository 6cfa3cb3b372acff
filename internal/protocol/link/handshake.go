package link

import (
	"bytes"
	"fmt"
	"time"

	"github.com/flynn/noise"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// ReplySize returns the length of a Reply that carries payloadSize bytes, which
// is also the shortest Hello that it may answer.
func ReplySize(payloadSize int) int { return wire.MinReplySize + payloadSize }

// An Initiator is the side of a handshake that sends the Hello.
type Initiator struct {
	id       wire.LinkID
	versions Versions
	hello    []byte
	dh       *cachingDH // nil once a link exists, because a second link would reuse its nonces
}

// Initiate starts a handshake as self for the link id. The Hello is padded to helloSize, at most
// [wire.MaxPacket], because a responder never sends more bytes than it received.
func Initiate(self Identity, id wire.LinkID, helloSize int) *Initiator {
	i := &Initiator{id: id, versions: self.Versions, dh: newCachingDH(self)}
	_, i.hello = i.writeHello(min(max(helloSize, wire.MinHelloSize), wire.MaxPacket))
	return i
}

// writeHello returns a new Noise state and the Hello, of helloSize bytes, that it has just written.
func (i *Initiator) writeHello(helloSize int) (*noise.HandshakeState, []byte) {
	state := i.dh.newNoiseState(i.id, true)
	payload := append(i.versions.Append(nil), make([]byte, helloSize-wire.MinHelloSize)...)
	hello, _, _, err := state.WriteMessage(wire.Header{Type: wire.TypeHello, Link: i.id}.Append(nil), payload)
	if err != nil {
		panic(err) // the first message depends on no external input
	}
	return state, hello
}

// Hello returns the first packet. The caller retransmits it until Finish succeeds, and must not
// modify it.
func (i *Initiator) Hello() []byte { return i.hello }

// Finish processes the responder's reply and returns the link, whose Pack sends the last handshake
// message. rtt is an estimate of the round-trip time, or 0. limits may be nil.
//
// verify decides whether to accept the responder's key and payload; its error is returned
// unwrapped. The other errors are [wire.ErrMalformed], [ErrForged], a [*VersionError] from a
// verified peer, and [ErrReplayed] once a link exists. After an error, Finish may be called with
// another reply.
func (i *Initiator) Finish(now time.Time, reply []byte, rtt time.Duration, limits *Limits, verify func(peer wire.Key, payload []byte) error) (*Link, error) {
	id, message, err := wire.ParseHandshake(reply, wire.TypeReply)
	if err != nil || id != i.id {
		return nil, wire.ErrMalformed
	}
	if i.dh == nil {
		return nil, ErrReplayed
	}
	state, _ := i.writeHello(len(i.hello))
	payload, _, _, err := state.ReadMessage(nil, message)
	if err != nil {
		return nil, ErrForged
	}
	theirs, payload, err := wire.ParseVersionRange(payload)
	if err != nil {
		return nil, err
	}
	peer := wire.Key(state.PeerStatic())
	if err := verify(peer, payload); err != nil {
		return nil, err
	}
	version, ok := i.versions.Negotiate(theirs)
	if !ok {
		return nil, &VersionError{i.versions, theirs}
	}
	finish, send, receive, err := state.WriteMessage(wire.Header{Type: wire.TypeFinish, Link: id}.Append(nil), nil)
	if err != nil {
		return nil, ErrForged
	}
	i.dh = nil

	l := newLink(now, id, peer, version, rtt, limits)
	l.keys.installKeys(send.UnsafeKey(), receive.UnsafeKey())
	l.finish = new([wire.FinishSize]byte(finish))
	l.recovery.probeDue = true
	return l, nil
}

// A Responder is the side of a handshake that sends the Reply.
type Responder struct {
	id                    wire.LinkID
	ours, theirs          Versions
	hello, payload, reply []byte
	dh                    *cachingDH // nil once a link exists, because a second link would reuse its nonces
	// unusedState is the Noise state that wrote the reply, until the first Finish consumes it.
	unusedState *noise.HandshakeState
}

// Respond processes hello as self. payload is sent to the initiator encrypted, but before the
// initiator is authenticated. A hello shorter than the reply is rejected before any cryptographic
// work.
func Respond(self Identity, hello, payload []byte) (*Responder, error) {
	id, _, err := wire.ParseHandshake(hello, wire.TypeHello)
	if err != nil {
		return nil, err
	}
	if need := ReplySize(len(payload)); len(hello) < need {
		return nil, fmt.Errorf("%w: hello is %d bytes; expected at least the reply's %d", wire.ErrMalformed, len(hello), need)
	}
	r := &Responder{
		id:      id,
		ours:    self.Versions,
		hello:   bytes.Clone(hello),
		payload: append(self.Versions.Append(nil), payload...),
		dh:      newCachingDH(self),
	}
	r.unusedState, r.reply, err = r.writeReply()
	if err != nil {
		return nil, wire.ErrMalformed
	}
	return r, nil
}

// writeReply returns a new Noise state and the Reply that it has just written.
func (r *Responder) writeReply() (*noise.HandshakeState, []byte, error) {
	state := r.dh.newNoiseState(r.id, false)
	payload, _, _, err := state.ReadMessage(nil, r.hello[wire.HeaderSize:])
	if err != nil {
		return nil, nil, err
	}
	r.theirs, _, err = wire.ParseVersionRange(payload)
	if err != nil {
		return nil, nil, err
	}
	reply, _, _, err := state.WriteMessage(wire.Header{Type: wire.TypeReply, Link: r.id}.Append(nil), r.payload)
	return state, reply, err
}

// Reply returns the second packet. The caller sends it for each copy of the Hello, and must not
// modify it.
func (r *Responder) Reply() []byte { return r.reply }

// MatchesHello reports whether hello is a retransmission of the Hello that r responded to.
func (r *Responder) MatchesHello(hello []byte) bool { return bytes.Equal(hello, r.hello) }

// Accept processes finish, a datagram that starts with the initiator's Finish, and returns the
// link. The caller checks [Link.Peer] and then passes the same datagram to [Link.Unpack]. rtt,
// limits and the errors are as for [Initiator.Finish]. After an error, Accept may be called with
// another datagram; a third party's forgery costs no scalar multiplication.
func (r *Responder) Accept(now time.Time, finish []byte, rtt time.Duration, limits *Limits) (*Link, error) {
	id, message, err := wire.ParseHandshake(finish, wire.TypeFinish)
	if err != nil || id != r.id {
		return nil, wire.ErrMalformed
	}
	if r.dh == nil {
		return nil, ErrReplayed
	}
	state := r.unusedState
	r.unusedState = nil
	if state == nil {
		state, _, err = r.writeReply()
		if err != nil {
			return nil, err
		}
	}
	_, receive, send, err := state.ReadMessage(nil, message)
	if err != nil {
		return nil, ErrForged
	}
	version, ok := r.ours.Negotiate(r.theirs)
	if !ok {
		return nil, &VersionError{r.ours, r.theirs}
	}
	r.dh = nil

	l := newLink(now, id, wire.Key(state.PeerStatic()), version, rtt, limits)
	l.keys.installKeys(send.UnsafeKey(), receive.UnsafeKey())
	return l, nil
}
