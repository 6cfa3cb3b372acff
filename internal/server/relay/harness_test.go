package relay

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pion/stun/v4"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

const (
	secret = "s3cret"
	port   = 3478
	// codeNoResponse stands in for the code of a request that got no response.
	codeNoResponse stun.ErrorCode = -1
)

// simulatedRanges covers the addresses that natsim treats as public.
var simulatedRanges = []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8::/32")}

// A testEnv is a relay on a simulated Internet.
type testEnv struct {
	*testing.T
	internet *natsim.Internet
	machine  *natsim.Host
	config   Config
	handler  PacketHandler
	server   *Server
	serving  sync.WaitGroup
}

// runSimulation runs scenario against a relay with config on fake time, and then checks that
// closing the relay frees all its resources. synctest fails the test if a goroutine remains.
func runSimulation(t *testing.T, config Config, scenario func(*testEnv)) {
	synctest.Test(t, func(t *testing.T) {
		w := &testEnv{T: t, internet: natsim.New(1), config: config}
		defer w.internet.Close()
		w.machine = w.newPublicHost()
		w.config.Network, w.config.Secret = w.machine, secret
		w.startRelay()
		defer w.stopRelay()
		scenario(w)
	})
}

func (w *testEnv) newPublicHost() *natsim.Host {
	site := w.internet.Site()
	site.EnableIPv6()
	return site.Host()
}

func (w *testEnv) startRelay() {
	everywhere := netip.AddrPortFrom(netip.IPv4Unspecified(), port)
	server, conn, listener := must(New(w.config)), must(w.machine.ListenUDP(everywhere)), must(w.machine.ListenTCP(everywhere))
	w.server = server
	w.goServe(func() error { return server.ServeUDP(conn, w.handler) })
	w.goServe(func() error { return server.ServeStreams(listener, w.handler) })
	synctest.Wait()
}

func (w *testEnv) goServe(loop func() error) {
	w.serving.Go(func() {
		if err := loop(); err != nil {
			w.Error(err)
		}
	})
}

func (w *testEnv) stopRelay() {
	w.server.Close()
	w.serving.Wait()
	w.expectIdleAndEmpty()
	time.Sleep(time.Second) // streams linger
	assertEqual(w, "sockets left open", w.machine.OpenSockets(), 0)
}

// restartRelay replaces the relay, applying any changes to config or handler.
func (w *testEnv) restartRelay() {
	w.stopRelay()
	w.startRelay()
}

func (w *testEnv) expectIdleAndEmpty() {
	w.Helper()
	synctest.Wait()
	w.expectTableEmpty()
}

func (w *testEnv) expectTableEmpty() {
	w.Helper()
	t := w.server.table
	t.mu.RLock()
	defer t.mu.RUnlock()
	assertEqual(w, "entries in the table", len(t.byRelayed)+len(t.byHandle)+len(t.perUser)+len(t.perRelayedIP)+len(t.reservations), 0)
	assertEqual(w, "routes", t.routeCount, 0)
	assertEqual(w, "allocations", testutil.ToFloat64(w.server.metrics.allocations), 0)
}

func (w *testEnv) expectMetric(name string, metric prometheus.Collector, expected int) {
	w.Helper()
	synctest.Wait()
	assertEqual(w, name, int(testutil.ToFloat64(metric)), expected)
}

func (w *testEnv) expectDropped(reason dropReason, expected int) {
	w.Helper()
	time.Sleep(time.Second)
	w.expectMetric(dropLabels[reason]+" drops", w.server.metrics.dropped[reason], expected)
}

func (w *testEnv) relayAddress() netip.AddrPort  { return netip.AddrPortFrom(w.machine.Addr(), port) }
func (w *testEnv) relayAddress6() netip.AddrPort { return netip.AddrPortFrom(w.machine.Addr6(), port) }

// A testClient is a socket or stream that a test sends and receives on. It uses pion's STUN
// encoders, so that it cannot share a bug with the relay's.
type testClient struct {
	*testEnv
	conn     socket.Conn
	relay    netip.AddrPort
	received chan socket.Packet

	username, password string
	nonce              stun.Nonce
	relayed            netip.AddrPort
}

