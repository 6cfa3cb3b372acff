package punch_test

import (
	"context"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A testRelay is a separate relay, with a secret of its own.
type testRelay struct {
	*relay.Server
	w       world
	machine *natsim.Host
	listing rendezvous.Relay
}

// startRelay starts a relay with extra delay relative to other sites, and lists it for the server's next
// start.
func (w world) startRelay(name string, extra time.Duration, config relay.Config) *testRelay {
	s := &testRelay{w: w, machine: w.Home(), listing: rendezvous.Relay{Address: name + ":3479", Secret: name + "'s secret", TLSPort: 443}}
	s.machine.Site().SetConditions(natsim.Conditions{Delay: extra})
	w.Name(name, s.machine)
	config.Network, config.Secret = s.machine, s.listing.Secret
	s.Server = must(relay.New(config))
	local := netip.MustParseAddrPort("[::]:3479")
	udp, tcp := must(s.machine.ListenUDP(local)), must(s.machine.ListenTCP(local))
	tls := must(socket.NewTLSListener(must(s.machine.ListenTCP(netip.MustParseAddrPort("[::]:443")))))
	go func() { _ = s.ServeUDP(udp, nil) }()
	go func() { _ = s.ServeStreams(tcp, nil) }()
	go func() { _ = s.ServeStreams(tls, nil) }()
	w.T.Cleanup(func() { s.Close() })
	w.Config.Relays = append(w.Config.Relays, s.listing)
	return s
}

// expectOneGame checks that the relay is carrying exactly one 100 Hz game.
func (s *testRelay) expectOneGame() {
	s.w.T.Helper()
	packets := 0
	stop := s.w.Tap(func(d natsim.Datagram) {
		if d.Host == s.machine {
			packets++
		}
	})
	time.Sleep(time.Second)
	stop()
	if (packets+100)/200 != 1 {
		s.w.T.Errorf("%s sent %d packets in a second, expected about 200", s.listing.Address, packets)
	}
}

func (w world) startRelayedGame() *game {
	w.T.Helper()
	return w.startGameOnPath(w.Home(natsim.Random), w.Home(natsim.Random), punch.Relay)
}

func TestSeparateRelaySurvivesServerShutdown(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		w.startRelay("relay.test", 0, relay.Config{})
		w.StartServer()
		g := w.startRelayedGame()
		w.StopServer()
		g.expectGap(2*time.Minute, noGap)
	})
}

func TestSeparateRelayOverStream(t *testing.T) {
	t.Run("when its UDP is closed", func(t *testing.T) {
		runWithoutServer(t, 1, func(_ *testing.T, w world) {
			lift := w.startRelay("relay.test", 0, relay.Config{}).machine.Site().FirewallInbound(natsim.TCP(3479))
			w.StartServer()
			machine := w.Home()
			listener := w.startListener(machine, punch.Config{RelayOnly: true})
			g := w.joinGame(listener, w.Home(), punch.Config{}, 100)
			g.expectPath(punch.Relay, 10*time.Second)
			g.joiner.Close()
			time.Sleep(10 * time.Second)
			// The next game tries UDP again.
			lift()
			w.joinGame(listener, w.Home(), punch.Config{}, 100).expectPath(punch.Relay, time.Second)
			if machine.OpenSockets() != 1 {
				w.T.Errorf("the host has %d sockets open", machine.OpenSockets())
			}
		})
	})
	t.Run("for a player with only TLS", func(t *testing.T) {
		runWithoutServer(t, 1, func(_ *testing.T, w world) {
			w.startRelay("a.test", 0, relay.Config{})
			w.startRelay("b.test", 0, relay.Config{})
			w.Config.ListenTLS = netip.MustParseAddrPort("[::]:443")
			w.StartServer()
			office := w.Home(natsim.PortRestricted)
			office.Site().FirewallOutbound(natsim.TCP(443))
			w.startGameOnPath(office, w.Home(natsim.Random), punch.Relay)
		})
	})
}

func TestRelayWithMismatchedSecret(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		w.startRelay("relay.test", 0, relay.Config{})
		w.Config.Relays[0].Secret = "wrong"
		w.StartServer()
		host, joiner := w.connectPair(w.startListener(w.Home(), punch.Config{}), w.openEndpoint(w.Home(), punch.Config{RelayOnly: true}))
		go echoMessages(t.Context(), host)
		for range 6000 {
			_ = joiner.TrySend(make([]byte, 100), punch.Unreliable)
			time.Sleep(10 * time.Millisecond)
		}
		if reason := joiner.Stats().Reason; !strings.Contains(reason, "will stall") || !strings.Contains(reason, "401") || len(joiner.Changes()) != 2 {
			t.Errorf("after %d changes the reason is %q", len(joiner.Changes()), reason)
		}
		// The server does not become a relay.
		if forwarded := w.Metric("rendezvous_forwarded_bytes_total"); forwarded > 2*(wire.ForwardBurst+60*wire.ForwardRate) {
			t.Errorf("the server forwarded %v bytes", forwarded)
		}
	})
}

func TestEachPairUsesTheRelayWithTheLowestTotalRoundTrip(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		far, near := w.startRelay("far.test", 30*time.Millisecond, relay.Config{}), w.startRelay("near.test", 0, relay.Config{})
		w.StartServer()
		listener := w.startListener(w.Home(natsim.Random), punch.Config{})
		w.joinGame(listener, w.Home(natsim.Random), punch.Config{}, 100).expectPath(punch.Relay, 2*time.Second)
		near.expectOneGame()
		// With another joiner, the same host uses a relay which that joiner can reach.
		other := w.Home(natsim.Random)
		w.Partition(other.Site(), near.machine.Site())
		w.joinGame(listener, other, punch.Config{}, 100).expectPath(punch.Relay, 2*time.Second)
		near.expectOneGame()
		far.expectOneGame()
	})
}

