package tunnel

import (
	"net/netip"
	"slices"
	"testing"
)

func FuzzParseSocketTable(f *testing.F) {
	f.Add("  sl  local_address rem_address\n 7: 0100007F:1720 00000000:0000 07\n", uint16(5920))
	f.Fuzz(func(t *testing.T, table string, port uint16) {
		if addresses := parseSocketTable(table, port); slices.Contains(addresses, netip.Addr{}) {
			t.Fatalf("%q gave %v; expected only valid addresses", table, addresses)
		}
	})
}
