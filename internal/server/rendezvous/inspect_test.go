package rendezvous_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestSessionPagesListEachSessionOnce(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		host := openEndpoint(w, punch.Config{})
		var expected, actual []string
		for range 10 {
			expected = append(expected, hostLobby(w, session.Options{Name: "lobby"}).Code()+" lobby", must(host.Host(w.T.Context())).Code()+" ",
				must(host.HostWith(w.T.Context(), punch.HostOptions{Name: "listed"})).Code()+" listed")
		}
		const size = 7
		for from := (wire.Code{}); ; {
			page := w.Server.Signaling().Sessions(from, size+1)
			for _, s := range page[:min(len(page), size)] {
				actual = append(actual, s.Code.String()+" "+s.Name)
				if s.Public != (s.Name == "listed") {
					w.T.Errorf("%+v", s)
				}
			}
			if len(page) <= size {
				break
			}
			from = page[size].Code
		}
		slices.Sort(expected)
		if !slices.Equal(actual, expected) {
			w.T.Errorf("got %q, expected %q", actual, expected)
		}
	})
}

func TestWarnsWhenAllClientsShareOnePrivateAddress(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		lan := w.Site(natsim.NAT{Kind: natsim.FullCone})
		server, proxy := lan.Host(), lan.Host()
		w.Config.Network, w.Config.PublicHost = server, server.Addr().String()
		w.StartServer()
		for range 5 {
			expectWarnings(w, "private_host")
			must(openEndpoint(w, punch.Config{Network: proxy}).Host(w.T.Context()))
		}
		expectWarnings(w, "private_host", "gateway_address")
		must(openEndpoint(w, punch.Config{Network: lan.Host()}).Host(w.T.Context()))
		expectWarnings(w, "private_host")
	})
}

func TestNoProxyWarningForClientsBehindOnePublicNAT(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		carrier := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		for range 10 {
			must(openEndpoint(w, punch.Config{Network: carrier.Host()}).Host(w.T.Context()))
		}
		expectWarnings(w)
	})
}

func TestWarnsOfSecondPortInUseAndUnresponsiveRelay(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		defer must(w.Machine.ListenUDP(netip.MustParseAddrPort("[::]:3479"))).Close()
		w.Config.Relays = []rendezvous.Relay{{Address: w.Home().Addr().String() + ":3478", Secret: "s"}}
		w.StartServer()
		expectWarnings(w, "no_second_port")
		time.Sleep(5 * time.Second)
		expectWarnings(w, "relay_down", "no_second_port")
		if w.Server.Relays()[0].State != "silent" {
			w.T.Errorf("the relays are %v", w.Server.Relays())
		}
	})
}
