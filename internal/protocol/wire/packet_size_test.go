package wire

import (
	"math"
	"net/netip"
	"slices"
	"testing"
)

// Control datagrams are never segmented.
func TestLargestOfferFitsInBasePacket(t *testing.T) {
	addr := Addr{netip.MustParseAddrPort("[2001:db8::1]:65535")}
	nat := NAT{Mapping: MappingRandom, FirstPort: math.MaxUint16, LastPort: math.MaxUint16, Step: math.MinInt8, Inconclusive: true, SkipCount: math.MaxUint8}
	offer := Offer{
		Revision: math.MaxUint32, Candidates: slices.Repeat([]Addr{addr}, MaxCandidates), NeedsRelay: true, RelayedAddr: addr,
		Prediction: PortPrediction{Round: math.MaxUint16, NAT: nat, HolePunchSent: true},
		Relay:      math.MaxUint32, RelayRTTs: slices.Repeat([]RelayRTT{{math.MaxUint32, UnusableRTT}}, MaxRelays),
	}
	size := FinishSize + SealedHeaderSize + len(Encode(PeerControlDatagram{Offer: &offer, AckedRevision: math.MaxUint32})) + SealedTagSize
	t.Logf("%d bytes", size)
	if size > BasePacket {
		t.Errorf("the datagram has %d bytes; expected at most %d", size, BasePacket)
	}
}
