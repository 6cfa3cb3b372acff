package traversal

import (
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// answerBindingRequests advances s to now and answers its requests with externalPorts: one port for
// each socket, then one for the server's second port. Port 0 means no response. It returns the
// number of requests.
func answerBindingRequests(t *testing.T, s *MappingDetector, now time.Time, externalPorts [MappingSocketCount + 1]uint16) (requests int) {
	s.Advance(now, func(socket Socket, to netip.AddrPort, request []byte) {
		port := externalPorts[socket-1]
		requests++
		if to != serverAddr {
			port = externalPorts[MappingSocketCount]
		}
		if port != 0 && !s.Receive(now.Add(testRTT), bindingResponse(request, port)) {
			t.Errorf("Receive rejected the response for socket %d", socket)
		}
	})
	return requests
}

func newTestDetector(now time.Time) *MappingDetector {
	return NewMappingDetector(now, serverAddr, 3479, []Socket{1, 2, 3, 4}, []uint16{41000, 35000, 52000, 47000})
}

func TestMappingDetectorClassifiesNATs(t *testing.T) {
	for name, test := range map[string]struct {
		externalPorts [MappingSocketCount + 1]uint16
		expected      wire.NAT
	}{
		"preserves ports":                      {[...]uint16{41000, 35000, 52000, 47000, 41000}, wire.NAT{Mapping: wire.MappingEndpointIndependent}},
		"preserves ports, one in use":          {[...]uint16{41000, 1234, 52000, 47000, 0}, wire.NAT{Mapping: wire.MappingEndpointIndependent}},
		"preserves only the first flow's port": {[...]uint16{41000, 35000, 52000, 47000, 1234}, wire.NAT{Mapping: wire.MappingRandom}},
		"random but endpoint-independent":      {[...]uint16{9000, 61000, 2000, 30000, 9000}, wire.NAT{Mapping: wire.MappingEndpointIndependent}},
		"random, no second port":               {[...]uint16{9000, 61000, 2000, 30000, 0}, wire.NAT{Mapping: wire.MappingRandom, Inconclusive: true}},
		"sequential":                           {[...]uint16{2000, 2001, 2002, 2003, 2004}, wire.NAT{Mapping: wire.MappingSequential, Step: 1}},
		"sequential, no second port":           {[...]uint16{2000, 2001, 2002, 2003, 0}, wire.NAT{Mapping: wire.MappingSequential, Step: 1, Inconclusive: true}},
		"sequential with other traffic":        {[...]uint16{2000, 2006, 2010, 2030, 2032}, wire.NAT{Mapping: wire.MappingSequential, Step: 2}},
		"sequential, descending":               {[...]uint16{2030, 2024, 2021, 2012, 2009}, wire.NAT{Mapping: wire.MappingSequential, Step: -3}},
		"close but not monotonic":              {[...]uint16{2000, 2010, 2005, 2020, 2001}, wire.NAT{Mapping: wire.MappingRandom}},
	} {
		t.Run(name, func(t *testing.T) {
			now := time.Unix(1e9, 0)
			s := newTestDetector(now)
			answerBindingRequests(t, s, now, test.externalPorts)
			if _, known := s.NAT(now.Add(testRTT)); known != (test.externalPorts[MappingSocketCount] != 0) {
				t.Errorf("known after a round trip: %v", known)
			}
			test.expected.FirstPort, test.expected.LastPort = test.externalPorts[0], test.externalPorts[MappingSocketCount-1]
			if actual, known := s.NAT(now.Add(time.Second)); !known || actual != test.expected {
				t.Errorf("%+v (%v), expected %+v", actual, known, test.expected)
			}
		})
	}
}

func TestMappingDetectorRetransmitsOnlyUnansweredRequests(t *testing.T) {
	now := time.Unix(1e9, 0)
	s := newTestDetector(now)
	all := [...]uint16{2000, 2001, 2002, 2003, 2004}
	answerBindingRequests(t, s, now, [...]uint16{2000, 0, 2002, 2003, 2004})
	if _, known := s.NAT(now.Add(time.Hour)); known || s.Receive(now, bindingResponse(make([]byte, 20), 9)) {
		t.Error("NAT returned a result with a response missing, or Receive accepted an unknown transaction ID")
	}
	if early, due := answerBindingRequests(t, s, now.Add(bindingRetryInterval-1), all), answerBindingRequests(t, s, now.Add(bindingRetryInterval), all); early != 0 || due != 1 {
		t.Errorf("%d requests before the retry was due, and %d then", early, due)
	}
	if nat, _ := s.NAT(now.Add(time.Second)); nat.Mapping != wire.MappingSequential {
		t.Errorf("%+v", nat)
	}
}
