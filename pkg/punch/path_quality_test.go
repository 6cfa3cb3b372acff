package punch_test

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A qualityScenario is a measured game with the sites of its players.
type qualityScenario struct {
	*measuredGame
	w                    world
	listener             *punch.Listener
	hostSite, joinerSite *natsim.Site
}

// startQualityScenario starts a game of 400-byte messages between two homes behind nat, and waits for path.
func (w world) startQualityScenario(nat natsim.Kind, path punch.Path, hostConfig, joinerConfig punch.Config) qualityScenario {
	w.T.Helper()
	host, joiner := w.Home(nat), w.Home(nat)
	s := qualityScenario{w: w, listener: w.startListener(host, hostConfig), hostSite: host.Site(), joinerSite: joiner.Site()}
	s.measuredGame = w.startMeasuredGame(s.listener, w.openEndpoint(joiner, joinerConfig), gameTraffic{punch.Unreliable, 400, defaultSendInterval})
	s.expectPath(path, 3*time.Second)
	time.Sleep(time.Second)
	s.takePathChanges()
	return s
}

func (w world) startDirectScenario() qualityScenario {
	w.T.Helper()
	return w.startQualityScenario(natsim.PortRestricted, punch.Direct, punch.Config{}, punch.Config{})
}

// impairBothWays gives the route between a and b the conditions c, besides its usual delay.
func (w world) impairBothWays(a, b *natsim.Site, c natsim.Conditions) {
	impairRoute(c)(w, a, b)
	impairRoute(c)(w, b, a)
}

// serverTraffic counts the players' UDP packets to the server.
type serverTraffic struct{ turnPackets, peerPackets, signalingPackets atomic.Int64 }

func (w world) countServerTraffic() *serverTraffic {
	traffic := new(serverTraffic)
	w.Tap(func(d natsim.Datagram) {
		switch header, err := wire.ParseHeader(d.Data); {
		case d.To.Addr() != w.Machine.Addr():
		case err != nil:
			traffic.turnPackets.Add(1)
		case header.Link.IsPeer():
			traffic.peerPackets.Add(1)
		default:
			traffic.signalingPackets.Add(1)
		}
	})
	return traffic
}

func TestHealthyDirectGameSendsTheServerOnlyHeartbeats(t *testing.T) {
	for name, route := range map[string]natsim.Conditions{
		"clean":                {},
		"1% loss":              {Loss: 0.01},
		"jitter":               {Jitter: 15 * time.Millisecond},
		"as slow as the relay": {Delay: 35 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) {
				s := w.startDirectScenario()
				w.impairBothWays(s.hostSite, s.joinerSite, route)
				time.Sleep(2 * time.Second)
				traffic := w.countServerTraffic()
				time.Sleep(time.Minute)
				// Each of the two players sends a heartbeat every 1.8 s.
				const maxHeartbeats = 2 * 34
				turn, peer, signaling := traffic.turnPackets.Load(), traffic.peerPackets.Load(), traffic.signalingPackets.Load()
				if turn != 0 || peer != 0 || signaling > maxHeartbeats {
					t.Errorf("the server got %d TURN, %d peer and %d signaling packets, expected 0, 0 and at most %d", turn, peer, signaling, maxHeartbeats)
				}
				s.expectNoPathChange()
			})
		})
	}
}

func TestHealthyRelayedGameSendsNoQualityProbes(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		var controlCount atomic.Int64
		w.Tap(func(d natsim.Datagram) {
			_, packet, _ := wire.ParseChannelData(d.Data)
			if header, err := wire.ParseSealedHeader(packet); err == nil && header.IsControlDatagram && d.Host != w.Machine {
				controlCount.Add(1)
			}
		})
		w.startQualityScenario(natsim.Random, punch.Relay, punch.Config{}, punch.Config{})
		time.Sleep(10 * time.Second)
		// One measurement is 80 datagrams. Connectivity checks and offers take the others.
		if count := controlCount.Load(); count == 0 || count >= 80 {
			t.Errorf("the relay got %d control datagrams, expected 1 to 79", count)
		}
	})
}

func TestSharedLossCausesLittleRelayTraffic(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		s := w.startDirectScenario()
		s.joinerSite.SetConditions(natsim.Conditions{Loss: 0.1})
		traffic := w.countServerTraffic()
		time.Sleep(2 * time.Minute)
		const gamePackets = 2 * 100 * 120
		t.Logf("%d TURN packets", traffic.turnPackets.Load())
		if count := traffic.turnPackets.Load(); count == 0 || count > gamePackets/10 {
			t.Errorf("the relay got %d packets, expected 1 to %d", count, gamePackets/10)
		}
		s.expectNoPathChange()
	})
}

