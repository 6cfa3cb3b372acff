package daemon

import (
	"strings"
	"testing"
)

func TestHostFlag(t *testing.T) {
	for text, expected := range map[string]Host{
		"":                        "",
		"play.example":            "play.example",
		"\t\"Play.Example.\"\r\n": "play.example.",
		"https://play.example/":   "play.example",
		"1st_relay":               "1st_relay",
		"192.0.2.1":               "192.0.2.1",
		"[2001:DB8::1]":           "2001:db8::1",
	} {
		var actual Host
		if err := actual.UnmarshalText([]byte(text)); err != nil || actual != expected {
			t.Errorf("%q read as %q, %v; expected %q", text, actual, err, expected)
		}
	}
	for _, text := range []string{
		"play.example:3478", "play.example/path", "a b", "a..b", "192.0.2", "192.0.2.256", "3478",
		"0.0.0.0", "::", "224.0.0.1", "fe80::1%eth0", strings.Repeat("a", 254),
	} {
		if err := new(Host).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%q: error %v, expected one that quotes it", text, err)
		}
	}
}

func TestIPFlag(t *testing.T) {
	var ip IP
	if err := ip.UnmarshalText([]byte(" [2001:DB8::1]\r")); err != nil || ip.String() != "2001:db8::1" {
		t.Errorf("got %v, %v", ip, err)
	}
	for _, text := range []string{"relay.example", "203.0.113.7:3478"} {
		expectError(t, ip.UnmarshalText([]byte(text)), "is not an IP address; give one")
	}
}

func TestHostPortFlag(t *testing.T) {
	for text, expected := range map[string]HostPort{
		"":                                      "",
		"relay.example":                         "relay.example:3478",
		"'Relay.Example:4000'\r":                "relay.example:4000",
		"2001:db8::1":                           "[2001:db8::1]:3478",
		"[2001:db8::1]":                         "[2001:db8::1]:3478",
		"[2001:db8::1]:4000":                    "[2001:db8::1]:4000",
		"turn:relay.example":                    "relay.example:3478",
		"TURN://192.0.2.1:4000":                 "192.0.2.1:4000",
		"turn:relay.example:4000?transport=udp": "relay.example:4000",
		"turn://relay.example:4000/":            "relay.example:4000",
		"turn:4000":                             "turn:4000",
	} {
		var actual HostPort
		if err := actual.UnmarshalText([]byte(text)); err != nil || actual != expected {
			t.Errorf("%q read as %q, %v; expected %q", text, actual, err, expected)
		}
	}
	for text, cause := range map[string]string{
		":3478":                    "no host",
		"3478":                     "not a host name",
		"0.0.0.0:3478":             "not an address that others can reach",
		"relay.example:":           "not a port",
		"relay.example:0":          "not a port",
		"turns:relay.example:5349": "not a host name",
	} {
		if err := new(HostPort).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: error %v, expected one with %q", text, err, cause)
		}
	}
}

func FuzzHostFlags(f *testing.F) {
	f.Add("turn:[2001:db8::1]:4000")
	f.Add("Play.Example")
	f.Fuzz(func(t *testing.T, text string) {
		var host, sameHost Host
		if host.UnmarshalText([]byte(text)) == nil && (sameHost.UnmarshalText([]byte(host)) != nil || sameHost != host) {
			t.Fatalf("%q read as %q, and that as %q", text, host, sameHost)
		}
		var address, sameAddress HostPort
		if address.UnmarshalText([]byte(text)) == nil && (sameAddress.UnmarshalText([]byte(address)) != nil || sameAddress != address) {
			t.Fatalf("%q read as %q, and that as %q", text, address, sameAddress)
		}
	})
}