func (w *testEnv) newClient(conn socket.Conn, relay netip.AddrPort) *testClient {
	p := &testClient{testEnv: w, conn: conn, relay: relay, received: make(chan socket.Packet, 64)}
	go func() {
		defer close(p.received)
		for batch := socket.NewBatch(1, readSize); ; {
			if _, err := conn.Read(batch); err != nil {
				return
			}
			select {
			case p.received <- socket.Packet{Data: bytes.Clone(batch[0].Data), Remote: batch[0].Remote}:
			default:
			}
		}
	}()
	w.Cleanup(func() { conn.Close() })
	return p.asOperator("alice")
}

func (w *testEnv) dialUDPFrom(host *natsim.Host, relay netip.AddrPort) *testClient {
	return w.newClient(must(host.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))), relay)
}

func (w *testEnv) dialTCPFrom(host *natsim.Host, relay netip.AddrPort) *testClient {
	return w.newClient(socket.NewStream(must(host.DialTCP(w.Context(), relay))), relay)
}

func (w *testEnv) dialUDP() *testClient { return w.dialUDPFrom(w.newPublicHost(), w.relayAddress()) }
func (w *testEnv) dialTCP() *testClient { return w.dialTCPFrom(w.newPublicHost(), w.relayAddress()) }

// newExternalPeer returns a socket on host that is not a TURN client, and its address at ip.
func (w *testEnv) newExternalPeer(host *natsim.Host, ip netip.Addr) (*testClient, netip.AddrPort) {
	p := w.dialUDPFrom(host, netip.AddrPort{})
	return p, netip.AddrPortFrom(ip, p.conn.LocalAddr().Port())
}

func (p *testClient) asOperator(name string) *testClient {
	p.username = strconv.FormatInt(time.Now().Add(time.Minute).Unix(), 10) + ":" + name
	p.password = deriveRESTPassword(secret, p.username)
	return p
}

func (p *testClient) asPlayer(name string) *testClient {
	p.username, p.password = PlayerCredentials(secret, "game", name, time.Now().Add(time.Minute))
	return p
}

func (p *testClient) writeTo(to netip.AddrPort, data []byte) {
	p.conn.Write([]socket.Packet{{Data: data, Remote: to}})
}

func (p *testClient) writePacket(data []byte) { p.writeTo(p.relay, data) }

// readPacket returns the next packet, or one without data after a timeout.
func (p *testClient) readPacket() socket.Packet {
	select {
	case packet := <-p.received:
		return packet
	case <-time.After(100 * time.Millisecond):
		return socket.Packet{}
	}
}

func (p *testClient) integrityKey() stun.MessageIntegrity {
	return stun.NewLongTermIntegrity(p.username, realm, p.password)
}

// buildRequest returns a request with method and attributes, signed if a nonce is known.
func (p *testClient) buildRequest(method stun.Method, attributes ...stun.Setter) *stun.Message {
	setters := append([]stun.Setter{stun.TransactionID, stun.NewType(method, stun.ClassRequest)}, attributes...)
	if p.nonce != nil {
		setters = append(setters, stun.NewUsername(p.username), stun.NewRealm(realm), p.nonce, p.integrityKey())
	}
	return stun.MustBuild(setters...)
}

// roundTrip sends request once and returns the response and its error code.
func (p *testClient) roundTrip(request *stun.Message) (*stun.Message, stun.ErrorCode) {
	p.Helper()
	p.writePacket(request.Raw)
	response := &stun.Message{Raw: p.readPacket().Data}
	if response.Raw == nil {
		return response, codeNoResponse
	}
	if err := response.Decode(); err != nil || response.TransactionID != request.TransactionID || response.Type.Method != request.Type.Method {
		p.Fatalf("%v answers %v: %v", response, request, err)
	}
	var failure stun.ErrorCodeAttribute
	assertEqual(p, "has an error code", failure.GetFrom(response) == nil, response.Type.Class == stun.ClassErrorResponse)
	challenged := p.nonce.GetFrom(response) == nil
	if request.Contains(stun.AttrMessageIntegrity) && !challenged && failure.Code != stun.CodeBadRequest && p.integrityKey().Check(response) != nil {
		p.Fatalf("%v is not signed with our key", response)
	}
	return response, failure.Code
}

// sendRequest sends a request with method and attributes, and repeats it once if challenged.
func (p *testClient) sendRequest(method stun.Method, attributes ...stun.Setter) (*stun.Message, stun.ErrorCode) {
	p.Helper()
	response, code := p.roundTrip(p.buildRequest(method, attributes...))
	if response.Contains(stun.AttrNonce) {
		return p.roundTrip(p.buildRequest(method, attributes...))
	}
	return response, code
}

