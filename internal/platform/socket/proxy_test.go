package socket

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseProxy(t *testing.T) {
	for text, expected := range map[string]string{
		"proxy.test:3128":             "http://proxy.test:3128",
		"SOCKS5://proxy.test/":        "socks5://proxy.test:1080",
		"socks://proxy.test:9050/":    "socks5://proxy.test:9050",
		"https://me:p%2Fw@[::1]":      "https://me:p%2Fw@[::1]:443",
		"me:p@ssword@proxy.test:8080": "http://me:p%40ssword@proxy.test:8080",
	} {
		if got, err := ParseProxy(" " + text + "\r\n"); err != nil || got.String() != expected {
			t.Errorf("%q: got %v, %v; expected %s", text, got, err, expected)
		}
	}
	for _, text := range []string{
		"", "socks4://me:hunter2@proxy.test", "http://me:hunter2@", "http://me:hunter2", "me:hunter2%@proxy.test",
		"http://me:1/hunter2@proxy.test", "http://me:2#hunter2@proxy.test", "hunter2://proxy.test", "me:hunter2@proxy.test:99999",
	} {
		if _, err := ParseProxy(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzParseProxy(f *testing.F) {
	f.Add("socks5://me:hunter2@[::1]:1080")
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := ParseProxy(text); err == nil {
			if _, _, err := splitAddress(parsed.Host); err != nil || proxyPorts[parsed.Scheme] == "" {
				t.Errorf("accepted %v, which cannot be dialled", parsed)
			}
		}
	})
}

func clearProxyVariables(t *testing.T) {
	for _, name := range []string{"https_proxy", "all_proxy", "http_proxy", "no_proxy"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToUpper(name), "")
	}
}

func TestProxyFromEnvironment(t *testing.T) {
	const server = "play.example.test:3478"
	for _, c := range []struct{ environment, address, expected string }{
		{"", server, "<nil> <nil>"},
		{"http_proxy=c", server, "http://c:80 <nil>"},
		{"HTTP_PROXY=c all_proxy=socks5h://b", server, "socks5h://b:1080 <nil>"},
		{"ALL_PROXY=b HTTPS_PROXY=a:1", server, "http://a:1 <nil>"},
		{"ALL_PROXY=b NO_PROXY=.example.test", server, "<nil> <nil>"},
		{"ALL_PROXY=b no_proxy=other.test,192.0.2.0/24", "192.0.2.1:443", "<nil> <nil>"},
		{"ALL_PROXY=b NO_PROXY=Example.Test", "PLAY.example.test:3478", "<nil> <nil>"},
		{"ALL_PROXY=b NO_PROXY=*.example.test:3478", server, "<nil> <nil>"},
		{"ALL_PROXY=b NO_PROXY=[2001:db8::1]:443", "[2001:db8::1]:443", "<nil> <nil>"},
		{"ALL_PROXY=b NO_PROXY=*", server, "<nil> <nil>"},
		{"ALL_PROXY=b NO_PROXY=ample.test,,example.test:443", server, "http://b:80 <nil>"},
		{"ALL_PROXY=b", "127.0.0.1:3478", "<nil> <nil>"},
		{"ALL_PROXY=b", "[::1]:3478", "<nil> <nil>"},
		{"ALL_PROXY=b", "localhost:3478", "<nil> <nil>"},
		{"HTTPS_PROXY=ftp://a all_proxy=socks://b:1/", server, "socks5://b:1 <nil>"},
		{"ALL_PROXY=ftp://me:hunter2@b", server, "<nil> ALL_PROXY: " + errProxyScheme.Error()},
	} {
		t.Run(c.environment, func(t *testing.T) {
			clearProxyVariables(t)
			for setting := range strings.FieldsSeq(c.environment) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			// Windows does not tell the cases of a variable's name apart.
			if got := fmt.Sprint(ProxyFromEnvironment(c.address)); !strings.EqualFold(got, c.expected) {
				t.Errorf("got %s, expected %s", got, c.expected)
			}
		})
	}
}
