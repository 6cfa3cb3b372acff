package turn

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

const (
	realm     = "test"
	roundTrip = 50 * time.Millisecond
)

var (
	alice = Credentials{"alice", "secret of alice"}
	bob   = Credentials{"bob", "secret of bob"}
)

func peerNumber(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(i)}), uint16(1000+i))
}

// A fakeRelay is a TURN server for one client, with RFC 8656's rules and lifetimes.
type fakeRelay struct {
	expired                  map[string]bool // users whose credentials have expired
	nonce                    int
	allocation               *allocation
	allocations              int  // ever made
	ignoresUnknownAllocation bool // ignores requests without an allocation, as pion does
	// rejectRequest, if set, may answer an authenticated request with an error code.
	rejectRequest func(request *stun.Message) stun.ErrorCode
	conflicts     int // binds that broke the one-to-one rule
}

type allocation struct {
	user     string
	id       [stun.TransactionIDSize]byte
	relayed  netip.AddrPort
	expires  time.Time
	byNumber map[uint16]*route
	byPeer   map[netip.AddrPort]*route
}

type route struct{ bound time.Time }

type relayedAddress netip.AddrPort

func (r relayedAddress) AddTo(message *stun.Message) error {
	addr := netip.AddrPort(r)
	return stun.XORMappedAddress{IP: addr.Addr().AsSlice(), Port: int(addr.Port())}.AddToAs(message, stun.AttrXORRelayedAddress)
}

func buildResponse(request *stun.Message, class stun.MessageClass, attributes ...stun.Setter) []byte {
	return stun.MustBuild(append([]stun.Setter{request, stun.NewType(request.Type.Method, class)}, attributes...)...).Raw
}

func uint32Attribute(kind stun.AttrType, value uint32) stun.Setter {
	return stun.RawAttribute{Type: kind, Value: binary.BigEndian.AppendUint32(nil, value)}
}

func decodeMessage(packet []byte) *stun.Message {
	message := new(stun.Message)
	if err := stun.Decode(packet, message); err != nil {
		panic(err)
	}
	return message
}

func keyOf(user string) stun.MessageIntegrity {
	return stun.NewLongTermIntegrity(user, realm, "secret of "+user)
}

func (m *fakeRelay) handleRequest(now time.Time, packet []byte) []byte {
	request := decodeMessage(packet)
	if m.allocation != nil && now.After(m.allocation.expires) {
		m.allocation = nil
	}
	name, _ := request.Get(stun.AttrUsername)
	nonce, _ := request.Get(stun.AttrNonce)
	user, key, a := string(name), keyOf(string(name)), m.allocation
	allocate := request.Type.Method == stun.MethodAllocate
	fail := func(code stun.ErrorCode, attributes ...stun.Setter) []byte {
		errorResponse := stun.ErrorCodeAttribute{Code: code, Reason: []byte("no\x1b")}
		return buildResponse(request, stun.ClassErrorResponse, append([]stun.Setter{errorResponse}, attributes...)...)
	}
	challenge := []stun.Setter{stun.NewRealm(realm), stun.NewNonce(strconv.Itoa(m.nonce))}
	switch {
	case nonce != nil && string(nonce) != strconv.Itoa(m.nonce):
		return fail(stun.CodeStaleNonce, challenge...)
	case key.Check(request) != nil, allocate && m.expired[user]:
		return fail(stun.CodeUnauthorized, challenge...)
	case m.rejectRequest != nil && m.rejectRequest(request) != 0:
		return fail(m.rejectRequest(request), key)
	case allocate && a == nil:
		m.allocations++
		a = &allocation{
			user: user, id: request.TransactionID, expires: now.Add(10 * time.Minute),
			relayed:  netip.AddrPortFrom(netip.MustParseAddr("203.0.113.1"), uint16(50000+m.allocations)),
			byNumber: map[uint16]*route{}, byPeer: map[netip.AddrPort]*route{},
		}
		m.allocation = a
		fallthrough
	case allocate && a.id == request.TransactionID:
		return buildResponse(request, stun.ClassSuccessResponse, relayedAddress(a.relayed), uint32Attribute(stun.AttrLifetime, 600), key)
	case a == nil && m.ignoresUnknownAllocation:
		return nil
	case allocate, a == nil:
		return fail(stun.CodeAllocMismatch, key)
	case a.user != user:
		return fail(stun.CodeWrongCredentials, key)
	case request.Type.Method == stun.MethodRefresh:
		a.expires = now.Add(10 * time.Minute)
		if request.Contains(stun.AttrLifetime) {
			m.allocation = nil
		}
		return buildResponse(request, stun.ClassSuccessResponse, key)
	}
	value, _ := request.Get(stun.AttrChannelNumber)
	number := binary.BigEndian.Uint16(value)
	var peerAttribute stun.XORMappedAddress
	_ = peerAttribute.GetFromAs(request, stun.AttrXORPeerAddress) // an invalid address is refused below
	peerIP, _ := netip.AddrFromSlice(peerAttribute.IP)
	peer := netip.AddrPortFrom(peerIP, uint16(peerAttribute.Port))
	held := func(r *route) bool { return r != nil && now.Sub(r.bound) < 15*time.Minute-time.Second }
	if a.byNumber[number] != a.byPeer[peer] && (held(a.byNumber[number]) || held(a.byPeer[peer])) {
		m.conflicts++
		return fail(stun.CodeBadRequest, key)
	}
	r := &route{now}
	a.byNumber[number], a.byPeer[peer] = r, r
	return buildResponse(request, stun.ClassSuccessResponse, key)
}

