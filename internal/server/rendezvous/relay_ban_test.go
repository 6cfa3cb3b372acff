package rendezvous_test

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A relayFixture is the relay that a scenario's players use.
type relayFixture struct {
	countAllocations func() float64
	restart          func()
}

func startWithBuiltInRelay(w *testnet.World) relayFixture {
	w.StartServer()
	return relayFixture{
		countAllocations: func() float64 { return w.Metric("relay_allocations") },
		restart:          func() { w.StopServer(); w.StartServer() },
	}
}

func startWithSeparateRelay(w *testnet.World) relayFixture {
	machine := w.Site().Host()
	var server *relay.Server
	var metrics *prometheus.Registry
	startRelay := func() {
		metrics = prometheus.NewRegistry()
		server = must(relay.New(relay.Config{Network: machine, Secret: "secret", Metrics: metrics}))
		go server.ServeUDP(must(machine.ListenUDP(netip.MustParseAddrPort("[::]:3478"))), nil) //nolint:errcheck // Close ends it
	}
	startRelay()
	w.T.Cleanup(func() { server.Close() })
	w.Config.Relays = []rendezvous.Relay{{Address: machine.Addr().String() + ":3478", Secret: "secret"}}
	w.StartServer()
	return relayFixture{
		countAllocations: func() float64 { return testnet.SumMetric(w.T, metrics, "relay_allocations") },
		restart:          func() { server.Close(); startRelay() },
	}
}

// isDelivered reports whether a message from sender reaches receiver within 3 s.
func isDelivered(sender, receiver *punch.Conn) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if sender.Send(ctx, []byte("hello"), punch.Unreliable) != nil {
		return false
	}
	_, err := receiver.Receive(ctx)
	return err == nil
}

func TestBanEndsARelayedGuestsAllocation(t *testing.T) {
	for relayName, start := range map[string]func(*testnet.World) relayFixture{"built-in": startWithBuiltInRelay, "separate": startWithSeparateRelay} {
		for _, kind := range []string{"key", "subject", "address"} {
			t.Run(relayName+" relay, by "+kind, func(t *testing.T) {
				testnet.Run(t, 1, func(w *testnet.World) { checkBanOfRelayedGuest(w, start, kind) })
			})
		}
	}
}

func checkBanOfRelayedGuest(w *testnet.World, start func(*testnet.World) relayFixture, kind string) {
	w.Config.RulesFile = filepath.Join(w.T.TempDir(), "rules.json")
	w.Config.Tokens = func(now time.Time, token string) (access.Grant, error) { return access.NewGrant(token, now.Add(day)) }
	fixture := start(w)
	listener := must(openEndpoint(w, punch.Config{Token: "host"}).Host(w.T.Context()))
	joinByRelay := func(subject string, home *natsim.Host) (guest, host *punch.Conn) {
		guest = must(openEndpoint(w, punch.Config{Network: home, Token: subject, RelayOnly: true}).Dial(w.T.Context(), listener.Code()))
		return guest, must(listener.Accept(w.T.Context()))
	}
	home := w.Home(natsim.PortRestricted)
	banned, hostOfBanned := joinByRelay("banned", home)
	other, hostOfOther := joinByRelay("other", w.Home(natsim.PortRestricted))
	time.Sleep(15 * time.Second)
	if !isDelivered(banned, hostOfBanned) || fixture.countAllocations() != 3 {
		w.T.Fatalf("before the ban: %v allocations, and the path is %v", fixture.countAllocations(), banned.Path())
	}

	target := map[string]access.Target{
		"key": access.KeyTarget(wire.Key(hostOfBanned.Peer())), "subject": access.SubjectTarget("banned"), "address": access.AddressTarget(home.Site().PublicAddr()),
	}[kind]
	must(0, w.Server.ChangeRules(func(rules *access.Rules) error {
		for i := range 200 { // several pages for a separate relay
			rules.Bans[access.SubjectTarget(fmt.Sprint(i))] = ""
		}
		rules.Bans[target] = ""
		return nil
	}))
	for _, step := range []string{"the ban", "a restart of the relay"} {
		time.Sleep(3 * time.Second)
		if isDelivered(banned, hostOfBanned) || !isDelivered(other, hostOfOther) || fixture.countAllocations() != 2 {
			w.T.Fatalf("after %s: %v allocations, expected 2 and delivery for the other guest only", step, fixture.countAllocations())
		}
		fixture.restart()
	}

	must(0, w.Server.ChangeRules(func(rules *access.Rules) error { clear(rules.Bans); return nil }))
	time.Sleep(15 * time.Second)
	banned, hostOfBanned = joinByRelay("banned", home)
	time.Sleep(15 * time.Second)
	if !isDelivered(banned, hostOfBanned) || banned.Path() != punch.Relay {
		w.T.Errorf("after the unban the path is %v", banned.Path())
	}
}
