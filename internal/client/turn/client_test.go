package turn

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pion/stun/v4"
	"pgregory.net/rapid"
)

func rejectMethod(method stun.Method, code stun.ErrorCode) func(*stun.Message) stun.ErrorCode {
	return func(request *stun.Message) stun.ErrorCode {
		if request.Type.Method == method {
			return code
		}
		return 0
	}
}

func TestAllocationSurvivesLifetimeNonceAndCredentialExpiry(t *testing.T) {
	w, peer := newBoundSimulation(t)
	w.loss = 0.2
	w.relay.expired[alice.Username] = true
	w.SetCredentials(bob)
	for minute := range 120 {
		w.relay.nonce++
		if w.runUntil(time.Minute, func() bool { return !w.hasChannelsTo(peer)() }) {
			t.Fatalf("the path broke in minute %d: %v", minute, w.Err())
		}
	}
	if w.relay.allocations != 1 {
		t.Errorf("made %d allocations, expected 1", w.relay.allocations)
	}
}

func TestIdleAllocationRefreshesItsNATMapping(t *testing.T) {
	w, _ := newBoundSimulation(t)
	for range 20 {
		before := w.requests
		w.requireWithin(maxRefreshInterval+roundTrip, "a refresh", func() bool { return w.requests > before })
	}
}

func TestPermissionsAreRenewedAfterTheMachineSlept(t *testing.T) {
	w, peer := newBoundSimulation(t)
	// The monotonic clock stops during suspension, so the channels' refreshes are not yet due.
	w.now = w.now.Add(channelRefreshInterval - 10*time.Second)
	w.runFor(time.Second)
	if w.now.Sub(w.relay.allocation.byPeer[peer].bound) > time.Second {
		t.Error("the channel was not bound again")
	}
}

func TestSetupCompletesWithin1sAt20PercentLoss(t *testing.T) {
	var durations []time.Duration
	for seed := range uint64(1000) {
		w := newSimulation(t, seed)
		w.loss = 0.2
		start := w.now
		w.Bind(peerNumber(1))
		w.requireWithin(5*time.Second, "a channel", w.hasChannelsTo(peerNumber(1)))
		durations = append(durations, w.now.Sub(start))
		if w.relay.allocations != 1 {
			t.Fatalf("seed %d: made %d allocations, expected 1", seed, w.relay.allocations)
		}
	}
	slices.Sort(durations)
	t.Logf("at 20%% loss each way: median %v, 95th percentile %v, worst %v", durations[500], durations[950], durations[999])
	if durations[950] > time.Second {
		t.Errorf("the 95th percentile is %v, expected a second at most", durations[950])
	}
}

func TestALostAllocationIsReplacedWithItsChannels(t *testing.T) {
	check := func(w *simulation) { w.CheckAllocation(w.now) }
	for name, c := range map[string]struct {
		notice func(*simulation)
		mute   bool
		limit  time.Duration
	}{
		"on a check":        {check, false, 4 * roundTrip},
		"on a bind":         {func(w *simulation) { w.Bind(peerNumber(2)) }, false, 4 * roundTrip},
		"on a refresh":      {func(*simulation) {}, false, maxRefreshInterval},
		"by a silent relay": {check, true, allocationLostTimeout + time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			w, peer := newBoundSimulation(t)
			w.relay.allocation, w.relay.ignoresUnknownAllocation = nil, c.mute
			w.relay.nonce++
			w.SetCredentials(bob)
			c.notice(w)
			w.requireWithin(c.limit, "a new allocation", w.hasChannelsTo(peer))
			if user := w.relay.allocation.user; user != bob.Username || w.Err() != nil {
				t.Errorf("allocated as %s with Err %v, expected bob and none", user, w.Err())
			}
		})
	}
}

func TestAStaleAllocationIsReleased(t *testing.T) {
	t.Run("left by an earlier client", func(t *testing.T) {
		w, peer := newBoundSimulation(t)
		w.Client = New(alice)
		w.Bind(peer)
		w.requireWithin(5*roundTrip, "a new allocation", w.hasChannelsTo(peer))
	})
	t.Run("given up during an outage, under older credentials", func(t *testing.T) {
		w, peer := newBoundSimulation(t)
		w.SetCredentials(bob)
		w.loss = 1
		w.runFor(time.Minute)
		if _, bound := w.Channel(peer); bound || w.RelayedAddress().IsValid() || !errors.Is(w.Err(), ErrNoResponse) {
			t.Fatalf("in the outage: bound %v, relayed %v, Err %v", bound, w.RelayedAddress(), w.Err())
		}
		w.loss = 0
		w.requireWithin(maxRetransmitInterval+4*roundTrip, "a new allocation", w.hasChannelsTo(peer))
	})
}

