package punch_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// noGap is the longest gap between echoes in a 100 Hz game without loss.
const noGap = 70 * time.Millisecond

// startGameOnPath returns a game that has been on path for long enough to have given up all others.
func (w world) startGameOnPath(host, joiner *natsim.Host, path punch.Path) *game {
	w.T.Helper()
	g := w.startGame(host, joiner)
	g.expectPath(path, 12*time.Second)
	g.expectGap(20*time.Second, noGap)
	return g
}

func TestRecoveryAfterDirectPathFailure(t *testing.T) {
	for name, test := range map[string]struct {
		joiner natsim.Kind
		oneWay bool
	}{
		"punched":  {joiner: natsim.Leaky},
		"one way":  {joiner: natsim.Leaky, oneWay: true},
		"searched": {joiner: natsim.Random},
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) {
				host, joiner := w.Home(natsim.Leaky), w.Home(test.joiner)
				g := w.startGameOnPath(host, joiner, punch.Direct)
				if allocations := w.Metric("relay_allocations"); allocations != 0 {
					t.Errorf("a stable direct game holds %v allocations", allocations)
				}
				cut := w.Partition
				if test.oneWay {
					cut = w.PartitionOneWay
				}
				heal := cut(host.Site(), joiner.Site())
				g.expectGap(2*time.Minute, 600*time.Millisecond)
				g.expectPath(punch.Relay, 0)
				heal()
				g.expectPath(punch.Direct, 30*time.Second)
				g.expectGap(30*time.Second, noGap)
			})
		})
	}
}

func TestFlappingPathIsHeldDown(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		host, joiner := w.Home(natsim.PortRestricted), w.Home(natsim.PortRestricted)
		g := w.startGameOnPath(host, joiner, punch.Direct)
		for range 30 {
			heal := w.Partition(host.Site(), joiner.Site())
			time.Sleep(2 * time.Second)
			heal()
			time.Sleep(2 * time.Second)
		}
		g.expectGap(0, 600*time.Millisecond)
		if paths, _ := g.pathHistory(); len(paths) > 24 {
			t.Errorf("%d changes of path in 30 outages: %v", len(paths), paths)
		}
	})
}

func TestRecoveryAfterAddressChange(t *testing.T) {
	for _, to := range []natsim.Kind{natsim.Leaky, natsim.Random} {
		for _, mover := range []string{"host", "joiner"} {
			t.Run(mover+" to "+to.String(), func(t *testing.T) {
				runWithServer(t, 1, func(_ *testing.T, w world) {
					machines := map[string]*natsim.Host{"host": w.Home(natsim.Leaky), "joiner": w.Home(natsim.Leaky)}
					g := w.startGameOnPath(machines["host"], machines["joiner"], punch.Direct)
					machines[mover].MoveTo(w.Site(natsim.NAT{Kind: to}))
					g.expectGap(15*time.Second, time.Second)
					g.expectPath(punch.Direct, 0)
				})
			})
		}
	}
}

func TestRecoveryAfterNATMappingLoss(t *testing.T) {
	for path, kind := range map[punch.Path]natsim.Kind{punch.Relay: natsim.Random, punch.Direct: natsim.Sequential} {
		t.Run(path.String(), func(t *testing.T) {
			runWithServer(t, 1, func(_ *testing.T, w world) {
				host, joiner := w.Home(kind), w.Home(kind)
				g := w.startGameOnPath(host, joiner, path)
				host.Site().ForgetMappings()
				joiner.Site().ForgetMappings()
				g.expectGap(10*time.Second, 1500*time.Millisecond)
				g.expectPath(path, 0)
			})
		})
	}
}

func TestReceiveOnlyPeerDetectsPathFailure(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		machine := w.Home(natsim.Random)
		host, listener := w.connectPair(w.startListener(w.Home(), punch.Config{}), w.openEndpoint(machine, punch.Config{}))
		go func() {
			for ; t.Context().Err() == nil; sleepUnlessDone(t.Context(), 50*time.Millisecond) {
				_ = host.TrySend(nil, punch.Unreliable)
			}
		}()
		for n := range 200 {
			if n == 110 {
				machine.Site().ForgetMappings()
			}
			waited := time.Now()
			must(listener.Receive(t.Context()))
			if time.Since(waited) > time.Second {
				t.Errorf("a gap of %v", time.Since(waited))
			}
		}
	})
}

