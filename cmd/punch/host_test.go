package main

import (
	"maps"
	"net/netip"
	"strings"
	"testing"
)

func newHostCommand(properties map[string]string) *hostCommand {
	return &hostCommand{Server: pastedServer, UDP: []gameAddresses{{[]netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:5920")}}}, Name: "Friday night", Property: properties}
}

func TestPropertiesAreTrimmedLikeFilters(t *testing.T) {
	options, err := newHostCommand(map[string]string{" game mode ": " last one standing\r"}).buildOptions()
	if expected := map[string]string{"game mode": "last one standing", "port": "5920"}; err != nil || !maps.Equal(options.Properties, expected) {
		t.Errorf("got %q, %v; expected %q", options.Properties, err, expected)
	}
}

func TestPortPropertyIsReserved(t *testing.T) {
	if _, err := newHostCommand(map[string]string{"port ": "royal"}).buildOptions(); err == nil || !strings.Contains(err.Error(), "another key") {
		t.Errorf("a second port gives %v", err)
	}
}