func TestUnresponsiveRelayIsReportedAndRetriedIndefinitely(t *testing.T) {
	w := newSimulation(t, 0)
	w.loss = 1
	w.runFor(900 * time.Millisecond)
	if w.Err() != nil {
		t.Errorf("too early: %v", w.Err())
	}
	w.requireWithin(300*time.Millisecond, "ErrNoAnswer", func() bool { return errors.Is(w.Err(), ErrNoResponse) })
	w.runFor(time.Hour)
	before := w.requests
	w.runFor(time.Minute)
	if w.requests-before != 20 {
		t.Errorf("sent %d requests in a minute, expected 20", w.requests-before)
	}
}

func TestErrorResponseIsReportedAndRetriedWithBackoff(t *testing.T) {
	for _, code := range []stun.ErrorCode{stun.CodeAllocQuotaReached, stun.CodeAllocMismatch, stun.CodeStaleNonce} {
		w := newSimulation(t, 0)
		w.relay.rejectRequest = rejectMethod(stun.MethodAllocate, code)
		w.runFor(time.Minute)
		errorResponse, ok := errors.AsType[*RefusedError](w.Err())
		if !ok || errorResponse.Code != int(code) || errorResponse.Reason != "no\x1b" || errors.Is(errorResponse, ErrCredentials) {
			t.Fatalf("Err is %v, expected %d", w.Err(), code)
		}
		if strings.Contains(errorResponse.Error(), "\x1b") {
			t.Errorf("the message %q could steer a terminal", errorResponse)
		}
		if w.requests > 60 {
			t.Errorf("%d caused %d requests in a minute", code, w.requests)
		}
		w.relay.rejectRequest = nil
		w.requireWithin(maxBackoff+3*roundTrip, "an allocation", w.hasChannelsTo())
	}
}

func TestNewCredentialsCancelBackoff(t *testing.T) {
	for _, bad := range []Credentials{{"bob", "wrong"}, {strings.Repeat("x", 600), ""}} {
		w := newSimulation(t, 0)
		w.SetCredentials(bad)
		w.runFor(time.Minute)
		if !errors.Is(w.Err(), ErrCredentials) {
			t.Fatalf("Err is %v, expected ErrCredentials", w.Err())
		}
		w.SetCredentials(alice)
		w.requireWithin(2*roundTrip, "an allocation", w.hasChannelsTo())
	}
}

func TestARelayWithoutIPv4GivesIPv6(t *testing.T) {
	w := newSimulation(t, 0)
	w.relay.rejectRequest = func(request *stun.Message) stun.ErrorCode {
		if family, _ := request.Get(stun.AttrRequestedAddressFamily); family[0] != familyIPv6 {
			return stun.CodeAddrFamilyNotSupported
		}
		return 0
	}
	w.requireWithin(time.Second, "an allocation", w.hasChannelsTo())
}

func TestForbiddenPeerDoesNotAffectOtherChannels(t *testing.T) {
	for _, code := range []stun.ErrorCode{stun.CodeForbidden, stun.CodeUnauthorized} {
		w, peer := newBoundSimulation(t)
		w.relay.rejectRequest = rejectMethod(stun.MethodChannelBind, code)
		w.Bind(peerNumber(2))
		w.runFor(time.Minute)
		if _, bound := w.Channel(peerNumber(2)); bound || !w.hasChannelsTo(peer)() || w.relay.allocations != 1 || w.requests > 50 {
			t.Errorf("%d: bound %v, %d allocations, %d requests", code, bound, w.relay.allocations, w.requests)
		}
	}
}

func TestAllocationChecksAreRateLimited(t *testing.T) {
	w, _ := newBoundSimulation(t)
	before := w.requests
	for range 1000 {
		w.CheckAllocation(w.now)
		w.runFor(10 * time.Millisecond)
	}
	if sent := w.requests - before; sent < 15 || sent > 20 {
		t.Errorf("sent %d refreshes in 10 s, expected about two a second", sent)
	}
}