func TestNoQualityRelayingOnEitherSideKeepsTheDirectPath(t *testing.T) {
	disabled := punch.Config{NoQualityRelaying: true}
	for side, configs := range map[string][2]punch.Config{"host": {disabled, {}}, "joiner": {{}, disabled}} {
		t.Run(side, func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) {
				s := w.startQualityScenario(natsim.PortRestricted, punch.Direct, configs[0], configs[1])
				traffic := w.countServerTraffic()
				w.impairBothWays(s.hostSite, s.joinerSite, natsim.Conditions{Loss: 0.1})
				time.Sleep(20 * time.Second)
				s.expectNoPathChange()
				if count := traffic.turnPackets.Load(); count != 0 {
					t.Errorf("the relay got %d packets, expected none", count)
				}
				// A direct path that fails is still replaced.
				w.Partition(s.hostSite, s.joinerSite)
				s.expectPath(punch.Relay, 3*time.Second)
			})
		})
	}
}

func TestLossyDirectPathIsKeptWhenTheQuotaIsExhausted(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		w.Config.Quota = newExhaustedQuota(t)
		w.StartServer()
		s := w.startDirectScenario()
		w.impairBothWays(s.hostSite, s.joinerSite, natsim.Conditions{Loss: 0.2})
		s.expectEchoes(20*time.Second, 0.6, testnet.RTT)
		s.expectNoPathChange()
		s.expectStatus(punch.Direct, punch.ReasonIPv4)
	})
}

func TestGameReturnsToLossyDirectPathWhenTheQuotaRunsOut(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		w.Config.Quota = must(quota.Open(quota.Config{Monthly: 1e9}))
		t.Cleanup(func() { w.Config.Quota.Close() })
		w.StartServer()
		s := w.startDirectScenario()
		w.impairBothWays(s.hostSite, s.joinerSite, natsim.Conditions{Loss: 0.2})
		s.expectPath(punch.Relay, adaptationTime)
		_ = w.Config.Quota.Charge(time.Now(), netip.MustParseAddr("192.0.2.1"), 1e9)
		s.expectPath(punch.Direct, 10*time.Second)
		s.takePathChanges()
		s.expectEchoes(10*time.Second, 0.6, testnet.RTT)
		s.expectNoPathChange()
	})
}

func TestModerateLossMovesTheGameOnceAndIsCounted(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		s := w.startDirectScenario()
		impairRoute(natsim.Conditions{Loss: 0.06})(w, s.hostSite, s.joinerSite)
		s.expectPath(punch.Relay, 40*time.Second)
		s.takePathChanges()
		s.expectEchoes(time.Minute, 1, 110*time.Millisecond)
		s.expectNoPathChange()
		if lossy, all := w.Metric("rendezvous_relayed_connections_total", "direct_lossy"), w.Metric("rendezvous_relayed_connections_total"); lossy != 1 || all != 1 {
			t.Errorf("the server counted %v relayed connections, %v of them as direct_lossy; expected 1 and 1", all, lossy)
		}
	})
}

func TestReasonFollowsTheStateOfTheUnusedDirectPath(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		s := w.startDirectScenario()
		w.impairBothWays(s.hostSite, s.joinerSite, natsim.Conditions{Loss: 0.2})
		time.Sleep(adaptationTime)
		s.expectStatus(punch.Relay, punch.ReasonDirectLossy)
		w.impairBothWays(s.hostSite, s.joinerSite, natsim.Conditions{Delay: 125 * time.Millisecond})
		time.Sleep(adaptationTime)
		s.expectStatus(punch.Relay, punch.ReasonDirectSlow)
		w.Partition(s.hostSite, s.joinerSite)
		s.expectEchoes(adaptationTime, 1, 110*time.Millisecond)
		s.expectStatus(punch.Relay, punch.ReasonDirectLost)
	})
}

func TestGameLeavesLossyRelayForAnother(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		near, far := w.startRelay("near.test", 0, relay.Config{}), w.startRelay("far.test", 10*time.Millisecond, relay.Config{})
		w.StartServer()
		s := w.startQualityScenario(natsim.Random, punch.Relay, punch.Config{}, punch.Config{})
		w.impairBothWays(s.joinerSite, near.machine.Site(), natsim.Conditions{Loss: 0.2})
		time.Sleep(adaptationTime)
		s.expectEchoes(10*time.Second, 0.99, 150*time.Millisecond)
		s.expectStatus(punch.Relay, punch.ReasonBothSymmetric)
		far.Close()
		time.Sleep(3 * time.Second)
		s.expectEchoes(3*time.Second, 0.55, 0)
	})
}

