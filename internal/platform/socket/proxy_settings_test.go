package socket

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
)

// scutilOutput has the layout of "scutil --proxy".
const scutilOutput = `<dictionary> {
  ExceptionsList : <array> {
    0 : *.local
    1 : 169.254/16
  }
  ExcludeSimpleHostnames : 1
  HTTPEnable : 1
  HTTPPort : 80
  HTTPProxy : plain.test
  HTTPSEnable : 1
  HTTPSPort : 3129
  HTTPSProxy : secure.test
  SOCKSEnable : 1
  SOCKSPort : 1081
  SOCKSProxy : 2001:db8::1
  __SCOPED__ : <dictionary> {
    en1 : <dictionary> {
      ExceptionsList : <array> {
        0 : *
      }
      HTTPSProxy : scoped.test
    }
  }
}
`

func TestSystemProxySettingsSelectProxy(t *testing.T) {
	const server, none = "play.example.test:3478", "<nil>"
	windows := parseWindowsProxy("proxy.test:8080", "*.Corp.test; 192.0.2.*;[2001:db8::2];exact.test:443;<local>")
	macOS := parseScutilProxy(scutilOutput)
	for _, c := range []struct {
		settings          proxySettings
		address, expected string
	}{
		{windows, server, "http://proxy.test:8080"},
		{windows, "game.corp.TEST:1", none},
		{windows, "192.0.2.7:1", none},
		{windows, "[2001:db8::2]:1", none},
		{windows, "[2001:db8::3]:1", "http://proxy.test:8080"},
		{windows, "exact.test:443", none},
		{windows, "exact.test:3478", "http://proxy.test:8080"},
		{windows, "intranet:1", none},
		{parseWindowsProxy("http=a:1;HTTPS=b:2;socks=c:3", ""), server, "http://b:2"},
		{parseWindowsProxy("http=a:1 socks=c:3", ""), server, "socks5://c:3"},
		{parseWindowsProxy("ftp=f:1;http=http://a:1", ""), server, "http://a:1"},
		{parseWindowsProxy("ftp=f:1;socks=", ""), server, none},
		{macOS, server, "http://secure.test:3129"},
		{macOS, "printer.local:1", none},
		{macOS, "169.254.3.4:1", none},
		{macOS, "intranet:1", none},
		{parseScutilProxy(strings.Replace(scutilOutput, "HTTPSEnable : 1", "HTTPSEnable : 0", 1)), server, "socks5://[2001:db8::1]:1081"},
		{parseScutilProxy(strings.ReplaceAll(scutilOutput, "Enable : 1", "Enable : 0")), server, none},
		{parseScutilProxy(""), server, none},
	} {
		if actual, err := c.settings.selectProxy(c.address); err != nil || fmt.Sprint(actual) != c.expected {
			t.Errorf("%+v for %s: got %v, %v; expected %s", c.settings, c.address, actual, err, c.expected)
		}
	}
}

func FuzzParseProxySettings(f *testing.F) {
	f.Add(scutilOutput)
	f.Add("https=a:1;socks=b;<local>;10/8")
	f.Fuzz(func(t *testing.T, text string) {
		for _, settings := range []proxySettings{parseScutilProxy(text), parseWindowsProxy(text, text)} {
			if via, _ := settings.selectProxy("play.test:1"); via != nil && proxyPorts[via.Scheme] == "" {
				t.Errorf("selected %v, which cannot be dialled", via)
			}
		}
	})
}

// loopbackNetwork resolves every name to 127.0.0.1.
type loopbackNetwork struct{ Network }

func (loopbackNetwork) Lookup(context.Context, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
}

func TestFailingProxyVariableLeavesDirectTCP(t *testing.T) {
	closing := serveTCP(t, false, func(net.Conn) {})
	unresponsive := serveTCP(t, false, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	server := fmt.Sprint("play.test:", serveTCP(t, true, echoStream).Port())
	clearProxyVariables(t)
	for _, proxy := range []string{"ftp://proxy.test", closing.String(), unresponsive.String()} {
		t.Setenv("HTTPS_PROXY", proxy)
		dialer := must(NewDialer(System, ""))
		dialer.Network = loopbackNetwork{System}
		conn, err := dialer.Dial(t.Context(), server, true)
		if err != nil {
			t.Fatalf("HTTPS_PROXY=%s: %v", proxy, err)
		}
		conn.Close()
	}
	if _, err := must(NewDialer(loopbackNetwork{System}, closing.String())).Dial(t.Context(), server, true); err == nil {
		t.Error("a configured proxy was bypassed")
	}
}
