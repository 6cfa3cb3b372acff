package relay

import (
	"context"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pion/stun/v4"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

// kilobyte is 1,000 bytes on the wire.
var kilobyte = buildChannelData(firstChannel, strings.Repeat("x", 968))

func (w *testEnv) newPlayerPair() (a, b *testClient) {
	a, b = w.dialUDP().asPlayer("a").mustAllocate(), w.dialUDP().asPlayer("b").mustAllocate()
	a.bindChannel(firstChannel, b.relayed)
	b.bindChannel(firstChannel, a.relayed)
	return a, b
}

// sendKilobytes sends count packets of a kilobyte, one per millisecond, and returns how many were
// forwarded.
func (p *testClient) sendKilobytes(count int) int {
	before := testutil.ToFloat64(p.server.metrics.forwardedPackets)
	for range count {
		p.writePacket(kilobyte)
		time.Sleep(time.Millisecond)
	}
	time.Sleep(100 * time.Millisecond)
	return int(testutil.ToFloat64(p.server.metrics.forwardedPackets) - before)
}

func (p *testClient) expectRejection(code stun.ErrorCode, reason string) {
	p.Helper()
	var failure stun.ErrorCodeAttribute
	assertEqual(p, "error", failure.GetFrom(p.expectCode(code, stun.MethodAllocate, overUDP)), nil)
	assertEqual(p, "reason", string(failure.Reason), reason)
}

func (w *testEnv) expectStatus(secret string, expected Status) {
	w.Helper()
	probe, p := NewProbe(secret), w.dialUDP()
	p.writePacket(probe.Request())
	actual, ok := probe.Status(p.readPacket().Data)
	assertEqual(w, "answered", ok, true)
	assertEqual(w, "status", actual, expected)
}

func TestRateLimitAppliesPerAllocation(t *testing.T) {
	runSimulation(t, Config{MaxRate: 100_000}, func(w *testEnv) {
		a, b := w.newPlayerPair()
		if relayed := a.sendKilobytes(3000); relayed < 495 || relayed > 505 {
			w.Fatalf("%d kB in 3 s, expected those and 2 s of burst at 100 kB/s", relayed)
		}
		assertEqual(w, "the other's packets", b.sendKilobytes(100), 100)
	})
}

// 250 players at 60 Hz with full packets, while a map of 20 MB goes out at once.
func TestDefaultRateAllowsLargestHost(t *testing.T) {
	l, host, now := newUsageAccountant(Config{MaxRate: 32e6, Quota: openBudget(t, 100e9)}), &allocation{}, time.Now()
	host.client.remote = netip.MustParseAddrPort("192.0.2.1:1")
	for tick := range 60 * 60 {
		packets := 250
		if tick == 60 {
			packets += 20_000_000 / 1200
		}
		for range packets {
			if reason, ok := l.checkQuota(now.Add(time.Duration(tick)*time.Second/60), host); !ok {
				t.Fatalf("tick %d: %s", tick, dropLabels[reason])
			}
			host.meter.sentBytes.Add(1260)
		}
	}
}

func TestBudgetRefusesNewGamesBeforeItStopsOldOnes(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		w.config.Quota = must(quota.Open(quota.Config{Monthly: 1_937_500})) // 1 MB on the first day
		defer w.config.Quota.Close()
		w.restartRelay()
		a, _ := w.newPlayerPair()
		w.expectStatus(secret, Status{Healthy, 100})
		assertEqual(w, "relayed", a.sendKilobytes(900), 900)
		w.dialUDP().expectRejection(stun.CodeInsufficientCapacity, quota.ErrSpent.Error()+"; more comes at 00:00 UTC")
		w.expectStatus(secret, Status{NearQuota, 15})
		a.expectCode(codeSuccess, stun.MethodRefresh)
		more := a.sendKilobytes(500)
		assertEqual(w, "stopped within one credit of the budget", more >= 100 && more <= 100+maxCredit/1000+1, true)
		w.expectDropped(dropOverQuota, 500-more)
		w.expectStatus(secret, Status{NearQuota, 0})
		a.expectCode(stun.CodeInsufficientCapacity, stun.MethodRefresh)
		a.releaseAllocation()
	})
}

func TestAddressOverItsShareLeavesEnoughForOthers(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		w.config.Quota = openBudget(w, 19_375_000) // 10 MB on the first day, of which 2,313 kB are protected
		w.restartRelay()
		heavyUser, _ := w.newPlayerPair()
		assertEqual(w, "relayed beyond its quarter", heavyUser.sendKilobytes(7000), 7000)
		assertEqual(w, "stopped at the protected part", heavyUser.sendKilobytes(1000) <= 688+maxCredit/1000+1, true)
		heavyUser.releaseAllocation()
		heavyUser.expectRejection(stun.CodeAllocQuotaReached, quota.ErrShareSpent.Error()+"; more comes at 00:00 UTC")
		w.dialUDP().mustAllocate()
	})
}

