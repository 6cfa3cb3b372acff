package doctor

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/portmap"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

// startServer starts the server with all four of its ports, and returns a Config for machine.
func startServer(w *testnet.World, machine *natsim.Host) Config {
	w.T.Helper()
	w.Config.ListenTLS = netip.MustParseAddrPort("[::]:443")
	w.StartServer()
	server, err := wire.ParseServerURL(w.URL)
	if err != nil {
		w.T.Fatal(err)
	}
	return Config{Server: server, Network: machine, OS: "linux"}
}

// expectedChecks maps a check's name to its status and result, separated by a space.
type expectedChecks map[string]string

// runAndExpect runs the doctor, compares its checks with expected, and verifies the invariants of
// every run.
func runAndExpect(w *testnet.World, config Config, expected expectedChecks) Report {
	t := w.T
	t.Helper()
	start := time.Now()
	report, err := Run(t.Context(), config)
	if took := time.Since(start); err != nil || took > totalTimeout {
		t.Fatalf("Run took %v: %v", took, err)
	}
	if machine, ok := config.Network.(*natsim.Host); ok && machine != w.Machine {
		synctest.Wait()
		if machine.OpenSockets() != 0 {
			t.Errorf("%d sockets stay open", machine.OpenSockets())
		}
	}
	got := expectedChecks{}
	for _, c := range report.Checks {
		got[c.Name] = strings.TrimSpace(string(c.Status) + " " + c.Result)
		if c.Detail == "" || strings.Contains(c.Detail, "\n") || (c.Status == Warn || c.Status == Fail) && c.Advice == "" {
			t.Errorf("incomplete: %+v", c)
		}
	}
	for name, expectedResult := range expected {
		if got[name] != expectedResult {
			t.Errorf("%s is %q, expected %q, in\n%v", name, got[name], expectedResult, report)
		}
	}
	return report
}

func expectText(w *testnet.World, report Report, usable bool, text string) {
	w.T.Helper()
	if report.Usable != usable || !strings.Contains(report.String(), text) {
		w.T.Errorf("usable = %v, expected %v and %q in\n%v", report.Usable, usable, text, report)
	}
}

const (
	works, closed = "ok reachable", "warn unreachable"
	cone          = "ok endpoint-independent"
	loose, strict = "ok open-or-by-address", "ok by-address-and-port"
)

var kinds = map[natsim.Kind]expectedChecks{
	natsim.Public:         {"mapping": "ok none", "filtering": loose, "hairpin": "ok yes", "firewall": "ok open", "port-mapping": "ok not-needed"},
	natsim.FullCone:       {"mapping": cone, "filtering": loose, "hairpin": "ok no", "firewall": "ok open"},
	natsim.Restricted:     {"mapping": cone, "filtering": loose, "hairpin": "ok no", "firewall": "ok open"},
	natsim.PortRestricted: {"mapping": cone, "filtering": strict, "hairpin": "ok no", "firewall": "unknown"},
	natsim.Leaky:          {"mapping": cone, "filtering": strict, "hairpin": "ok no", "firewall": "unknown"},
	natsim.Sequential:     {"mapping": "warn sequential", "filtering": strict, "hairpin": "ok no", "firewall": "unknown"},
	natsim.Random:         {"mapping": "warn random", "filtering": strict, "hairpin": "ok no", "firewall": "unknown"},
}

func TestClassifiesEachNAT(t *testing.T) {
	for name, conditions := range map[string]natsim.Conditions{
		"clean":     {Delay: testnet.RTT / 2},
		"lossy":     {Delay: testnet.RTT / 2, Loss: 0.1, Duplicate: 0.1, Reorder: 0.1},
		"satellite": {Delay: 250 * time.Millisecond},
	} {
		for _, kind := range natsim.Kinds() {
			t.Run(name+"/"+kind.String(), func(t *testing.T) {
				testnet.Run(t, 1, func(w *testnet.World) {
					w.SetConditions(conditions)
					config := startServer(w, w.Home(kind))
					runAndExpect(w, config, kinds[kind])
					runAndExpect(w, config, expectedChecks{"server-udp": works, "server-second-port": works, "server-tcp": works})
				})
			})
		}
	}
}

func TestFindsHairpin(t *testing.T) {
	for _, kind := range []natsim.Kind{natsim.FullCone, natsim.Restricted, natsim.PortRestricted} {
		testnet.Run(t, 1, func(w *testnet.World) {
			runAndExpect(w, startServer(w, w.Site(natsim.NAT{Kind: kind, Hairpin: true}).Host()), expectedChecks{"hairpin": "ok yes", "server-tls": works})
		})
	}
}