func TestOnlyThePolicedPlayersRelayedGameMovesToTCP(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		s := w.startQualityScenario(natsim.Random, punch.Relay, punch.Config{}, punch.Config{})
		other := w.startMeasuredGame(s.listener, w.openEndpoint(w.Home(natsim.Random), punch.Config{}), gameTraffic{punch.Unreliable, 100, defaultSendInterval})
		other.expectPath(punch.Relay, 3*time.Second)
		s.joinerSite.SetConditions(natsim.Conditions{PolicedBytesPerSecond: 16_000})
		other.expectEchoes(adaptationTime, 1, 110*time.Millisecond)
		s.expectEchoes(5*time.Second, 0.95, 110*time.Millisecond)
		s.expectStatus(punch.Relay, punch.ReasonUDPDegraded)
		other.expectStatus(punch.Relay, punch.ReasonBothSymmetric)

		s.joinerSite.SetConditions(natsim.Conditions{})
		s.expectEchoes(recoveryTimeout, 1, 110*time.Millisecond)
		s.expectStatus(punch.Relay, punch.ReasonBothSymmetric)
		if count := w.Metric("rendezvous_relayed_connections_total", "both_symmetric"); count != 2 {
			t.Errorf("the server counted %v connections as both_symmetric, expected 2", count)
		}
	})
}

func TestPolicedGameMovesToTCPOverLinkWithDelaySpikes(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		s := w.startDirectScenario()
		go func() {
			for i := 0; w.T.Context().Err() == nil; i++ {
				s.joinerSite.SetConditions(natsim.Conditions{PolicedBytesPerSecond: 16_000, Delay: time.Duration(i%2) * 60 * time.Millisecond})
				sleepUnlessDone(w.T.Context(), 200*time.Millisecond)
			}
		}()
		time.Sleep(adaptationTime)
		s.expectEchoes(5*time.Second, 0.95, 0)
		s.expectStatus(punch.Relay, punch.ReasonUDPDegraded)
	})
}

func TestStatsReportJitterAndPacketSizeLimit(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		s := w.startDirectScenario()
		if stats := s.joiner.Stats(); stats.Jitter > time.Millisecond || stats.MaxPacketSize != wire.MaxPacket {
			t.Errorf("on a clean path the stats are %+v", stats)
		}
		w.impairBothWays(s.hostSite, s.joinerSite, natsim.Conditions{Jitter: 20 * time.Millisecond})
		time.Sleep(3 * time.Second)
		if jitter := s.joiner.Stats().Jitter; jitter < 2*time.Millisecond || jitter > 20*time.Millisecond {
			t.Errorf("Jitter is %v, expected 2 ms to 20 ms", jitter)
		}
	})
}

func TestGameLeavesTCPWhenUDPRecoversAndTheDirectPathDoesNot(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		s := w.startDirectScenario()
		s.joinerSite.SetConditions(natsim.Conditions{PolicedBytesPerSecond: 16_000})
		time.Sleep(adaptationTime)
		s.expectStatus(punch.Relay, punch.ReasonUDPDegraded)
		w.impairBothWays(s.hostSite, s.joinerSite, natsim.Conditions{Delay: 125 * time.Millisecond})
		s.joinerSite.SetConditions(natsim.Conditions{})
		s.expectEchoes(recoveryTimeout, 1, 110*time.Millisecond)
		s.expectStatus(punch.Relay, punch.ReasonDirectSlow)
	})
}

func TestSlowDirectPathIsLeftAfterDelayThatEveryPathShared(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		s := w.startDirectScenario()
		s.joinerSite.SetConditions(natsim.Conditions{Delay: 150 * time.Millisecond})
		time.Sleep(adaptationTime)
		s.joinerSite.SetConditions(natsim.Conditions{})
		time.Sleep(adaptationTime)
		s.expectNoPathChange()
		w.impairBothWays(s.hostSite, s.joinerSite, natsim.Conditions{Delay: 125 * time.Millisecond})
		time.Sleep(adaptationTime)
		s.expectEchoes(time.Second, 1, 110*time.Millisecond)
		s.expectStatus(punch.Relay, punch.ReasonDirectSlow)
	})
}

func TestPolicedGameMovesToTCPWithinSevenSeconds(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		s := w.startDirectScenario()
		s.joinerSite.SetDownlinkConditions(natsim.Conditions{PolicedBytesPerSecond: 16_000})
		s.expectPath(punch.Relay, 7*time.Second)
		s.expectEchoes(time.Second, 0.95, 110*time.Millisecond)
		s.expectStatus(punch.Relay, punch.ReasonUDPDegraded)
	})
}