// A simulation connects a Client to a fakeRelay on fake time.
type simulation struct {
	*Client
	t        testing.TB
	now      time.Time
	relay    fakeRelay
	loss     float64 // each way
	random   *rand.Rand
	inFlight []packetInFlight // in order of arrival
	requests int
}

type packetInFlight struct {
	arrives time.Time
	packet  []byte
}

func newSimulation(t testing.TB, seed uint64) *simulation {
	return &simulation{
		Client: New(alice), t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		relay: fakeRelay{expired: map[string]bool{}}, random: rand.New(rand.NewPCG(seed, 0)),
	}
}

// runUntil runs the simulation until done returns true or limit has passed, and returns done's last
// result.
func (w *simulation) runUntil(limit time.Duration, done func() bool) bool {
	for end := w.now.Add(limit); ; {
		for packet := w.Pack(w.now, nil); packet != nil; packet = w.Pack(w.now, nil) {
			w.requests++
			if w.random.Float64() < w.loss {
				continue
			}
			if response := w.relay.handleRequest(w.now, packet); response != nil && w.random.Float64() >= w.loss {
				w.inFlight = append(w.inFlight, packetInFlight{w.now.Add(roundTrip), response})
			}
		}
		if done() {
			return true
		}
		if !w.now.Before(end) {
			return false
		}
		next := end
		if deadline := w.Deadline(); !deadline.IsZero() {
			if !deadline.After(w.now) {
				w.t.Fatalf("nothing to pack, yet the deadline passed %v ago", w.now.Sub(deadline))
			}
			next = timer.Earliest(next, deadline)
		}
		if len(w.inFlight) > 0 {
			next = timer.Earliest(next, w.inFlight[0].arrives)
		}
		for w.now = next; len(w.inFlight) > 0 && !w.inFlight[0].arrives.After(w.now); w.inFlight = w.inFlight[1:] {
			w.Receive(w.now, w.inFlight[0].packet)
		}
	}
}

func (w *simulation) runFor(span time.Duration) { w.runUntil(span, func() bool { return false }) }

func (w *simulation) requireWithin(limit time.Duration, what string, done func() bool) {
	w.t.Helper()
	if !w.runUntil(limit, done) {
		w.t.Fatalf("not within %v: %s (Err: %v)", limit, what, w.Err())
	}
}

// hasChannelsTo returns the condition that client and relay agree on a working channel to each of
// peers.
func (w *simulation) hasChannelsTo(peers ...netip.AddrPort) func() bool {
	return func() bool {
		a := w.relay.allocation
		if a == nil || a.relayed != w.RelayedAddress() || w.now.After(a.expires) {
			return false
		}
		return !slices.ContainsFunc(peers, func(peer netip.AddrPort) bool {
			number, ok := w.Channel(peer)
			r := a.byPeer[peer]
			return !ok || r == nil || r != a.byNumber[number] || w.now.Sub(r.bound) > 5*time.Minute
		})
	}
}

// newBoundSimulation returns a simulation whose client has a channel to one peer.
func newBoundSimulation(t testing.TB) (*simulation, netip.AddrPort) {
	t.Helper()
	w, peer := newSimulation(t, 0), peerNumber(1)
	w.Bind(peer)
	w.requireWithin(3*roundTrip, "challenge, allocation and channel", w.hasChannelsTo(peer))
	w.runFor(time.Second)
	return w, peer
}
