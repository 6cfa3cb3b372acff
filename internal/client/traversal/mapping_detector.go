package traversal

import (
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// MappingSocketCount is the number of new sockets that a [MappingDetector] needs.
	MappingSocketCount   = 4
	bindingRetryInterval = 150 * time.Millisecond
	// maxPortGap is the largest difference between the external ports of consecutive sockets that
	// still counts as sequential allocation, since other traffic uses ports in between.
	maxPortGap = 100
)

// A MappingDetector classifies a NAT's mapping behaviour (RFC 5780) by sending STUN Binding requests from
// new sockets. One server port is enough to classify most NATs. A response from the second port
// makes the result certain.
type MappingDetector struct {
	samples          []mappingSample
	secondPortSample *mappingSample
	nextSendAt       time.Time
	// secondPortDeadline is when to stop waiting for the second port; zero until the first
	// response.
	startedAt, secondPortDeadline time.Time
}

// A mappingSample is one Binding transaction. externalPort is 0 until its response arrives.
type mappingSample struct {
	socket                  Socket
	localPort, externalPort uint16
	server                  netip.AddrPort
	binding                 turn.Binding
}

// NewMappingDetector returns a detector that sends from sockets, whose local ports are ports, to server.
// Unless secondPort is 0, the first socket also sends to that port of the server.
func NewMappingDetector(now time.Time, server netip.AddrPort, secondPort uint16, sockets []Socket, ports []uint16) *MappingDetector {
	s := &MappingDetector{startedAt: now, nextSendAt: now}
	for i, socket := range sockets {
		s.samples = append(s.samples, mappingSample{socket: socket, localPort: ports[i], server: server, binding: turn.NewBinding()})
	}
	if secondPort != 0 {
		s.secondPortSample = &mappingSample{socket: sockets[0], server: netip.AddrPortFrom(server.Addr(), secondPort), binding: turn.NewBinding()}
	}
	return s
}

// allSamples iterates over the samples in the order in which their requests are sent.
func (s *MappingDetector) allSamples(yield func(*mappingSample) bool) {
	for i := range s.samples {
		if !yield(&s.samples[i]) {
			return
		}
	}
	if s.secondPortSample != nil {
		yield(s.secondPortSample)
	}
}

// Advance passes each unanswered request to send if a transmission is due at now, and returns the
// time of the next one.
func (s *MappingDetector) Advance(now time.Time, send func(Socket, netip.AddrPort, []byte)) time.Time {
	if !now.Before(s.nextSendAt) {
		s.nextSendAt = now.Add(bindingRetryInterval)
		for sample := range s.allSamples {
			if sample.externalPort == 0 {
				send(sample.socket, sample.server, sample.binding.Request())
			}
		}
	}
	return s.nextSendAt
}

// Receive reports whether packet is the STUN response to one of the requests, and records it if so.
func (s *MappingDetector) Receive(now time.Time, packet []byte) bool {
	for sample := range s.allSamples {
		if mapped, ok := sample.binding.ParseResponse(packet); ok {
			sample.externalPort = mapped.Port()
			if s.secondPortDeadline.IsZero() {
				s.secondPortDeadline = now.Add(now.Sub(s.startedAt) + bindingRetryInterval)
			}
			return true
		}
	}
	return false
}

// NAT returns the classification. It returns false while a response is outstanding; that of the
// second port is awaited only until its deadline.
func (s *MappingDetector) NAT(now time.Time) (wire.NAT, bool) {
	for sample := range s.allSamples {
		if sample.externalPort == 0 && (sample != s.secondPortSample || now.Before(s.secondPortDeadline)) {
			return wire.NAT{}, false
		}
	}
	nat := wire.NAT{FirstPort: s.samples[0].externalPort, LastPort: s.samples[len(s.samples)-1].externalPort}
	nat.Inconclusive = s.secondPortSample == nil || s.secondPortSample.externalPort == 0
	preservedCount := 0
	for _, sample := range s.samples {
		if sample.externalPort == sample.localPort {
			preservedCount++
		}
	}
	switch step := s.portStep(); {
	// A port-preserving NAT may change one port, if that port was already in use.
	case nat.Inconclusive && preservedCount >= len(s.samples)-1, !nat.Inconclusive && s.secondPortSample.externalPort == nat.FirstPort:
		nat.Mapping, nat.Inconclusive = wire.MappingEndpointIndependent, false
	case step != 0:
		nat.Mapping, nat.Step = wire.MappingSequential, int8(step)
	default:
		nat.Mapping = wire.MappingRandom
	}
	return nat, true
}

// portStep returns the increment of a sequential NAT, which may be negative, or 0 if the ports are
// not sequential.
func (s *MappingDetector) portStep() int {
	step := 0
	for i := 1; i < len(s.samples); i++ {
		gap := int(s.samples[i].externalPort) - int(s.samples[i-1].externalPort)
		if gap == 0 || gap > maxPortGap || gap < -maxPortGap || gap*step < 0 {
			return 0
		}
		for gap != 0 { // Euclid's algorithm, which keeps the gaps' common sign
			step, gap = gap, step%gap
		}
	}
	return step
}
