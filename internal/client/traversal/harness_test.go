package traversal

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const testRTT = 50 * time.Millisecond

var (
	serverAddr = netip.MustParseAddrPort("198.51.100.1:3478")
	ownAddr    = netip.MustParseAddrPort("198.51.100.2:4000")
	peerAddr   = netip.MustParseAddrPort("198.51.100.3:5000")
	viaServer  = Path{Kind: Rendezvous}
)

// A fakeEndpoint runs agents on fake time against simulated peers. It fails the test if an agent
// misuses a socket or keeps a deadline in the past.
type fakeEndpoint struct {
	t     *testing.T
	now   time.Time
	local Local
	queue timer.Queue[*fakePeer]
	// externalPort models the NAT: it returns the port at which the server observes a socket.
	externalPort func(Socket) uint16

	auxiliarySockets map[Socket]bool
	lastSocket       Socket
	maxOpen          int
	// flows is the set of direct paths on which a packet was sent.
	flows        map[Path]bool
	advanceCount int
}

func newFakeEndpoint(t *testing.T) *fakeEndpoint {
	return &fakeEndpoint{
		t: t, now: time.Unix(1e9, 0), externalPort: localPort, auxiliarySockets: map[Socket]bool{}, maxOpen: 1 << 16, flows: map[Path]bool{},
		local: Local{
			Server: serverAddr, ServerReflexive: ownAddr, Port: ownAddr.Port(), Subnets: []netip.Prefix{netip.MustParsePrefix("192.168.1.2/24")},
			Relays: []LocalRelay{{wire.RelayRTT{ID: 1}, netip.MustParseAddrPort("198.51.100.1:50000")}},
		},
	}
}

func localPort(socket Socket) uint16 { return uint16(20000 + socket*7919%40000) }

// A fakePeer is one agent with its simulated remote side, which answers checks through the server.
type fakePeer struct {
	*fakeEndpoint
	*Agent
	wake              timer.Entry[*fakePeer]
	pendingDeliveries []func()
	unackedSince      time.Time
	// offer, ackedRevision and ping are the latest values that the agent sent.
	offer         wire.Offer
	ackedRevision uint32
	ping          wire.Ping
	pingPath      Path
	revision      uint32
	// nat, if set, is what the remote side reports in each round of port prediction.
	nat wire.NAT
}

func (m *fakeEndpoint) addPeer(isHost bool) *fakePeer {
	r := &fakePeer{fakeEndpoint: m}
	r.Agent, r.wake.Owner = NewAgent((*fakePeerEnv)(r), &m.local, wire.NewPeerLinkID(), isHost), r
	r.SetPeerAddress(m.now, peerAddr, 0)
	r.Start(m.now, 2*testRTT)
	m.queue.ScheduleAt(&r.wake, m.now)
	return r
}

func (r *fakePeer) deliverMessage(path Path, datagram wire.PeerControlDatagram) {
	r.RecordPacketReceived(r.now, path)
	r.HandleControlMessage(r.now, path, datagram)
	r.queue.ScheduleAt(&r.wake, r.now)
}

func (r *fakePeer) deliverOffer(offer wire.Offer) {
	r.revision++
	offer.Revision = r.revision
	r.deliverMessage(viaServer, wire.PeerControlDatagram{Offer: &offer})
}

func (r *fakePeer) changeAddress(observed netip.AddrPort) {
	r.SetPeerAddress(r.now, observed, 0)
	r.queue.ScheduleAt(&r.wake, r.now)
}

func (m *fakeEndpoint) runFor(d time.Duration) {
	end, stalledCount := m.now.Add(d), 0
	for timer.IsDue(end, m.queue.Deadline()) {
		stalledCount++
		if m.queue.Deadline().After(m.now) {
			m.now, stalledCount = m.queue.Deadline(), 0
		} else if stalledCount > 100_000 {
			m.t.Fatal("a deadline stays in the past")
		}
		r, _ := m.queue.PopDue(m.now)
		inbox := r.pendingDeliveries
		r.pendingDeliveries = nil
		for _, deliver := range inbox {
			deliver()
		}
		if r.Advance(m.now) {
			m.advanceCount++
		}
		m.queue.ScheduleAt(&r.wake, r.Deadline())
	}
	m.now = end
}

