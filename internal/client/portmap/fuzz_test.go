package portmap

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"unicode"
)

var fuzzClaim = mappingRequest{internalPort: 5000, nonce: [12]byte([]byte("twelve bytes"))}

func fromHex(text string) []byte {
	packet, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return packet
}

func FuzzPCP(f *testing.F) {
	granted := slices.Concat(fromHex("02810000 000004b0 00000001"), make([]byte, 12), fuzzClaim.nonce[:],
		fromHex("11000000 1388 1389 00000000000000000000ffff cb007107"))
	if l, err := fuzzClaim.parsePCPMap(granted); err != nil || l.external.String() != "203.0.113.7:5001" || l.lifetime != leaseTime {
		f.Fatalf("got %v, error %v", l, err)
	}
	for size := range len(granted) + 1 {
		f.Add(granted[:size])
	}
	f.Add(bytes.Replace(granted, []byte("twelve"), []byte("eleven"), 1))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if _, err := fuzzClaim.parsePCPMap(packet); err == nil &&
			(packet[3] != 0 || !bytes.Equal(packet[:2], granted[:2]) || !bytes.Equal(packet[24:37], granted[24:37]) || !bytes.Equal(packet[40:42], granted[40:42])) {
			t.Errorf("took %x, which does not grant our request", packet)
		}
	})
}

func FuzzNATPMP(f *testing.F) {
	f.Add(fromHex("0080 0000 00000001 cb007107"))
	f.Add(fromHex("0081 0000 00000001 1388 1389 000004b0"))
	f.Add(fromHex("0081 0000 00000001 1387 1389 000004b0"))
	f.Add(fromHex("0081 0002"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if _, err := parsePMPAddress(packet); err == nil && !bytes.HasPrefix(packet, fromHex("00800000")) {
			t.Errorf("took %x for an address", packet)
		}
		if _, err := fuzzClaim.parsePMPMap(packet); err == nil && (!bytes.HasPrefix(packet, fromHex("00810000")) || !bytes.HasPrefix(packet[8:], fromHex("1388"))) {
			t.Errorf("took %x for our mapping", packet)
		}
	})
}

func FuzzUPnP(f *testing.F) {
	f.Add(searchResponse(homeLocation.String()))
	f.Add([]byte(description))
	f.Add([]byte(soapFault(718)))
	f.Add([]byte("<\u009b\x1b[2J>"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if location, _, err := home.parseSearchResponse(netip.Prefix{}, home.addr, data); err == nil && location.Hostname() != "192.168.1.1" {
			t.Errorf("took the location %v", location)
		}
		services, descriptionErr := home.parseDescription(data, homeLocation)
		for i, s := range services {
			if s.control.Hostname() != "192.168.1.1" || !slices.Contains(connectionServices, s.kind) || i >= maxServices {
				t.Errorf("took service %d, %q at %v", i, s.kind, s.control)
			}
		}
		_, soapErr := parseSOAP(200, data)
		for _, err := range []error{descriptionErr, soapErr} {
			if err != nil && strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("the error %q is unfit for a terminal", err)
			}
		}
	})
}