func TestReportsUnknownWithoutSecondPort(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		scrambling := w.Site(natsim.NAT{Kind: natsim.PortRestricted, ScramblePorts: true}).Host()
		config := startServer(w, scrambling)
		runAndExpect(w, config, expectedChecks{"mapping": cone})

		w.Machine.Site().FirewallInbound(natsim.UDP(3478))
		for machine, mapping := range map[*natsim.Host]string{
			scrambling: "unknown", w.Home(natsim.Random): "unknown", w.Home(natsim.Sequential): "unknown", w.Home(natsim.Leaky): cone,
		} {
			config.Network = machine
			report := runAndExpect(w, config, expectedChecks{"server-udp": works, "server-second-port": closed, "server-tcp": closed, "server-tls": closed,
				"mapping": mapping, "filtering": "unknown", "firewall": "unknown"})
			expectText(w, report, true, "open UDP port 3479")
		}
	})
}

func TestServerWithFewerPorts(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		if _, err := w.Machine.ListenUDP(netip.MustParseAddrPort("[::]:3479")); err != nil {
			w.T.Fatal(err)
		}
		config := startServer(w, w.Home(natsim.FullCone))
		config.Server.TLSPort = 0
		runAndExpect(w, config, expectedChecks{"server-second-port": "warn not-offered", "server-tls": "unknown not-offered", "mapping": cone, "filtering": "unknown"})
	})
}

func TestInterruptedProbeReportsUnknown(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.SetConditions(natsim.Conditions{Delay: 500 * time.Millisecond})
		runAndExpect(w, startServer(w, w.Home()), expectedChecks{"server-udp": works, "server-second-port": "unknown", "filtering": "unknown", "firewall": "unknown"})
	})
}

func TestBlockedUDP(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		office := w.Home(natsim.PortRestricted)
		office.Site().FirewallOutbound(natsim.TCP(443))
		report := runAndExpect(w, startServer(w, office), expectedChecks{"server-udp": "fail unreachable", "server-tcp": closed, "server-tls": works,
			"server-second-port": "unknown", "mapping": "unknown", "filtering": "unknown", "hairpin": "unknown", "firewall": "unknown"})
		expectText(w, report, true, "only through the relay")
	})
}

func TestUnusableServers(t *testing.T) {
	allTransports := func(expectedResult string) expectedChecks {
		return expectedChecks{"server-udp": expectedResult, "server-tcp": expectedResult, "server-tls": expectedResult, "mapping": "unknown"}
	}
	testnet.Run(t, 1, func(w *testnet.World) {
		config := startServer(w, w.Home(natsim.Leaky))
		wrongKey, wrongName := config, config
		wrongKey.Server.Root[0]++
		expectText(w, runAndExpect(w, wrongKey, allTransports("fail wrong-key")), false, "this server: the server's key is not the one in the URL")
		wrongName.Server.Host = "typo.test"
		expectText(w, runAndExpect(w, wrongName, expectedChecks{"server-udp": "fail unresolved"}), false, "no address found for typo.test")
		w.StopServer()
		expectText(w, runAndExpect(w, config, allTransports("fail unreachable")), false, "could not be reached")
	})
}

func TestServersThatRefuse(t *testing.T) {
	for _, c := range []struct {
		version        uint16
		refusal        wire.StatusCode
		result, advice string
	}{
		{9, 0, "fail wrong-version", "Update this program"},
		{0, 0, "fail wrong-version", "update the server"},
		{1, wire.StatusServerFull, "fail full", "Try again later"},
	} {
		testnet.Run(t, 1, func(w *testnet.World) {
			root := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
			identity := link.NewIdentity()
			identity.Versions = link.Versions{Min: c.version, Max: c.version}
			parameters := wire.Encode(wire.ServerParameters{Certificate: wire.SignCertificate(root, identity.Key(), 0), StatusCode: c.refusal})
			w.StartStubServer(func(packet []byte) []byte {
				if responder, err := link.Respond(identity, packet, parameters); err == nil {
					return responder.Reply()
				}
				return nil
			})
			server := wire.ServerURL{Host: "server.test", Port: 3478, Root: [32]byte(root.Public().(ed25519.PublicKey))}
			expectText(w, runAndExpect(w, Config{Server: server, Network: w.Home()}, expectedChecks{"server-udp": c.result}), false, c.advice)
		})
	}
}