func TestRelease(t *testing.T) {
	t.Run("frees the allocation, through a stale nonce", func(t *testing.T) {
		w, _ := newBoundSimulation(t)
		w.relay.nonce++
		w.Release()
		w.requireWithin(2*roundTrip, "the release", w.Released)
		if w.relay.allocation != nil || w.RelayedAddress().IsValid() || !w.Deadline().IsZero() {
			t.Errorf("left %v, relayed %v, deadline %v", w.relay.allocation, w.RelayedAddress(), w.Deadline())
		}
	})
	t.Run("frees one not yet confirmed", func(t *testing.T) {
		w := newSimulation(t, 0)
		w.requireWithin(roundTrip, "the Allocate", func() bool { return w.relay.allocation != nil })
		w.Release()
		w.requireWithin(roundTrip, "the release", w.Released)
		if w.relay.allocation != nil {
			t.Error("the allocation is left")
		}
	})
	t.Run("gives up", func(t *testing.T) {
		w, _ := newBoundSimulation(t)
		w.loss, w.requests = 1, 0
		w.Release()
		w.requireWithin(releaseTimeout, "giving up", w.Released)
		if w.requests != 4 {
			t.Errorf("tried %d times, expected 4", w.requests)
		}
	})
	t.Run("has nothing to do at first", func(t *testing.T) {
		c := New(alice)
		c.Release()
		if !c.Released() || c.Pack(time.Now(), nil) != nil {
			t.Error("still at work")
		}
	})
}

func TestOnlyAuthenticResponsesAreAccepted(t *testing.T) {
	w := newSimulation(t, 0)
	w.Receive(w.now, w.relay.handleRequest(w.now, w.Pack(w.now, nil)))
	request := decodeMessage(w.Pack(w.now, nil))
	elsewhere := relayedAddress(peerNumber(9))
	other := stun.MustBuild(stun.TransactionID, request.Type)
	for name, packet := range map[string][]byte{
		"unsigned":            buildResponse(request, stun.ClassSuccessResponse, elsewhere),
		"wrongly signed":      buildResponse(request, stun.ClassSuccessResponse, elsewhere, keyOf("bob")),
		"a forged refusal":    buildResponse(request, stun.ClassErrorResponse, stun.CodeForbidden, keyOf("bob")),
		"another transaction": buildResponse(other, stun.ClassSuccessResponse, elsewhere, keyOf("alice")),
		"our own request":     request.Raw,
	} {
		if w.Receive(w.now, packet) || w.RelayedAddress().IsValid() {
			t.Errorf("accepted: %s", name)
		}
	}
	genuine := w.relay.handleRequest(w.now, request.Raw)
	if !w.Receive(w.now, genuine) || w.Receive(w.now, genuine) {
		t.Error("the genuine answer must count exactly once")
	}
}

func TestChannelNumberIsNotReusedFor15Minutes(t *testing.T) {
	w, peer := newBoundSimulation(t)
	number, _ := w.Channel(peer)
	w.Unbind(peer)
	if _, known := w.Peer(number); known {
		t.Error("an unbound channel still delivers")
	}
	w.runFor(14 * time.Minute)
	w.Bind(peerNumber(2))
	if _, taken := w.Peer(number); taken {
		t.Error("the number was reused within 15 minutes")
	}
	w.runFor(time.Minute)
	w.Bind(peerNumber(3))
	if actual, _ := w.Peer(number); actual != peerNumber(3) {
		t.Errorf("after 15 minutes the number leads to %v, expected the new, unconfirmed peer", actual)
	}
}

func TestThousandsOfPeers(t *testing.T) {
	w := newSimulation(t, 0)
	peers := make([]netip.AddrPort, 4000)
	for i := range peers {
		peers[i] = peerNumber(i)
		w.Bind(peers[i])
	}
	for _, span := range []time.Duration{7 * time.Second, 6 * time.Minute} {
		w.runFor(span)
		if !w.hasChannelsTo(peers...)() {
			t.Fatalf("some have no channel after %v", span)
		}
	}
	if allocs := testing.AllocsPerRun(100, func() {
		number, _ := w.Channel(peers[7])
		w.Peer(number)
		w.Bind(peers[7])
		w.Pack(w.now, nil)
		w.Deadline()
	}); allocs != 0 {
		t.Errorf("the packet path allocates %v times", allocs)
	}
	for i := len(peers); i < 1<<14; i++ {
		if !w.Bind(peerNumber(i)) {
			t.Fatalf("refused peer %d", i)
		}
	}
	if w.Bind(peerNumber(1 << 14)) {
		t.Error("bound more peers than there are numbers")
	}
}