func (p *testClient) expectCode(expected stun.ErrorCode, method stun.Method, attributes ...stun.Setter) *stun.Message {
	p.Helper()
	response, code := p.sendRequest(method, attributes...)
	assertEqual(p, "code for "+method.String(), code, expected)
	return response
}

func (p *testClient) mustAllocate(attributes ...stun.Setter) *testClient {
	p.Helper()
	p.relayed = decodeAddress(p.expectCode(codeSuccess, stun.MethodAllocate, append(attributes, overUDP)...), stun.AttrXORRelayedAddress)
	return p
}

func (p *testClient) createPermission(peer netip.AddrPort) {
	p.Helper()
	p.expectCode(codeSuccess, stun.MethodCreatePermission, peerAddress(peer))
}

func (p *testClient) bindChannel(channel uint16, peer netip.AddrPort) {
	p.Helper()
	p.expectCode(codeSuccess, stun.MethodChannelBind, channelAttribute(channel), peerAddress(peer))
}

func (p *testClient) releaseAllocation() {
	p.Helper()
	p.expectCode(codeSuccess, stun.MethodRefresh, lifetimeAttribute(0))
}

func buildChannelData(channel uint16, payload string) []byte {
	return append(wire.AppendChannelHeader(nil, channel, len(payload)), payload...)
}

func buildSendIndication(peer netip.AddrPort, payload string) []byte {
	return stun.MustBuild(stun.TransactionID, sendIndication, peerAddress(peer), rawAttribute(stun.AttrData, []byte(payload)...)).Raw
}

func (p *testClient) expectPacket(expected []byte) {
	p.Helper()
	assertEqual(p, "packet", strconv.Quote(string(p.readPacket().Data)), strconv.Quote(string(expected)))
}

func (p *testClient) expectNoPacket() {
	p.Helper()
	p.expectPacket(nil)
}

func (p *testClient) expectIndication(from netip.AddrPort, payload string) {
	p.Helper()
	m := &stun.Message{Raw: p.readPacket().Data}
	if err := m.Decode(); err != nil {
		p.Fatalf("no Data indication: %v", err)
	}
	assertEqual(p, "type", m.Type, stun.NewType(stun.MethodData, stun.ClassIndication))
	assertEqual(p, "peer", decodeAddress(m, stun.AttrXORPeerAddress), from)
	assertEqual(p, "payload", string(must(m.Get(stun.AttrData))), payload)
}

// isClosed reports whether the relay has closed p's stream.
func (p *testClient) isClosed() bool {
	select {
	case _, open := <-p.received:
		return !open
	case <-time.After(time.Second):
		return false
	}
}

var (
	overUDP  = rawAttribute(stun.AttrRequestedTransport, protocolUDP, 0, 0, 0)
	overIPv6 = rawAttribute(stun.AttrRequestedAddressFamily, familyIPv6, 0, 0, 0)
)

func rawAttribute(t stun.AttrType, value ...byte) stun.Setter {
	return stun.RawAttribute{Type: t, Value: value}
}

func lifetimeAttribute(seconds uint32) stun.Setter {
	return rawAttribute(stun.AttrLifetime, binary.BigEndian.AppendUint32(nil, seconds)...)
}

func channelAttribute(n uint16) stun.Setter {
	return rawAttribute(stun.AttrChannelNumber, byte(n>>8), byte(n), 0, 0)
}

type peerAddress netip.AddrPort

func (p peerAddress) AddTo(m *stun.Message) error {
	peer := netip.AddrPort(p)
	return stun.XORMappedAddress{IP: peer.Addr().AsSlice(), Port: int(peer.Port())}.AddToAs(m, stun.AttrXORPeerAddress)
}

func decodeAddress(m *stun.Message, t stun.AttrType) netip.AddrPort {
	var address stun.XORMappedAddress
	_ = address.GetFromAs(m, t) // A failure leaves the zero address, which no test expects.
	return netip.AddrPortFrom(toAddr(address.IP), uint16(address.Port))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func assertEqual[T comparable](t testing.TB, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Fatalf("%s: got %v, expected %v", description, actual, expected)
	}
}