func TestBusyServerIsNotReportedAsUnreachable(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartStubServer(testnet.RespondWithRetry)
		config := Config{Server: wire.ServerURL{Host: "server.test", Port: 3478}, Network: w.Home()}
		expectText(w, runAndExpect(w, config, expectedChecks{"server-udp": "fail busy"}), false, "Try again in a minute")
	})
}

func TestProxyErrorOmitsPassword(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		config := startServer(w, w.Home())
		config.Proxy = func(string) (*url.URL, error) { return socket.ParseProxy("socks5://me:secret@server.test") }
		report := runAndExpect(w, config, expectedChecks{"server-udp": works, "server-tcp": closed, "server-tls": closed})
		expectText(w, report, true, "proxy socks5://server.test:1080")
		if strings.Contains(report.String(), "secret") {
			w.T.Error(report)
		}
	})
}

func TestHealthyNetworkGetsNoWarning(t *testing.T) {
	for _, kind := range []natsim.Kind{natsim.Public, natsim.FullCone, natsim.Restricted, natsim.PortRestricted, natsim.Leaky} {
		testnet.Run(t, 1, func(w *testnet.World) {
			report := runAndExpect(w, startServer(w, w.Home(kind)), expectedChecks{"ipv6": "ok no"})
			if slices.ContainsFunc(report.Checks, func(c Check) bool { return c.Status == Warn || c.Status == Fail || c.Advice != "" }) {
				t.Errorf("a %v NAT without IPv6 got a warning or advice:\n%v", kind, report)
			}
		})
	}
}

func TestIPv6(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		home := w.Home(natsim.Random)
		config := startServer(w, home)
		runAndExpect(w, config, expectedChecks{"ipv6": "warn no"})
		home.Site().EnableIPv6()
		runAndExpect(w, config, expectedChecks{"ipv6": "unknown"})
		w.Machine.Site().EnableIPv6()
		runAndExpect(w, config, expectedChecks{"ipv6": "ok yes", "mapping": "warn random"})

		config.Network = sendBlockingHost{home, func(to netip.AddrPort) bool { return to.Addr().Is6() }}
		runAndExpect(w, config, expectedChecks{"ipv6": "warn unreachable", "server-udp": works})

		config.Network = home
		home.Site().DisableIPv4()
		runAndExpect(w, config, expectedChecks{"ipv6": "ok yes", "server-udp": works, "mapping": "ok none", "filtering": strict, "firewall": "unknown"})
	})
}

// newGrantingRouter returns a router that claims to map each port to the same port at external. Its
// Probe returns leftover as its error.
func newGrantingRouter(external netip.Addr, leftover error) *Router {
	return &Router{
		Probe: func(context.Context) ([]portmap.Mapping, error) {
			return []portmap.Mapping{{External: netip.AddrPortFrom(external, 1), Protocol: portmap.PCP}}, leftover
		},
		Keep: func(ctx context.Context, port uint16, _ *slog.Logger, changed func(portmap.Mapping)) {
			changed(portmap.Mapping{External: netip.AddrPortFrom(external, port), Protocol: portmap.PCP})
			<-ctx.Done()
		},
	}
}

func TestPortMapping(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		hard, easy := w.Home(natsim.Random), w.Home(natsim.PortRestricted)
		config := startServer(w, hard)
		runAndExpect(w, config, expectedChecks{"port-mapping": "unknown"})

		// The server sees a port other than the mapped one, so the unsolicited probe is inconclusive.
		config.Router = newGrantingRouter(hard.Site().PublicAddr(), nil)
		expectText(w, runAndExpect(w, config, expectedChecks{"port-mapping": "ok granted", "firewall": "unknown"}), true, "nearly always directly")
		config.Router = newGrantingRouter(hard.Site().PublicAddr(), errors.New("remove it"))
		runAndExpect(w, config, expectedChecks{"port-mapping": "warn granted"})
		config.Router = newGrantingRouter(netip.MustParseAddr("100.64.0.2"), nil)
		runAndExpect(w, config, expectedChecks{"port-mapping": "warn behind-another-nat", "firewall": "unknown"})

		config.Router = &Router{
			Probe: func(ctx context.Context) ([]portmap.Mapping, error) { <-ctx.Done(); return nil, ctx.Err() },
			Keep:  func(ctx context.Context, _ uint16, _ *slog.Logger, _ func(portmap.Mapping)) { <-ctx.Done() },
		}
		runAndExpect(w, config, expectedChecks{"port-mapping": "warn unavailable"})
		config.Network = easy
		runAndExpect(w, config, expectedChecks{"port-mapping": "ok unavailable"})

		config.Router = newGrantingRouter(easy.Site().PublicAddr(), nil)
		runAndExpect(w, config, expectedChecks{"port-mapping": "ok granted", "firewall": "warn blocks-inbound"})
	})
}