func TestRandomOperationsEndWithAllChannelsBound(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		w := newSimulation(t, rapid.Uint64().Draw(r, "seed"))
		w.relay.ignoresUnknownAllocation = rapid.Bool().Draw(r, "mute")
		peer := rapid.Map(rapid.IntRange(0, 40), peerNumber)
		var requested []netip.AddrPort
		r.Repeat(map[string]func(*rapid.T){
			"bind": func(r *rapid.T) {
				requested = append(requested, peer.Draw(r, "peer"))
				w.Bind(requested[len(requested)-1])
			},
			"unbind": func(r *rapid.T) {
				gone := peer.Draw(r, "peer")
				requested = slices.DeleteFunc(requested, func(p netip.AddrPort) bool { return p == gone })
				w.Unbind(gone)
			},
			"restart": func(*rapid.T) { w.relay.allocation = nil; w.relay.nonce++ },
			"renew":   func(r *rapid.T) { w.SetCredentials(rapid.SampledFrom([]Credentials{alice, bob}).Draw(r, "user")) },
			"check":   func(*rapid.T) { w.CheckAllocation(w.now) },
			"loss":    func(r *rapid.T) { w.loss = rapid.SampledFrom([]float64{0, 0.2, 0.7, 1}).Draw(r, "loss") },
			"wait":    func(r *rapid.T) { w.runFor(time.Millisecond << rapid.IntRange(0, 19).Draw(r, "doublings")) },
		})
		w.loss = 0
		if !w.runUntil(30*time.Second, w.hasChannelsTo(requested...)) || w.relay.conflicts > 0 {
			r.Fatalf("not recovered: Err %v, %d conflicting binds", w.Err(), w.relay.conflicts)
		}
	})
}

// FuzzReceive answers a request of each kind with arbitrary attributes, under
// the right ID and, if asked, the right signature.
func FuzzReceive(f *testing.F) {
	seed := stun.MustBuild(stun.TransactionID, stun.BindingRequest)
	for step := range uint8(5) {
		f.Add(step, true, buildResponse(seed, stun.ClassSuccessResponse, relayedAddress(peerNumber(1)), uint32Attribute(stun.AttrLifetime, 0)))
		f.Add(step, false, buildResponse(seed, stun.ClassErrorResponse, stun.CodeStaleNonce, stun.NewNonce("n"), stun.NewRealm("r")))
		f.Add(step, false, buildResponse(seed, stun.ClassErrorResponse, stun.CodeAllocMismatch))
	}
	f.Fuzz(func(t *testing.T, step uint8, sign bool, packet []byte) {
		w := newSimulation(t, 0)
		w.Bind(peerNumber(1))
		request := w.Pack(w.now, nil)
		for range step % 5 {
			w.Receive(w.now, w.relay.handleRequest(w.now, request))
			for request = w.Pack(w.now, nil); request == nil; request = w.Pack(w.now, nil) {
				w.now = w.Deadline()
			}
		}
		if w.Receive(w.now, packet) {
			t.Fatal("accepted a packet without our transaction ID")
		}
		const idStart, idEnd = 8, 20 // the transaction ID in a STUN header
		var response stun.Message
		if stun.Decode(packet, &response) == nil {
			var setters []stun.Setter
			for _, a := range response.Attributes {
				setters = append(setters, a)
			}
			if sign && !response.Contains(stun.AttrFingerprint) {
				setters = append(setters, keyOf("alice"))
			}
			packet = buildResponse(decodeMessage(request), response.Type.Class, setters...)
		} else if len(packet) >= idEnd {
			packet = slices.Concat(packet[:idStart], request[idStart:idEnd], packet[idEnd:])
		}
		w.Receive(w.now, packet)
		w.requireWithin(5*time.Minute, "recovery", w.hasChannelsTo(peerNumber(1)))
	})
}