func TestSlowCloseDeliversAllMessages(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, BitsPerSecond: 100_000})
		host, joiner := w.connectPair(w.startListener(w.Home(), punch.Config{}), w.openEndpoint(w.Home(), punch.Config{}))
		_ = joiner.TrySend(makeNumberedMessage(punch.Reliable, 0, punch.MaxReliable), punch.Reliable)
		joiner.Close()
		if counts, err := receiveAll(t, host); counts[punch.Reliable] != 1 {
			t.Errorf("the connection ended with %v", err)
		}
	})
}

func TestDirectConnectionSurvivesServerShutdown(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		g := w.startGameOnPath(w.Home(natsim.Leaky), w.Home(natsim.Leaky), punch.Direct)
		w.StopServer()
		g.expectGap(2*time.Minute, noGap)
	})
}

func TestRelayedConnectionSurvivesServerRestart(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		listener := w.startListener(w.Home(natsim.Random), punch.Config{})
		code := listener.Code()
		g := w.joinGame(listener, w.Home(natsim.Random), punch.Config{}, 100)
		g.expectGap(5*time.Second, noGap)
		w.StopServer()
		time.Sleep(2 * time.Second)
		w.StartServer()
		g.expectGap(5*time.Second, 3*time.Second)
		g.expectPath(punch.Relay, 0)
		must(w.openEndpoint(w.Home(), punch.Config{}).Dial(w.T.Context(), code))
	})
}

func TestRelayedGameResumesWithoutTimeoutAfterQuickRestart(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		config := punch.Config{RelayOnly: true}
		g := w.joinGame(w.startListener(w.Home(), config), w.Home(), config, 100)
		g.expectGap(5*time.Second, noGap)
		w.StopServer()
		w.StartServer()
		g.expectGap(3*time.Second, 370*time.Millisecond) // a path timeout would add 100 ms
	})
}

// A restarted server admits its players one at a time, and a relayed game must not wait for its turn.
func TestRelayedGameResumesAfterRestartBeforeItsPlayersAreAdmitted(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		config := punch.Config{RelayOnly: true}
		g := w.joinGame(w.startListener(w.Home(), config), w.Home(), config, 100)
		g.expectGap(5*time.Second, noGap)
		w.StopServer()
		w.Config.Tokens = func(time.Time, string) (access.Grant, error) {
			return access.Grant{}, errors.New("no player gets signaling")
		}
		w.StartServer()
		g.expectGap(3*time.Second, time.Second)
		g.expectPath(punch.Relay, 0)
	})
}

func TestJoinWaitsForHostAfterServerRestart(t *testing.T) {
	for _, downtime := range []time.Duration{0, 10 * time.Minute} {
		t.Run(downtime.String(), func(t *testing.T) {
			runWithServer(t, 1, func(_ *testing.T, w world) {
				listener := w.startListener(w.Home(natsim.Leaky), punch.Config{})
				code := listener.Code()
				w.StopServer()
				time.Sleep(downtime)
				w.StartServer()
				must(w.openEndpoint(w.Home(), punch.Config{}).Dial(w.T.Context(), code))
			})
		})
	}
}

func TestConnectionWithUDPBlocked(t *testing.T) {
	for name, open := range map[string]uint16{"TCP": 3478, "only TLS": 443} {
		t.Run(name, func(t *testing.T) {
			runWithoutServer(t, 1, func(t *testing.T, w world) {
				w.Config.ListenTLS = netip.MustParseAddrPort("[::]:443")
				w.StartServer()
				office := w.Home(natsim.PortRestricted)
				lift := office.Site().FirewallOutbound(natsim.TCP(open))
				g := w.startGame(w.Home(natsim.PortRestricted), office)
				g.expectFirstEcho(1200 * time.Millisecond)
				g.expectGap(time.Minute, noGap)
				g.expectPath(punch.Relay, 0)
				if reason := g.joiner.Stats().Reason; reason != "relayed: this network blocks UDP" {
					t.Errorf("the reason is %q", reason)
				}
				lift()
				g.expectPath(punch.Direct, 10*time.Second)
				g.expectGap(time.Second, 600*time.Millisecond)
				if office.OpenSockets() != 1 {
					t.Errorf("%d sockets are open, so the stream was kept", office.OpenSockets())
				}
			})
		})
	}
}

