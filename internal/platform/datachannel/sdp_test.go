package datachannel

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

const validPassword = "0123456789abcdefghij+/"

func TestParseCandidateAcceptsOnlyUDPAddresses(t *testing.T) {
	for attribute, expected := range map[string]string{
		"candidate:1 1 udp 1677729535 198.51.100.6 42601 typ srflx raddr 0.0.0.0 rport 0": "198.51.100.6:42601",
		"candidate:0 1 UDP 2122252543 2001:db8::2 9000 typ host":                          "[2001:db8::2]:9000",
		"candidate:2 1 udp 2113937151 0b1c2d3e.local 42601 typ host":                      "",
		"candidate:3 1 tcp 1518280447 192.168.1.2 9 typ host tcptype active":              "",
		"candidate:4 1 udp 2113937151 224.0.0.251 5353 typ host":                          "",
		"": "",
	} {
		candidate, _, ok := parseCandidate(attribute)
		if ok != (expected != "") || ok && candidate.String() != expected {
			t.Errorf("parseCandidate(%q) = %v, %v; expected %q", attribute, candidate, ok, expected)
		}
	}
}

func TestParseCandidateRecognizesServerReflexiveType(t *testing.T) {
	for candidateType, expected := range map[string]bool{"srflx": true, "host": false} {
		if _, isReflexive, _ := parseCandidate("candidate:1 1 udp 1 198.51.100.6 42601 typ " + candidateType); isReflexive != expected {
			t.Errorf("isReflexive = %v for the type %s", isReflexive, candidateType)
		}
	}
}

// FuzzAnswer checks that valid parameters survive as SDP, and add no line to it.
func FuzzAnswer(f *testing.F) {
	f.Add("abcd", validPassword, "198.51.100.6:1")
	f.Add("abcd\r\na=x", validPassword, "198.51.100.6:1")
	f.Add("abcd", validPassword, "[2001:db8::1%\na=x]:1")
	f.Fuzz(func(t *testing.T, ufrag, password, address string) {
		candidate, _ := netip.ParseAddrPort(address)
		remote := Parameters{ufrag, password, Fingerprint{1, 31: 0xff}, []netip.AddrPort{candidate}}
		if remote.Validate() != nil {
			return
		}
		sdp := formatAnswer(remote, "0", DTLSClient)
		parsed, mediaID, err := parseOffer(sdp)
		lines := slices.Collect(strings.Lines(sdp))
		_, _, hasCandidate := parseCandidate(lines[len(lines)-1])
		if err != nil || mediaID != "0" || parsed.Ufrag != ufrag || parsed.Password != password || parsed.Fingerprint != remote.Fingerprint ||
			len(lines) != 15 || !hasCandidate {
			t.Errorf("%+v became %+v with error %v, from:\n%s", remote, parsed, err, sdp)
		}
	})
}

func FuzzParseOffer(f *testing.F) {
	f.Add(formatAnswer(Parameters{Ufrag: "abcd", Password: validPassword}, "0", DTLSServer))
	f.Add("a=fingerprint:sha-256 00")
	f.Fuzz(func(t *testing.T, sdp string) {
		local, _, err := parseOffer(sdp)
		if candidate, _, ok := parseCandidate(sdp); ok {
			local.Candidates = append(local.Candidates, candidate)
		}
		if err == nil && local.Validate() != nil {
			t.Errorf("accepted %+v", local)
		}
	})
}