func TestBytesAreAccountedByGameAndUser(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		a, b := w.newPlayerPair()
		a.sendKilobytes(3)
		b.sendKilobytes(2)
		b.conn.Close()
		assertEqual(w, "metrics", testutil.CollectAndCompare(usageCollector{w.server.table}, strings.NewReader(`
# HELP relay_game_bytes_total Bytes sent for each of the largest games, with IP and UDP headers.
# TYPE relay_game_bytes_total counter
relay_game_bytes_total{game="game"} 5000
# HELP relay_user_bytes_total Bytes sent for each of the largest users, with IP and UDP headers.
# TYPE relay_user_bytes_total counter
relay_user_bytes_total{game="game",user="punch-player/a"} 3000
relay_user_bytes_total{game="game",user="punch-player/b"} 2000
`)), nil)

		l := w.server.table.accountant
		for i := range 3 * maxCounters {
			username, _ := PlayerCredentials(secret, "a/b: \xff"+strconv.Itoa(i)+strings.Repeat("é", 99), strconv.Itoa(i), time.Now())
			invalid := &allocation{}
			invalid.user, _ = parseUser(username)
			assertEqual(w, "game", strings.HasPrefix(invalid.user.game, "a/b: "+strconv.Itoa(i)), true)
			invalid.meter.sentBytes.Add(1)
			l.flushUsage(time.Now(), invalid)
		}
		assertEqual(w, "series", testutil.CollectAndCount(usageCollector{w.server.table}), maxExportedGames+maxExportedUsers)
		assertEqual(w, "bounded", max(len(l.games), len(l.users)) <= maxCounters, true)
		assertEqual(w, "the real game", l.games["game"], 5000)
	})
}

func TestRenewedCredentialsShareAQuota(t *testing.T) {
	runSimulation(t, Config{MaxPerUser: 1}, func(w *testEnv) {
		w.dialUDP().asPlayer("a").mustAllocate()
		time.Sleep(time.Second)
		w.dialUDP().asPlayer("a").expectRejection(stun.CodeAllocQuotaReached, rejectUserQuota.reason)
	})
}

func TestPortRange(t *testing.T) {
	runSimulation(t, Config{Ports: PortRange{5001, 5004}}, func(w *testEnv) {
		other := must(w.machine.ListenUDP(netip.AddrPortFrom(w.machine.Addr(), 5001)))
		defer other.Close()
		pair := w.dialUDP().mustAllocate(rawAttribute(stun.AttrEvenPort, reserveNext))
		assertEqual(w, "the only pair", pair.relayed.Port(), 5002)
		assertEqual(w, "the last port", w.dialUDP().mustAllocate().relayed.Port(), 5004)
		w.dialUDP().expectRejection(stun.CodeInsufficientCapacity, rejectFull.reason)
		pair.releaseAllocation()
		assertEqual(w, "both are free again", w.dialUDP().mustAllocate().relayed.Port()+w.dialUDP().mustAllocate().relayed.Port(), 5002+5003)
	})
}

func TestProbe(t *testing.T) {
	runSimulation(t, Config{MaxAllocations: 1, OtherSecret: "other"}, func(w *testEnv) {
		w.expectStatus("other", Status{Healthy, 100})
		w.expectStatus("wrong", Status{WrongSecret, 100})
		w.dialUDP().mustAllocate()
		w.expectStatus(secret, Status{Full, 100})
		w.server.SetSecrets(secret, "")
		w.expectStatus("", Status{WrongSecret, 100})
		w.config.Secret = ""
		w.restartRelay()
		w.expectStatus(secret, Status{Answering, 100})
	})
}

// A probe accepts a state only with the relay's own tag.
func FuzzProbeStatus(f *testing.F) {
	f.Add(make([]byte, statusSize+tagSize))
	f.Fuzz(func(t *testing.T, value []byte) {
		probe := NewProbe(secret)
		response := appendBindingResponse(nil, &stun.Message{TransactionID: probe.id}, netip.MustParseAddrPort("192.0.2.1:1"), value)
		if status, ok := probe.Status(response); ok && len(value) > 0 {
			t.Fatalf("accepted %+v", status)
		}
	})
}

func TestDrainTellsPlayersWhileDataFlows(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		standard, p := w.dialUDP().mustAllocate(), w.dialUDP().asPlayer("a")
		client := turn.New(turn.Credentials{Username: p.username, Password: p.password})
		exchangeUntil := func(done func() bool) {
			for !done() {
				p.writePacket(client.Pack(time.Now(), nil))
				client.Receive(time.Now(), p.readPacket().Data)
			}
		}
		exchangeUntil(func() bool { return client.RelayedAddress().IsValid() })
		client.Bind(client.RelayedAddress())
		exchangeUntil(func() bool { _, bound := client.Channel(client.RelayedAddress()); return bound })

		allocated := w.server.table.byRelayed[client.RelayedAddress()]
		for _, forged := range []*allocation{{user: allocated.user, secret: "wrong", relayed: allocated.relayed}, {user: allocated.user, secret: secret, relayed: newPlayerAddress()}} {
			assertEqual(w, "accepts a forged notice", client.Receive(time.Now(), buildDrainNotice(forged)) || client.Draining(), false)
		}

		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		w.serving.Go(func() { w.server.Drain(ctx) })
		p.readPacket() // the first notice is lost
		exchangeUntil(client.Draining)
		assertEqual(w, "told within half a second", time.Since(start) < 500*time.Millisecond, true)
		p.writePacket(kilobyte)
		p.expectPacket(kilobyte)
		standard.expectNoPacket()
		standard.expectCode(codeSuccess, stun.MethodRefresh)
		w.expectStatus(secret, Status{Draining, 100})
		w.dialUDP().expectRejection(stun.CodeInsufficientCapacity, rejectDraining.reason)
	})
}