// A sendBlockingHost is a host whose firewall rejects sends to some addresses.
type sendBlockingHost struct {
	*natsim.Host
	refuses func(to netip.AddrPort) bool
}

func (r sendBlockingHost) ListenUDP(local netip.AddrPort) (socket.Conn, error) {
	conn, err := r.Host.ListenUDP(local)
	return sendBlockingConn{conn, r.refuses}, err
}

type sendBlockingConn struct {
	socket.Conn
	refuses func(to netip.AddrPort) bool
}

func (c sendBlockingConn) Write(batch []socket.Packet) error {
	if c.refuses(batch[0].Remote) {
		return &net.OpError{Op: "write", Net: "udp", Err: syscall.EPERM}
	}
	return c.Conn.Write(batch)
}

func TestFirewall(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		machine := w.Home()
		config := startServer(w, machine)
		config.Port = 5000
		machine.Site().FirewallInbound()
		expectText(w, runAndExpect(w, config, expectedChecks{"firewall": "warn blocks-inbound"}), true, "ufw allow 5000/udp")
		machine.Site().FirewallInbound(natsim.UDP(5000))
		runAndExpect(w, config, expectedChecks{"firewall": "ok open"})

		config.Network = sendBlockingHost{machine, func(netip.AddrPort) bool { return true }}
		expectText(w, runAndExpect(w, config, expectedChecks{"firewall": "fail blocks-outbound", "server-udp": "fail unreachable"}), true, "allow out")
		config.Network = sendBlockingHost{machine, func(to netip.AddrPort) bool { return to.Port() != 3478 }}
		runAndExpect(w, config, expectedChecks{"firewall": "warn blocks-outbound", "server-udp": works})
	})
}

func TestRulesQuoteTheProgram(t *testing.T) {
	for _, c := range []struct {
		os, program string
		direction   direction
		expected    string
	}{
		{"windows", `C:\Jo's $x’\punch.exe`, inbound, `Inbound -Protocol UDP -Action Allow -Program 'C:\Jo''s $x’’\punch.exe'`},
		{"windows", `C:\punch.exe`, outbound, `Outbound -Protocol UDP -Action Allow -Program 'C:\punch.exe'`},
		{"darwin", "/Jo's $(x)/punch", inbound, `--unblockapp '/Jo'\''s $(x)/punch'`},
		{"darwin", "/a b/punch", outbound, `allow UDP for '/a b/punch'`},
	} {
		e := diagnosis{OS: c.os, Program: c.program}
		if rule := e.formatFirewallRule(c.direction); !strings.Contains(rule, c.expected) {
			t.Errorf("expected %s in %s", c.expected, rule)
		}
	}
}

func TestLoopbackServerCausesOnlyLoopbackTraffic(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		config := startServer(w, w.Machine)
		config.Server.Host = "localhost"
		config.Router = &Router{} // calling its nil functions would panic
		w.Tap(func(d natsim.Datagram) {
			if !d.To.Addr().IsLoopback() {
				w.T.Errorf("sent to %v", d.To)
			}
		})
		runAndExpect(w, config, expectedChecks{"server-udp": works, "mapping": "ok none", "firewall": "unknown"})
	})
}

func TestErrors(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		config := startServer(w, w.Machine)
		ctx, cancel := context.WithCancel(w.T.Context())
		time.AfterFunc(time.Millisecond, cancel)
		if _, err := Run(ctx, Config{Server: config.Server, Network: w.Home()}); !errors.Is(err, context.Canceled) {
			w.T.Errorf("after cancelling: %v", err)
		}
		config.Port = 3478
		if _, err := Run(w.T.Context(), config); err == nil || !strings.Contains(err.Error(), "open UDP port 3478") {
			w.T.Errorf("with a taken port: %v", err)
		}
	})
}

func TestJSONAlwaysHasEveryField(t *testing.T) {
	got, err := json.Marshal(Report{Checks: []Check{{Name: "mapping", Status: Unknown}}, Usable: true, Summary: "text"})
	if expected := `{"checks":[{"name":"mapping","status":"unknown","result":"","detail":"","advice":""}]}`; err != nil || string(got) != expected {
		t.Errorf("got %s, %v; expected %s", got, err, expected)
	}
}
