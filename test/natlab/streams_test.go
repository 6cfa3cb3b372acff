//go:build lab && linux

package natlab

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const (
	streamEchoTarget = 1200 * time.Millisecond

	anyUDP       = "meta l4proto udp"
	tcpExcept443 = "tcp dport != 443"
)

func TestNoUDP(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ host, joiner []string }{
		"joiner":          {joiner: []string{anyUDP}},
		"host":            {host: []string{anyUDP}},
		"joiner-443-only": {joiner: []string{anyUDP, tcpExcept443}},
		"both-443-only":   {host: []string{anyUDP, tcpExcept443}, joiner: []string{anyUDP, tcpExcept443}},
	} {
		t.Run(name, func(t *testing.T) {
			lab := New(t)
			behind := func(blocks []string) *Machine {
				site := lab.Site(PortRestricted)
				for _, match := range blocks {
					site.Router.Block(match)
				}
				return site.Machine()
			}
			match := lab.Server("--tls-listen", ":443").Host(behind(c.host)).Join(behind(c.joiner))
			recordTime(t, "first echo", match.FirstEcho(), streamEchoTarget)
			match.ExpectPath(Relay)
		})
	}
}

// startSOCKS and startHTTPProxy return the URL of a proxy on the machine.
func startSOCKS(t *testing.T, m *Machine) string {
	addr := netip.AddrPortFrom(m.IPv4, 1080)
	m.Start(testenv.NeedProgram(t, "microsocks"), "-i", m.IPv4.String(), "-p", fmt.Sprint(addr.Port()))
	m.AwaitTCP(addr)
	return "socks5://" + addr.String()
}

// Like most, the HTTP proxy connects only to port 443.
func startHTTPProxy(t *testing.T, m *Machine) string {
	addr := netip.AddrPortFrom(m.IPv4, 8888)
	config := fmt.Sprintf("Listen %v\nPort %d\nConnectPort 443\nMaxClients 20\nTimeout 600\n", m.IPv4, addr.Port())
	m.Start(testenv.NeedProgram(t, "tinyproxy"), "-d", "-c", m.WriteFile("tinyproxy.conf", config))
	m.AwaitTCP(addr)
	return "http://" + addr.String()
}

// proxiedOffice returns a machine whose only way out is a proxy, and its URL.
func proxiedOffice(t *testing.T, lab *Lab, start func(*testing.T, *Machine) string) (*Machine, string) {
	office := lab.Site(PortRestricted)
	player, proxy := office.Machine(), office.Machine()
	office.Router.Block(fmt.Sprint("ip saddr != ", proxy.IPv4))
	return player, start(t, proxy)
}

func TestGameThroughProxyOnly(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start    func(*testing.T, *Machine) string
		variable string // or else the flag
	}{
		"socks-flag":       {startSOCKS, ""},
		"socks-ALL_PROXY":  {startSOCKS, "ALL_PROXY"},
		"http-flag":        {startHTTPProxy, ""},
		"http-HTTPS_PROXY": {startHTTPProxy, "HTTPS_PROXY"},
	} {
		t.Run(name, func(t *testing.T) {
			lab := New(t)
			joiner, proxy := proxiedOffice(t, lab, c.start)
			args := []string{"--proxy", proxy}
			if c.variable != "" {
				joiner.Env, args = []string{c.variable + "=" + proxy}, nil
			}
			match := lab.Server("--tls-listen", ":443").Host(lab.Site(PortRestricted).Machine()).Join(joiner, args...)
			recordTime(t, "first echo", match.FirstEcho(), streamEchoTarget)
			match.ExpectPath(Relay)
		})
	}
}

func TestUDPReturns(t *testing.T) {
	t.Parallel()
	for path, nat := range routes {
		t.Run(string(path), func(t *testing.T) {
			t.Parallel()
			lab := New(t)
			office := lab.Site(nat)
			office.Router.Block(anyUDP)
			match := lab.Server().Host(lab.Site(nat).Machine()).Join(office.Machine())
			match.ExpectPath(Relay)
			onTCP := func() bool {
				before := office.TCPBytes()
				volume := match.Play(50)
				return office.TCPBytes()-before >= volume/2
			}
			if !onTCP() {
				t.Fatal("UDP is blocked, yet the game is not on TCP")
			}

			recordTime(t, "gap", match.Gap(func() {
				office.Router.Unblock()
				returned := time.Now()
				for onTCP() {
					if time.Since(returned) > WaitTimeout {
						t.Fatalf("still on TCP %v after UDP returned", WaitTimeout)
					}
				}
				recordTime(t, "off TCP", time.Since(returned), noTarget)
			}), noTarget)
			match.ExpectPath(path)
		})
	}
}
