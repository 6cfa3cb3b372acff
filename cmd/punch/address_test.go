package main

import (
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

func TestGameAddress(t *testing.T) {
	for text, expected := range map[string]string{
		"5920":                  "127.0.0.1:5920",
		":0":                    "127.0.0.1:0",
		"localhost:5920":        "127.0.0.1:5920",
		"\t\"192.0.2.1:1\"\r\n": "192.0.2.1:1",
		"udp://192.0.2.1:5920":  "192.0.2.1:5920",
		"[::1]:65535":           "[::1]:65535",
	} {
		var got gameAddress
		if err := got.UnmarshalText([]byte(text)); err != nil || got.String() != expected {
			t.Errorf("%q read as %v, %v; expected %s", text, got, err, expected)
		}
	}
	for _, text := range []string{"", "127.0.0.1", "::1", "127.0.0.1:", "65536", "-1", "127.0.0.1:domain"} {
		if err := new(gameAddress).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), "give HOST:PORT") {
			t.Errorf("%q: error %v", text, err)
		}
	}
}

func TestPortFlagsAreRepeatableAndAcceptRanges(t *testing.T) {
	var cli commands
	_, err := newParser(&cli).Parse([]string{"host", "--tcp", "5154", "--udp", "28785", "--udp", "28786", "--udp", " localhost:2302 – 2304", "--tcp=[::1]:65534-65535,80"})
	expected := "127.0.0.1:28785-28786 (UDP), 127.0.0.1:2302-2304 (UDP), 127.0.0.1:5154 (TCP), [::1]:65534-65535 (TCP), 127.0.0.1:80 (TCP)"
	if ports := formatPorts(cli.Host.listPorts()); err != nil || ports != expected {
		t.Errorf("the ports are %s, %v; expected %s", ports, err, expected)
	}
	for text, cause := range map[string]string{"9-8": "rising order", "1-65": "at most 64 ports", "9-": "FIRST-LAST", "9-10-11": "FIRST-LAST", "-9": "not a port"} {
		if err := new(gameAddresses).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: error %v; expected one with %q", text, err, cause)
		}
	}
}

func FuzzGameAddresses(f *testing.F) {
	f.Add("2302-2306")
	f.Add("65535–65535")
	f.Fuzz(func(t *testing.T, ports string) {
		var flag gameAddresses
		if strings.ContainsAny(ports, ":/") || flag.UnmarshalText([]byte("127.0.0.1:"+ports)) != nil { // no host name is resolved
			return
		}
		for index, address := range flag.addresses {
			if index >= tunnel.MaxPorts || int(address.Port()) != int(flag.addresses[0].Port())+index {
				t.Fatalf("%q read as %v", ports, flag.addresses)
			}
		}
	})
}