func TestUDPIsBlockedMidGame(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		joiner := w.Home(natsim.PortRestricted)
		g := w.startGameOnPath(w.Home(natsim.PortRestricted), joiner, punch.Direct)
		joiner.Site().BlockUDP(true)
		g.expectGap(10*time.Second, 1500*time.Millisecond)
		g.expectPath(punch.Relay, 0)
		// The stream fails without a reset when the machine changes networks.
		elsewhere := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		elsewhere.BlockUDP(true)
		joiner.MoveTo(elsewhere)
		g.expectGap(10*time.Second, 1500*time.Millisecond)
		g.expectPath(punch.Relay, 0)
	})
}

func TestConnectionWithSmallMTU(t *testing.T) {
	for path, kind := range map[punch.Path]natsim.Kind{punch.Relay: natsim.Random, punch.Direct: natsim.Leaky} {
		t.Run(path.String(), func(t *testing.T) {
			runWithServer(t, 1, func(_ *testing.T, w world) {
				w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, MTU: 1280})
				g := w.joinGame(w.startListener(w.Home(kind), punch.Config{}), w.Home(kind), punch.Config{}, 1400)
				g.expectGap(10*time.Second, noGap)
				g.expectPath(path, 0)
			})
		})
	}
}

func TestConnectionWithHeavyLoss(t *testing.T) {
	runs := testenv.SizeForRace(100, 10)
	quick := 0
	for seed := range uint64(runs) {
		runWithServer(t, seed, func(t *testing.T, w world) {
			w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, Loss: 0.2})
			g := w.startGame(w.Home(natsim.Kind(seed%5)), w.Home(natsim.Kind(seed/5%5)))
			g.expectPath(punch.Direct, 20*time.Second)
			time.Sleep(5 * time.Second)
			if paths, _ := g.pathHistory(); slices.Index(paths, punch.Direct) != len(paths)-1 {
				t.Errorf("the path flapped: %v", paths)
			}
			g.mu.Lock()
			defer g.mu.Unlock()
			if g.firstEcho > 0 && g.firstEcho <= 2*time.Second {
				quick++
			}
		})
	}
	t.Logf("%d of %d echoed within 2 s", quick, runs)
	if quick < runs*95/100 {
		t.Error("want at least 95 in 100")
	}
}

func TestIdleConnectionSurvivesLossAndShortTimeouts(t *testing.T) {
	for path, kind := range map[punch.Path]natsim.Kind{punch.Relay: natsim.Random, punch.Direct: natsim.Leaky} {
		t.Run(path.String(), func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) {
				nat := natsim.NAT{Kind: kind, Timeout: 10 * time.Second}
				host, joiner := w.connectPair(w.startListener(w.Site(nat).Host(), punch.Config{}), w.openEndpoint(w.Site(nat).Host(), punch.Config{}))
				time.Sleep(10 * time.Second)
				for len(joiner.Changes()) > 0 {
					<-joiner.Changes()
				}
				// Longer than an allocation, a channel and the relay's credentials last.
				w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, Loss: 0.05})
				time.Sleep(90 * time.Minute)
				if len(joiner.Changes()) > 0 || host.Path() != path || joiner.Path() != path {
					t.Errorf("%d changes, ending in %+v", len(joiner.Changes()), joiner.Stats())
				}
			})
		})
	}
}

func TestIdleHostAddsNoJoinLatency(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		listener := w.startListener(w.Site(natsim.NAT{Kind: natsim.Leaky, Timeout: 20 * time.Second}).Host(), punch.Config{})
		time.Sleep(10 * time.Minute)
		w.joinGame(listener, w.Home(natsim.Leaky), punch.Config{}, 100).expectFirstEcho(205 * time.Millisecond)
	})
}