type fakePeerEnv fakePeer

func (e *fakePeerEnv) scheduleResponse(deliver func()) {
	e.pendingDeliveries = append(e.pendingDeliveries, deliver)
	e.queue.ScheduleAt(&e.wake, e.now.Add(testRTT))
}

func (e *fakePeerEnv) recordDirectSend(socket Socket, to netip.AddrPort) {
	if socket != MainSocket && socket != ChannelSocket && !e.auxiliarySockets[socket] || !to.Addr().IsGlobalUnicast() || e.local.RelayOnly {
		e.t.Fatalf("sent to %v from socket %d (open: %v, relay only: %v)", to, socket, e.auxiliarySockets[socket], e.local.RelayOnly)
	}
	e.flows[Path{Kind: Direct, Socket: socket, Remote: to}] = true
}

func (e *fakePeerEnv) SendControlMessage(path Path, datagram wire.PeerControlDatagram) {
	r := (*fakePeer)(e)
	if path.Kind == Direct {
		e.recordDirectSend(path.Socket, path.Remote)
	}
	e.ackedRevision = max(e.ackedRevision, datagram.AckedRevision)
	if datagram.Ping != nil {
		e.ping, e.pingPath = *datagram.Ping, path
		if path == viaServer {
			e.scheduleResponse(func() { r.deliverMessage(path, wire.PeerControlDatagram{Pong: datagram.Ping}) })
		}
	}
	if datagram.Offer == nil {
		return
	}
	if e.local.RelayOnly && len(datagram.Offer.Candidates) > 0 {
		e.t.Fatalf("offered %v, though relay only", datagram.Offer.Candidates)
	}
	e.offer = *datagram.Offer
	e.scheduleResponse(func() {
		r.deliverMessage(viaServer, wire.PeerControlDatagram{AckedRevision: datagram.Offer.Revision})
		if r.nat.Mapping != 0 {
			r.deliverOffer(wire.Offer{Prediction: wire.PortPrediction{Round: datagram.Offer.Prediction.Round, NAT: r.nat, HolePunchSent: true}})
		}
	})
}

func (e *fakePeerEnv) SendRaw(socket Socket, to netip.AddrPort, packet []byte, _ uint8) {
	e.recordDirectSend(socket, to)
	if wire.ProtocolOf(packet) == wire.STUN {
		response := bindingResponse(packet, e.externalPort(socket))
		e.scheduleResponse(func() { e.HandleSTUN(e.now, response) })
	}
}

func bindingResponse(request []byte, port uint16) []byte {
	return stun.MustBuild(stun.NewTransactionIDSetter([stun.TransactionIDSize]byte(request[8:])), stun.BindingSuccess,
		&stun.XORMappedAddress{IP: ownAddr.Addr().AsSlice(), Port: int(port)}).Raw
}

func (e *fakePeerEnv) OpenSocket() (Socket, uint16, error) {
	if len(e.auxiliarySockets) >= e.maxOpen {
		return 0, 0, errors.New("too many open files")
	}
	e.lastSocket++
	e.auxiliarySockets[e.lastSocket] = true
	return e.lastSocket, localPort(e.lastSocket), nil
}

func (e *fakePeerEnv) CloseSocket(socket Socket) {
	if !e.auxiliarySockets[socket] {
		e.t.Fatalf("closed socket %d, which is not open", socket)
	}
	delete(e.auxiliarySockets, socket)
}

func (e *fakePeerEnv) AckState() (time.Time, time.Duration)    { return e.unackedSince, testRTT }
func (e *fakePeerEnv) Jitter() time.Duration                   { return 0 }
func (e *fakePeerEnv) ServerRTT() time.Duration                { return testRTT }
func (e *fakePeerEnv) OnPathSelected(time.Time, time.Duration) {}
func (e *fakePeerEnv) ScheduleAdvance(now time.Time)           { e.queue.ScheduleAt(&e.wake, now) }