func TestConnectionFailsOverToAnotherRelay(t *testing.T) {
	for name, test := range map[string]struct {
		disturb func(w world, first, second *testRelay)
		gap     time.Duration
	}{
		"when its own dies": {func(_ world, first, _ *testRelay) { first.Close() }, 600 * time.Millisecond},
		"when its own drains": {func(w world, first, _ *testRelay) {
			ctx, cancel := context.WithTimeout(w.T.Context(), 5*time.Second)
			defer cancel()
			first.Drain(ctx)
			if ctx.Err() != nil {
				w.T.Error("the players did not leave")
			}
		}, 200 * time.Millisecond},
		"when its own is unlisted": {func(w world, _, second *testRelay) { w.Server.SetRelays([]rendezvous.Relay{second.listing}) }, 200 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			runWithoutServer(t, 1, func(_ *testing.T, w world) {
				first, second := w.startRelay("first.test", 0, relay.Config{}), w.startRelay("second.test", 10*time.Millisecond, relay.Config{})
				w.StartServer()
				g := w.startRelayedGame()
				first.expectOneGame()
				test.disturb(w, first, second)
				g.expectGap(70*time.Second, test.gap)
				second.expectOneGame()
			})
		})
	}
}

func TestRelayAddedLaterReplacesOnlyRelay(t *testing.T) {
	for _, fate := range []string{"dies", "drains"} {
		t.Run(fate, func(t *testing.T) {
			runWithoutServer(t, 1, func(t *testing.T, w world) {
				first := w.startRelay("first.test", 0, relay.Config{})
				w.StartServer()
				g := w.startRelayedGame()
				second := w.startRelay("second.test", 0, relay.Config{})
				w.Server.SetRelays(w.Config.Relays)
				if fate == "dies" {
					first.Close()
				} else {
					go first.Drain(t.Context())
				}
				g.expectGap(10*time.Second, 600*time.Millisecond)
				second.expectOneGame()
			})
		})
	}
}

func newExhaustedQuota(t *testing.T) *quota.Tracker {
	b := must(quota.Open(quota.Config{Monthly: 1e9}))
	t.Cleanup(func() { b.Close() })
	_ = b.Charge(time.Now(), netip.MustParseAddr("192.0.2.1"), 1e9)
	return b
}

func TestServerOffersOnlyHealthyRelays(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		spent, dead := w.startRelay("spent.test", 0, relay.Config{Quota: newExhaustedQuota(t)}), w.startRelay("dead.test", 0, relay.Config{})
		healthy := w.startRelay("healthy.test", 30*time.Millisecond, relay.Config{})
		dead.Close()
		w.StartServer()
		time.Sleep(4 * time.Second)
		w.Tap(func(d natsim.Datagram) {
			if to := d.To.Addr(); d.Host != w.Machine && (to == spent.machine.Addr() || to == dead.machine.Addr()) {
				t.Errorf("a player was sent to %v", to)
			}
		})
		w.startGame(w.Home(natsim.Random), w.Home(natsim.Random)).expectPath(punch.Relay, 2*time.Second)
		healthy.expectOneGame()
		if w.Metric("rendezvous_relay_usable") != 1 || w.Metric("rendezvous_relay_budget_left_percent") != 100 {
			t.Errorf("%v relays are usable", w.Metric("rendezvous_relay_usable"))
		}
	})
}

func TestExhaustedQuotaStopsRelayingAndReportsReason(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		w.Config.Quota = newExhaustedQuota(t)
		w.StartServer()
		g := w.startGame(w.Home(natsim.Random), w.Home(natsim.Random))
		time.Sleep(time.Second)
		if reason := g.joiner.Stats().Reason; !strings.Contains(reason, "traffic allowance") {
			t.Errorf("the reason is %q", reason)
		}
		time.Sleep(20 * time.Second)
		if w.Metric("rendezvous_forwarded_bytes_total") > 20_000 {
			t.Errorf("the server forwarded %v bytes", w.Metric("rendezvous_forwarded_bytes_total"))
		}
		w.startGameOnPath(w.Home(natsim.Leaky), w.Home(natsim.Leaky), punch.Direct)
	})
}

func TestConnectionThatExhaustsQuotaReportsReason(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		w.Config.Quota = must(quota.Open(quota.Config{Monthly: 1e9}))
		t.Cleanup(func() { w.Config.Quota.Close() })
		w.StartServer()
		g := w.startGameOnPath(w.Home(natsim.Random), w.Home(natsim.Random), punch.Relay)
		_ = w.Config.Quota.Charge(time.Now(), netip.MustParseAddr("192.0.2.1"), 1e9)
		time.Sleep(10 * time.Second)
		for _, conn := range []*punch.Conn{g.host, g.joiner} {
			if reason := conn.Stats().Reason; !strings.Contains(reason, "traffic allowance") {
				t.Errorf("the reason is %q", reason)
			}
		}
	})
}

func TestQuotaCountsForwardedBytes(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		w.Config.Quota = must(quota.Open(quota.Config{Monthly: 1e9}))
		t.Cleanup(func() { w.Config.Quota.Close() })
		w.StartServer()
		w.startGameOnPath(w.Home(natsim.Leaky), w.Home(natsim.Leaky), punch.Direct)
		balance := w.Config.Quota.Balance(time.Now())
		if forwarded := w.Metric("rendezvous_forwarded_bytes_total"); forwarded == 0 || float64(balance.Allowance-balance.Left) < forwarded {
			t.Errorf("%v bytes were forwarded, and the balance is %+v", forwarded, balance)
		}
	})
}