func TestRecoveryAfterSystemSuspend(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		host, laptop := w.Home(natsim.Leaky), w.Home(natsim.Leaky)
		g := w.startGameOnPath(host, laptop, punch.Direct)
		sleep := func() {
			w.Partition(laptop.Site(), host.Site())
			w.Partition(laptop.Site(), w.Machine.Site())
		}
		// The machine resumes on another network, after its lease on the server has expired.
		sleep()
		time.Sleep(20 * time.Second)
		g.expectPath(punch.NoPath, 0)
		laptop.MoveTo(w.Site(natsim.NAT{Kind: natsim.PortRestricted}))
		g.expectGap(10*time.Second, 21*time.Second)
		g.expectPath(punch.Direct, 0)

		sleep()
		time.Sleep(31 * time.Second)
		if !errors.Is(g.host.Err(), punch.ErrPeerLost) || !errors.Is(g.joiner.Err(), punch.ErrPeerLost) {
			t.Errorf("after 31 s: %v, and %v", g.host.Err(), g.joiner.Err())
		}
	})
}

func TestJoinerOnStreamRoamsToNetworkThatBlocksTLS(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		w.Config.ListenTLS = netip.MustParseAddrPort("[::]:443")
		w.StartServer()
		office := func() *natsim.Site {
			site := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
			site.FirewallOutbound(natsim.TCP(3478))
			return site
		}
		joiner := w.Home(natsim.PortRestricted)
		g := w.startGameOnPath(w.Home(natsim.PortRestricted), joiner, punch.Direct)
		for range 3 {
			joiner.MoveTo(office())
			g.expectGap(10*time.Second, 1500*time.Millisecond)
		}
	})
}

// A middlebox may accept any TCP connection at once, and then pass only TLS.
func TestUnresponsivePlainTCPFallsBackToTLS(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		w.Config.ListenTLS = netip.MustParseAddrPort("[::]:443")
		w.StartServer()
		office := w.Home(natsim.PortRestricted)
		office.Site().BlockUDP(true)
		endpoint := must(punch.Open(w.URL, punch.Config{Network: plainTCPBlackHole{office}}))
		defer endpoint.Close()
		w.connectPair(w.startListener(w.Home(), punch.Config{}), endpoint)
	})
}

type plainTCPBlackHole struct{ *natsim.Host }

func (n plainTCPBlackHole) DialTCP(ctx context.Context, remote netip.AddrPort) (net.Conn, error) {
	if remote.Port() == 443 {
		return n.Host.DialTCP(ctx, remote)
	}
	conn, middlebox := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, middlebox) }()
	return conn, nil
}

// While a link is unresponsive the client starts a new handshake, which a full server refuses.
func TestRefusedSecondLinkKeepsFirstLink(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		w.Config.MaxPerIP = 1
		w.StartServer()
		listener, machine := w.startListener(w.Home(), punch.Config{}), w.Home()
		endpoint := w.openEndpoint(machine, punch.Config{})
		w.connectPair(listener, endpoint)
		heal := w.PartitionOneWay(w.Machine.Site(), machine.Site())
		stop := w.Tap(func(d natsim.Datagram) {
			if d.To.Addr() == machine.Addr() && wire.Type(d.Data[0]) == wire.TypeReply {
				w.Inject(natsim.Datagram{Host: machine, From: d.From, To: d.To, Data: d.Data}) // only the refusal gets through
			}
		})
		time.Sleep(22 * time.Second)
		stop()
		heal()
		time.Sleep(5 * time.Second)
		w.connectPair(listener, endpoint)
	})
}

func TestPacketLossDoesNotTriggerTCPFallback(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		machine := w.Home(natsim.PortRestricted)
		endpoint := must(punch.Open(w.URL, punch.Config{Network: tcpDialDetector{machine, t}}))
		defer endpoint.Close()
		must(endpoint.Host(t.Context()))
		for range 100 {
			time.Sleep(time.Second)
			heal := w.PartitionOneWay(w.Machine.Site(), machine.Site())
			time.Sleep(1500 * time.Millisecond)
			heal()
		}
	})
}

type tcpDialDetector struct {
	*natsim.Host
	t *testing.T
}

func (n tcpDialDetector) DialTCP(context.Context, netip.AddrPort) (net.Conn, error) {
	n.t.Error("a stream was dialled")
	return nil, errors.ErrUnsupported
}
