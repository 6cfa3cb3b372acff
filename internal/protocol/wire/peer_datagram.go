package wire

// MaxCandidates caps the addresses that an [Offer] may ask a peer to probe.
const MaxCandidates = 8

// A PeerControlDatagram is a control datagram between peers, for discovering and checking paths.
type PeerControlDatagram struct {
	// The receiver of a Ping returns it unchanged as a Pong, on the same path.
	Ping  *Ping  `cbor:"1,keyasint,omitzero"`
	Pong  *Ping  `cbor:"2,keyasint,omitzero"`
	Offer *Offer `cbor:"3,keyasint,omitzero"`
	// AckedRevision acknowledges the offer with this Revision.
	AckedRevision uint32 `cbor:"4,keyasint,omitzero"`

	QualityProbe  *QualityProbe  `cbor:"5,keyasint,omitzero"`
	QualityReport *QualityReport `cbor:"6,keyasint,omitzero"`
	// LossAlert tells the host that the joiner misses many of its packets.
	LossAlert bool `cbor:"7,keyasint,omitzero"`
}

// A Ping is a connectivity check. Its fields are opaque to the receiver.
type Ping struct {
	// Token is unique to one path, so that only a peer that receives on that path can validate it.
	Token  uint64 `cbor:"1,keyasint,omitzero"`
	Micros uint64 `cbor:"2,keyasint,omitzero"`
}

// An Offer is one side's complete traversal state. It replaces offers of lower Revision, and is
// retransmitted until acknowledged.
type Offer struct {
	Revision   uint32 `cbor:"1,keyasint"`
	Candidates []Addr `cbor:"2,keyasint,omitzero"`
	// NeedsRelay asks the peer to allocate too.
	NeedsRelay  bool           `cbor:"3,keyasint,omitzero"`
	RelayedAddr Addr           `cbor:"4,keyasint,omitzero"`
	Prediction  PortPrediction `cbor:"5,keyasint,omitzero"`
	// Relay identifies the relay of the current or planned allocation. The next field has the sender's RTT to
	// each relay.
	Relay     RelayID    `cbor:"6,keyasint,omitzero"`
	RelayRTTs []RelayRTT `cbor:"7,keyasint,omitzero"`
	// ExtraRelays has at most MaxExtraRelays elements.
	ExtraRelays []ExtraRelay `cbor:"8,keyasint,omitzero"`
	// Channel is set if the sender is a browser or has received a browser's offer, unless either side is relay-only.
	Channel *ChannelNegotiation `cbor:"9,keyasint,omitzero"`
}

// A ChannelNegotiation is one side's state in the negotiation of a WebRTC data channel.
type ChannelNegotiation struct {
	IsBrowser bool `cbor:"1,keyasint,omitzero"`
	// Attempt counts from 1. A browser starts each, and the other side follows.
	Attempt uint32 `cbor:"2,keyasint,omitzero"`
	// Parameters is set once the sender has gathered its candidates for Attempt.
	Parameters *ChannelParameters `cbor:"3,keyasint,omitzero"`
	// HasNoUDP is true if the sender's last gathering got no response from the server over UDP.
	HasNoUDP bool `cbor:"4,keyasint,omitzero"`
	// HasNoWebRTC is true if the sender cannot open a channel.
	HasNoWebRTC bool `cbor:"5,keyasint,omitzero"`
}

// ChannelParameters are one side's ICE credentials, the SHA-256 hash of its DTLS certificate, and its UDP candidates.
type ChannelParameters struct {
	Ufrag       string   `cbor:"1,keyasint"`
	Password    string   `cbor:"2,keyasint"`
	Fingerprint [32]byte `cbor:"3,keyasint"`
	Candidates  []Addr   `cbor:"4,keyasint,omitzero"`
}

// A PortPrediction is one side's progress in a round of port prediction.
type PortPrediction struct {
	// Round counts from 1. The host starts each, and the joiner follows.
	Round uint32 `cbor:"1,keyasint"`
	// NAT is set once the sender has detected its NAT's behaviour for this round.
	NAT NAT `cbor:"2,keyasint,omitzero"`
	// HolePunchSent is true once the sender has sent its hole-punch packets, so that incoming probes cannot cause a
	// mapping conflict.
	HolePunchSent bool `cbor:"3,keyasint,omitzero"`
}

// A NAT describes a NAT's port allocation, as measured from new sockets.
type NAT struct {
	Mapping Mapping `cbor:"1,keyasint"`
	// FirstPort is the first socket's external port. The next field is the most recent external port
	// observed, moved back by SkipCount steps.
	FirstPort uint16 `cbor:"2,keyasint"`
	LastPort  uint16 `cbor:"3,keyasint,omitzero"`
	// Step is the port increment for each new mapping of a [MappingSequential] NAT.
	Step int8 `cbor:"4,keyasint,omitzero"`
	// Inconclusive is true if the server's second port did not respond. A NAT that appears sequential or random may
	// then still be endpoint-independent.
	Inconclusive bool `cbor:"5,keyasint,omitzero"`
	// SkipCount is the number of a [MappingSequential] NAT's allocations after LastPort that are already in
	// the past. The peer aims a fixed distance ahead of LastPort, so this reduces the ports that the sender must open.
	SkipCount uint8 `cbor:"6,keyasint,omitzero"`
}

// A Mapping is how a NAT allocates the external port for a new destination.
type Mapping uint8

// The values of [Mapping]. All but the first are known as "symmetric".
const (
	MappingEndpointIndependent Mapping = 1 + iota // the same for every destination (RFC 4787: endpoint-independent)
	MappingSequential
	MappingRandom
)
