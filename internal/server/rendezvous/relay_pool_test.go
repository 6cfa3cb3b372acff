package rendezvous_test

import (
	"io"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func TestRelayListCanIncludeBuiltInRelay(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		dead := w.Home().Addr().String() + ":3478"
		w.Config.Relays = must(rendezvous.ParseRelays(dead + " secret"))
		w.StartServer()
		w.Server.SetRelays(must(rendezvous.ParseRelays(dead + " secret\nbuilt-in")))
		reloadWith(w, issueKeys(w, nil, 90*day)) // which changes its secret, and not the list

		listener := must(openEndpoint(w, punch.Config{}).Host(w.T.Context()))
		expectRelayedMessage(w, openEndpoint(w, punch.Config{RelayOnly: true}), listener)
		expected := []rendezvous.RelayStatus{{Address: dead, State: "silent"}, {Address: "built-in", State: "healthy", Usable: true, BudgetLeft: 100}}
		if actual := w.Server.Relays(); !slices.Equal(actual, expected) || w.Metric("rendezvous_relay_usable", "built-in") != 1 {
			w.T.Errorf("the relays are %+v", actual)
		}
	})
}

func TestMemoryPressureClosesRelayAndListServerToNewClients(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		var underPressure atomic.Bool
		w.Config.UnderMemoryPressure, w.Config.ListenHTTP = underPressure.Load, netip.MustParseAddrPort("[::]:80")
		w.StartServer()
		underPressure.Store(true)
		if state := w.Server.Relays()[0].State; state != "full" {
			w.T.Errorf("the relay is %s", state)
		}
		b := newBrowser(w)
		conn, dialed := b.dialServer(), time.Now()
		defer conn.Close()
		_, _ = io.ReadAll(conn)
		if time.Since(dialed) > time.Second {
			w.T.Error("the list server kept a new connection")
		}
		underPressure.Store(false)
		if status, _ := b.sendRequest("GET", "/sessions"); status != 200 {
			w.T.Errorf("the status is %d", status)
		}
	})
}
