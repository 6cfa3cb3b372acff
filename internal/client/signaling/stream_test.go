package signaling

import (
	"bytes"
	"crypto/ed25519"
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const streamRTT = 50 * time.Millisecond

// A streamFixture is a stream-first client with one UDP address, and the server's side of its link.
type streamFixture struct {
	t       *testing.T
	now     time.Time
	root    ed25519.PrivateKey
	udpAddr netip.AddrPort

	cluster *ClusterClient
	client  *Client
	server  *link.Link
	// streamPackets are those that the client has sent on the stream.
	streamPackets [][]byte
	isStreamKept  bool
}

func newStreamFixture(t *testing.T) *streamFixture {
	f := &streamFixture{
		t: t, now: time.Now(), root: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), udpAddr: netip.MustParseAddrPort("192.0.2.1:3478"),
	}
	config := Config{Identity: link.NewIdentity(), Root: [ed25519.PublicKeySize]byte(f.root.Public().(ed25519.PublicKey)), IsStreamFirst: true}
	f.cluster = NewClusterClient(f.now, wire.ServerURL{}, config, func(wire.ServerURL, *Client) ServerTransport { return f })
	f.client = f.cluster.PrimaryClient()
	f.client.SetAddrs(f.now, []netip.AddrPort{f.udpAddr})
	f.advanceBy(0)
	return f
}

func (f *streamFixture) Send(to netip.AddrPort, packet []byte) {
	if to == Stream {
		f.streamPackets = append(f.streamPackets, bytes.Clone(packet))
	}
}

func (f *streamFixture) Keep(_ time.Time, needsStream bool, _ int) { f.isStreamKept = needsStream }

func (f *streamFixture) advanceBy(duration time.Duration) {
	f.now = f.now.Add(duration)
	f.cluster.Advance(f.now)
}

// openStream opens the stream after a dial of two round trips that carried hello.
func (f *streamFixture) openStream(hello []byte) {
	f.advanceBy(2 * streamRTT)
	f.client.SetStream(f.now, true)
	f.client.RecordEarlyHello(f.now, hello, 2*streamRTT)
	f.advanceBy(0)
}

func (f *streamFixture) failOnError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *streamFixture) deliverPacket(from netip.AddrPort, packet []byte) {
	f.t.Helper()
	header, err := wire.ParseHeader(packet)
	f.failOnError(err)
	f.failOnError(f.client.Receive(f.now, from, header, packet))
	f.advanceBy(0)
}

func (f *streamFixture) deliverDatagram(from netip.AddrPort, datagram wire.ServerControlDatagram) {
	f.t.Helper()
	f.deliverPacket(from, f.server.SealControlDatagram(nil, wire.Encode(datagram)))
}

// establishLink completes a handshake whose Hello is sent in the dial. The first packet on the stream must be the Finish.
func (f *streamFixture) establishLink() {
	f.t.Helper()
	hello, identity := f.client.EarlyHello(), link.NewIdentity()
	responder, err := link.Respond(identity, hello, wire.Encode(wire.ServerParameters{Certificate: wire.SignCertificate(f.root, identity.Key(), 0)}))
	f.failOnError(err)
	f.openStream(hello)
	f.deliverPacket(Stream, responder.Reply())
	f.server, err = responder.Accept(f.now, f.streamPackets[0], streamRTT, nil)
	f.failOnError(err)
}

func TestEarlyHelloCompletesHandshakeAndGivesRTT(t *testing.T) {
	f := newStreamFixture(t)
	f.establishLink()
	if rtt, hello := f.client.RTT(), f.client.EarlyHello(); rtt != streamRTT || hello != nil {
		t.Errorf("the RTT is %v and the next early Hello %x; expected %v and none", rtt, hello, streamRTT)
	}
}

func TestUnansweredEarlyHelloIsRepeatedOnStream(t *testing.T) {
	f := newStreamFixture(t)
	hello := f.client.EarlyHello()
	f.openStream(hello)
	f.advanceBy(2 * streamRTT)
	if len(f.streamPackets) != 1 || !bytes.Equal(f.streamPackets[0], hello) {
		t.Errorf("the stream has %x; expected the Hello once", f.streamPackets)
	}
}

func TestOutdatedEarlyHelloDoesNotDelayCurrentHello(t *testing.T) {
	f := newStreamFixture(t)
	outdated := f.client.EarlyHello()
	f.advanceBy(responseTimeout)
	f.openStream(outdated)
	if len(f.streamPackets) != 1 || bytes.Equal(f.streamPackets[0], outdated) {
		t.Errorf("the stream has %x; expected one new Hello", f.streamPackets)
	}
}

func TestStreamStaysOpenForPacketsInFlightAfterMoveToUDP(t *testing.T) {
	f := newStreamFixture(t)
	f.establishLink()
	acknowledgement := wire.ServerControlDatagram{HeartbeatAck: &wire.HeartbeatAck{HeartbeatMillis: 30_000, HeartbeatsUntilAck: 1}}
	f.deliverDatagram(Stream, acknowledgement)
	f.deliverDatagram(f.udpAddr, wire.ServerControlDatagram{Challenge: &wire.Cookie{1}})
	movedAt := f.now
	if path, _ := f.client.ActivePath(); path != f.udpAddr {
		t.Fatalf("the active path is %v; expected %v", path, f.udpAddr)
	}
	f.advanceBy(streamRTT)
	f.deliverDatagram(f.udpAddr, acknowledgement)
	for f.isStreamKept && f.now.Sub(movedAt) < time.Minute {
		f.advanceBy(max(f.cluster.Deadline().Sub(f.now), time.Millisecond))
	}
	if keptFor := f.now.Sub(movedAt); keptFor != streamRTT+streamDrainTime {
		t.Errorf("the stream was closed %v after the move; expected %v", keptFor, streamRTT+streamDrainTime)
	}
}
