package lan_test

import (
	"bytes"
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/lan"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

const code = "K7QD-4MZX"

var game = wire.Game{Name: "test"}

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startAnnouncedHost(w *testnet.World, machine *natsim.Host) *lan.Host {
	host := mustSucceed(lan.Listen(machine))
	w.T.Cleanup(host.Close)
	host.Announce(code, game)
	return host
}

// countResponseBytes sends packet to host count times, and returns the number of bytes received in
// response.
func countResponseBytes(from *natsim.Host, host *lan.Host, packet []byte, count int) int {
	conn := mustSucceed(from.ListenUDP(netip.AddrPort{}))
	defer conn.Close()
	to := netip.MustParseAddrPort(mustSucceed(wire.ParseServerURL(host.URL())).Address())
	for range count {
		_ = conn.Write([]socket.Packet{{Data: packet, Remote: to}})
	}
	var responseBytes atomic.Int64
	go func() {
		for batch := socket.NewBatch(1, 1500); ; responseBytes.Add(int64(len(batch[0].Data))) {
			if _, err := conn.Read(batch); err != nil {
				return
			}
		}
	}()
	time.Sleep(time.Second)
	return int(responseBytes.Load())
}

func encodeQuery(subject any) []byte {
	return wire.DiscoveryPacket{Type: wire.TypeDiscoveryQuery, Link: 7}.WithSubject(subject).Append(nil)
}

func TestDiscoveryResponsesAreRateLimitedAndLocalOnly(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		site, query := w.Site(natsim.NAT{Kind: natsim.FullCone}), encodeQuery(game)
		host := startAnnouncedHost(w, site.Host())
		for _, c := range []struct {
			name            string
			packet          []byte
			count, expected int
		}{
			{"a query", query, 1, len(query)},
			{"a truncated query", query[:len(query)-1], 1, 0},
			{"a query for another game", encodeQuery(wire.Game{Name: "other"}), 1, 0},
			{"a response", wire.DiscoveryPacket{Type: wire.TypeDiscoveryResponse}.WithSubject(game).Append(nil), 1, 0},
			{"a burst past the limit", query, 1000, 250 * len(query)},
		} {
			if actual := countResponseBytes(site.Host(), host, c.packet, c.count); actual != c.expected {
				w.T.Errorf("%s caused %d response bytes; expected %d", c.name, actual, c.expected)
			}
		}
		public := w.Home()
		exposed := startAnnouncedHost(w, public)
		if localBytes, remoteBytes := countResponseBytes(public, exposed, query, 1), countResponseBytes(w.Home(), exposed, query, 1); localBytes == 0 || remoteBytes != 0 {
			w.T.Errorf("a host on a public address gave its own machine %d bytes, and the Internet %d", localBytes, remoteBytes)
		}
	})
}

func TestOneMachineHostsAtMostEightSessions(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		machine := w.Home(natsim.FullCone)
		for range 8 {
			startAnnouncedHost(w, machine)
		}
		if _, err := lan.Listen(machine); err == nil || !strings.Contains(err.Error(), "can host 8 sessions") {
			w.T.Errorf("the ninth got %v", err)
		}
		if urls := mustSucceed(lan.FindGame(w.T.Context(), machine.Site().Host(), game)); len(urls) != 8 {
			w.T.Errorf("found %q", urls)
		}
	})
}

func TestDiscoveryOverLoopbackWithoutIPv4Interface(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		machine := w.Home(natsim.FullCone)
		machine.Site().DisableIPv4()
		host := startAnnouncedHost(w, machine)
		if url := mustSucceed(lan.FindCode(w.T.Context(), machine, "k7qd 4mzx")); url != host.URL() {
			w.T.Errorf("found %s; expected %s", url, host.URL())
		}
	})
}

func TestLANServerAcceptsOnlyOneSession(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		machine := w.Home(natsim.FullCone)
		host := startAnnouncedHost(w, machine)
		for i, expected := range []error{nil, punch.ErrServerFull} {
			endpoint := mustSucceed(punch.Open(host.URL(), punch.Config{Network: mustSucceed(lan.RestrictNetwork(machine.Site().Host(), false)), NoPortMapping: true}))
			w.T.Cleanup(func() { endpoint.Close() })
			if _, err := endpoint.Host(w.T.Context()); !errors.Is(err, expected) {
				w.T.Errorf("session %d got %v; expected %v", i, err, expected)
			}
		}
	})
}

func FuzzBeacon(f *testing.F) {
	f.Add(encodeQuery(game))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if beacon, err := wire.ParseDiscoveryPacket(packet); err == nil && !bytes.HasPrefix(packet, beacon.Append(nil)) {
			t.Errorf("read as %+v", beacon)
		}
	})
}
