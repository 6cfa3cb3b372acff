// Package warmup runs the code of a join once, in memory, on throwaway keys. A browser compiles each
// WebAssembly function at its first call, and the CBOR codec and Ed25519 build their tables at first use.
// A page that does this while it waits for the network need not do it between two packets of its join.
package warmup

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// rtt is the round-trip time that the links and agents are given.
const rtt = 50 * time.Millisecond

var errUndelivered = errors.New("the message was not delivered")

// SimulateJoin runs both sides of a handshake, a message's delivery and the start of NAT traversal at now. It
// does no I/O and keeps no state. An error means that it stopped early, which costs only time.
func SimulateJoin(now time.Time) error {
	verifyCertificate(now)
	if err := errors.Join(encodeSignaling(), exchangeMessage(now)); err != nil {
		return fmt.Errorf("simulate a join: %w", err)
	}
	return startTraversal(now)
}

// verifyCertificate verifies a signature that is invalid but well-formed, which runs the same code as a valid one.
func verifyCertificate(now time.Time) {
	certificate := wire.Certificate{Signature: bytes.Repeat([]byte{1}, ed25519.SignatureSize)}
	certificate.Verify(now, [ed25519.PublicKeySize]byte{1}, wire.Key{})
}

// transcode encodes message and decodes the result.
func transcode[T any](message T) (T, error) { return wire.Decode[T](wire.Encode(message)) }

func encodeSignaling() error {
	id, payload := wire.NewPeerLinkID(), []byte{0}
	addr := wire.Addr{AddrPort: netip.AddrPortFrom(netip.IPv4Unspecified(), 1)}
	_, parametersErr := transcode(wire.ServerParameters{Certificate: wire.Certificate{Signature: payload}, SecondPort: 1})
	_, requestErr := transcode(wire.ClientMessage{Join: &wire.JoinRequest{Link: id, Game: wire.Game{Name: "game"}, Hello: payload}})
	_, responseErr := transcode(wire.ServerMessage{
		PeerInfo:     &wire.PeerInfo{Link: id, ReflexiveAddr: addr, Hello: payload},
		JoinResponse: &wire.JoinResponse{Link: id, Reply: payload},
	})
	_, heartbeatErr := transcode(wire.ServerControlDatagram{
		Heartbeat: &wire.Heartbeat{RequestAck: true}, HeartbeatAck: &wire.HeartbeatAck{ReflexiveAddr: addr},
	})
	return errors.Join(parametersErr, requestErr, responseErr, heartbeatErr)
}

// exchangeMessage establishes a link, and delivers and acknowledges one reliable message on it.
func exchangeMessage(now time.Time) error {
	identity := link.NewIdentity()
	initiator := link.Initiate(identity, wire.NewPeerLinkID(), wire.ServerHelloSize)
	responder, err := link.Respond(identity, initiator.Hello(), nil)
	if err != nil {
		return err
	}
	joiner, err := initiator.Finish(now, responder.Reply(), rtt, nil, func(wire.Key, []byte) error { return nil })
	if err != nil {
		return err
	}
	defer joiner.Release()
	if err := joiner.Send(now, wire.Reliable, []byte{0}); err != nil {
		return err
	}
	finish := joiner.Pack(now, make([]byte, 0, wire.MaxPacket))
	host, err := responder.Accept(now, finish, rtt, nil)
	if err != nil {
		return err
	}
	defer host.Release()
	if _, err := host.Unpack(now, finish); err != nil {
		return err
	}
	if _, isDelivered := host.Next(); !isDelivered {
		return errUndelivered
	}
	host.AcknowledgeNow()
	if _, err := joiner.Unpack(now, host.Pack(now, make([]byte, 0, wire.MaxPacket))); err != nil {
		return err
	}
	_, err = joiner.Unpack(now, host.SealControlDatagram(nil, []byte{0}))
	return err
}

// startTraversal starts the agents of a joiner and a host, and passes the joiner's first messages to the host.
func startTraversal(now time.Time) error {
	id, path := wire.NewPeerLinkID(), traversal.Path{Kind: traversal.Rendezvous}
	joinerEnv := &recordingEnv{}
	joiner := traversal.NewAgent(joinerEnv, &traversal.Local{IsBrowser: true}, id, false)
	host := traversal.NewAgent(&recordingEnv{}, &traversal.Local{IsBrowser: true}, id, true)
	for _, agent := range []*traversal.Agent{joiner, host} {
		agent.SetPeerAddress(now, netip.AddrPort{}, 0)
		agent.Start(now, rtt)
		agent.RecordPacketReceived(now, path)
		agent.RecordDataReceived(now)
		agent.Advance(now)
		agent.SelectSendPaths(agent.NextSendTime(now), wire.MaxPacket)
	}
	for _, sent := range joinerEnv.messages {
		received, err := transcode(sent)
		if err != nil {
			return fmt.Errorf("simulate NAT traversal: %w", err)
		}
		host.HandleControlMessage(now, path, received)
	}
	host.Advance(now)
	return nil
}

// A recordingEnv is a [traversal.Env] that stores control messages and has no sockets.
type recordingEnv struct{ messages []wire.PeerControlDatagram }

func (e *recordingEnv) SendControlMessage(_ traversal.Path, message wire.PeerControlDatagram) {
	e.messages = append(e.messages, message)
}

func (*recordingEnv) OpenSocket() (traversal.Socket, uint16, error) {
	return 0, 0, errors.ErrUnsupported
}

func (*recordingEnv) SendRaw(traversal.Socket, netip.AddrPort, []byte, uint8) {}
func (*recordingEnv) CloseSocket(traversal.Socket)                            {}
func (*recordingEnv) AckState() (time.Time, time.Duration)                    { return time.Time{}, rtt }
func (*recordingEnv) Jitter() time.Duration                                   { return 0 }
func (*recordingEnv) ServerRTT() time.Duration                                { return rtt }
func (*recordingEnv) OnPathSelected(time.Time, time.Duration)                 {}
func (*recordingEnv) ScheduleAdvance(time.Time)                               {}
