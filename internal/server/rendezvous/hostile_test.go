package rendezvous_test

import (
	"bytes"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

// A rawClient has a link to the server, on which it can send arbitrary messages.
type rawClient struct {
	w       *testnet.World
	link    *link.Link
	sockets [2]socket.Conn
	// socketIndex selects the socket in use. cookies holds the last challenge received on each
	// socket.
	socketIndex    int
	cookies        [2]wire.Cookie
	inbound        chan rawPacket
	serverMessages []wire.ServerMessage
}

type rawPacket struct {
	socketIndex int
	data        []byte
}

func dialRaw(w *testnet.World, machine *natsim.Host, identity link.Identity) *rawClient {
	w.T.Helper()
	c := &rawClient{w: w, inbound: make(chan rawPacket, 1<<12)}
	for socketIndex := range c.sockets {
		conn, err := machine.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
		if err != nil {
			w.T.Fatal(err)
		}
		c.sockets[socketIndex] = conn
		go func() {
			for batch := socket.NewBatch(1, wire.MaxDatagram); ; {
				if _, err := conn.Read(batch); err != nil {
					return
				}
				select {
				case c.inbound <- rawPacket{socketIndex, bytes.Clone(batch[0].Data)}:
				default:
				}
			}
		}()
	}
	initiator := link.Initiate(identity, wire.NewServerLinkID(), wire.ServerHelloSize)
	c.writePacket(initiator.Hello())
	var err error
	c.link, err = initiator.Finish(time.Now(), (<-c.inbound).data, testnet.RTT, link.ServerLimits(nil), func(_ wire.Key, payload []byte) error {
		if parameters, err := wire.Decode[wire.ServerParameters](payload); err != nil || parameters.StatusCode != 0 {
			w.T.Fatalf("the handshake was rejected: %+v, %v", parameters, err)
		}
		return nil
	})
	if err != nil {
		w.T.Fatal(err)
	}
	c.exchangePackets()
	return c
}

func (c *rawClient) writePacket(packet []byte) {
	c.sockets[c.socketIndex].Write([]socket.Packet{{Data: packet, Remote: netip.AddrPortFrom(c.w.Machine.Addr(), 3478)}})
}

func (c *rawClient) queueRequest(message []byte) { _ = c.link.Send(time.Now(), wire.Reliable, message) }

func (c *rawClient) sendHeartbeat() {
	c.writePacket(c.link.SealControlDatagram(nil, wire.Encode(wire.ServerControlDatagram{Heartbeat: &wire.Heartbeat{Cookie: c.cookies[c.socketIndex]}})))
}

// exchangePackets sends the queued packets, and processes those that arrive within a round trip.
func (c *rawClient) exchangePackets() {
	for packet := c.link.Pack(time.Now(), nil); packet != nil; packet = c.link.Pack(time.Now(), nil) {
		c.writePacket(packet)
	}
	for time.Sleep(testnet.RTT + time.Millisecond); len(c.inbound) > 0; {
		packet := <-c.inbound
		encoded, _ := c.link.Unpack(time.Now(), packet.data)
		if datagram, _ := wire.Decode[wire.ServerControlDatagram](encoded); datagram.Challenge != nil {
			c.cookies[packet.socketIndex] = *datagram.Challenge
		}
	}
	for message, ok := c.link.Next(); ok; message, ok = c.link.Next() {
		serverMessage, err := wire.Decode[wire.ServerMessage](message.Data)
		if err != nil {
			c.w.T.Fatalf("the server sent %x: %v", message.Data, err)
		}
		c.serverMessages = append(c.serverMessages, serverMessage)
	}
}

// The steps of a script. Each is a byte, whose high bits choose the client, then a length and that many bytes.
const (
	rawRequest = iota
	rawNote
	rawForward
	rawMove
	rawReconnect
	rawClose
	rawWait
	rawSteps
)

const fuzzedPair wire.LinkID = 1<<31 | 1

func rawStep(client, kind byte, argument ...byte) []byte {
	return append([]byte{client*rawSteps + kind, byte(len(argument))}, argument...)
}

// FuzzClients makes three authenticated clients send arbitrary requests. After they stop, the
// server must hold no state for them.
func FuzzClients(f *testing.F) { fuzzClients(f, false) }

// FuzzClientsOfANode is FuzzClients at a node that requires tokens, while its rules and store
// change.
func FuzzClientsOfANode(f *testing.F) { fuzzClients(f, true) }

func fuzzClients(f *testing.F, atNode bool) {
	// Two clients share a key, as after a player's restart.
	identities := []link.Identity{link.IdentityFromSeed([32]byte{1: 1}), link.IdentityFromSeed([32]byte{1: 2}), link.IdentityFromSeed([32]byte{1: 1})}
	request := func(client byte, r wire.ClientMessage) []byte { return rawStep(client, rawRequest, wire.Encode(r)...) }
	host, join := wire.ClientMessage{Register: &wire.RegisterRequest{ID: 1}}, wire.ClientMessage{Join: &wire.JoinRequest{Link: fuzzedPair, Hello: []byte{1}}}
	paired := slices.Concat(request(0, host), request(1, join), request(0, wire.ClientMessage{JoinResponse: &wire.JoinResponse{Link: fuzzedPair, Reply: []byte{1}}}))
	for _, rest := range [][]byte{
		slices.Concat(rawStep(1, rawForward, 1), request(1, wire.ClientMessage{RelayRequest: &wire.Game{}}), rawStep(1, rawMove), rawStep(0, rawClose)),
		slices.Concat(request(2, wire.ClientMessage{Register: &wire.RegisterRequest{ID: 2, Ticket: []byte{1}}}), request(0, wire.ClientMessage{Unregister: &wire.UnregisterRequest{ID: 1}}), request(2, join)),
		slices.Concat(rawStep(0, rawReconnect), request(0, wire.ClientMessage{RestorePair: &wire.RestorePairRequest{Link: fuzzedPair, Peer: identities[1].Key(), IsHost: true}})),
		slices.Concat(request(1, wire.ClientMessage{ReleasePair: &wire.ReleasePairRequest{Link: fuzzedPair}}), request(0, join), rawStep(0, rawWait, 110), request(1, join)),
		rawStep(0, rawNote, wire.Encode(wire.ServerControlDatagram{Heartbeat: &wire.Heartbeat{RequestAck: true, ChangePort: true}})...),
	} {
		f.Add(slices.Concat(paired, rest))
	}
	for _, script := range lobbyScripts(request) {
		f.Add(script)
		if atNode {
			for event := range byte(eventCount) {
				f.Add(slices.Concat(paired, rawStep(0, rawWait, 0, event), script, rawStep(0, rawWait, 0, event), script))
			}
		}
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		testnet.Run(t, 1, func(w *testnet.World) {
			const maxPerIP = 8
			w.Config.MaxPerIP = maxPerIP
			var node *fuzzedNode
			if atNode {
				node = newFuzzedNode(w)
			}
			w.StartServer()
			machine, dials := w.Home(), len(identities)
			dial := func(clientIndex int) *rawClient {
				c := dialRaw(w, machine, identities[clientIndex])
				c.queueRequest(wire.Encode(wire.ClientMessage{Token: strconv.Itoa(clientIndex)}))
				return c
			}
			clients := []*rawClient{dial(0), dial(1), dial(2)}
			var (
				response wire.RegisterResponse
				copied   lobbyCopy
			)
			for len(script) >= 2 {
				clientIndex, kind, size := int(script[0]/rawSteps)%len(clients), script[0]%rawSteps, min(int(script[1]), len(script)-2)
				if kind == rawReconnect && dials < maxPerIP {
					clients[clientIndex] = dial(clientIndex)
					dials++
				}
				if atNode && kind == rawWait && size > 1 {
					node.applyEvent(script[3], clientIndex, copied.state.Origin, response.Code)
				}
				c := clients[clientIndex]
				c.runStep(kind, copied.completeRequest(script[2:2+size]), response)
				for _, message := range c.serverMessages {
					if message.RegisterResponse != nil {
						response = *message.RegisterResponse
					}
					if message.SessionUpdate != nil && message.SessionUpdate.OwnID != 0 {
						copied.applyUpdate(w.T, message.SessionUpdate)
					}
				}
				script, c.serverMessages = script[2+size:], nil
			}
			time.Sleep(11 * time.Second)
			for _, gauge := range []string{"clients", "sessions", "pairs", "handshakes"} {
				if held := w.Metric("rendezvous_" + gauge); held != 0 {
					w.T.Errorf("%v %s remain after the lease expired", held, gauge)
				}
			}
			if atNode {
				node.expectEmptyStore()
			}
			for range maxPerIP { // every slot of the address has been released
				dialRaw(w, machine, identities[0])
			}
		})
	})
}

func (c *rawClient) runStep(kind byte, argument []byte, response wire.RegisterResponse) {
	switch kind {
	case rawRequest:
		// A fuzzer cannot guess a code or a ticket.
		switch r, _ := wire.Decode[wire.ClientMessage](argument); {
		case r.Join != nil && r.Join.Code == wire.Code{}:
			r.Join.Code = response.Code
			argument = wire.Encode(r)
		case r.Register != nil && len(r.Register.Ticket) == 1:
			r.Register.Ticket = response.Ticket
			argument = wire.Encode(r)
		}
		c.queueRequest(argument)
	case rawNote:
		c.writePacket(c.link.SealControlDatagram(nil, argument))
	case rawForward:
		c.writePacket(append(wire.Header{Type: wire.TypeSealed, Link: fuzzedPair}.Append(nil), argument...))
	case rawMove:
		c.socketIndex ^= 1
		c.sendHeartbeat()
		c.exchangePackets()
		c.sendHeartbeat()
	case rawClose:
		c.link.Close(time.Now(), "")
	case rawWait:
		time.Sleep(time.Duration(append(slices.Clip(argument), 0)[0]) * 100 * time.Millisecond)
	}
	c.exchangePackets()
}
