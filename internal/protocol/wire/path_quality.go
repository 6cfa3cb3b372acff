package wire

// MaxExtraRelays caps [Offer].ExtraRelays: one that is in use and one on trial.
const MaxExtraRelays = 2

// A QualityProbe asks the joiner for a [QualityReport] on the same path. Only the host sends it.
// Its counts, and the report's, cover sealed packets with frames, probes and reports, modulo 2³².
type QualityProbe struct {
	// Micros is the host's clock.
	Micros uint64 `cbor:"1,keyasint,omitzero"`
	// SentCount is how many packets the host has sent on this path, including this one.
	SentCount uint32 `cbor:"2,keyasint,omitzero"`
	// RequestsCopies asks the joiner to send a copy of its data on this path, for a short time.
	RequestsCopies bool `cbor:"3,keyasint,omitzero"`
	// RequestsChecks asks the joiner to check all of the host's candidates again.
	RequestsChecks bool `cbor:"4,keyasint,omitzero"`
	// Nomination is set if the host has selected this path, and asks the joiner to select it too.
	Nomination *Nomination `cbor:"5,keyasint,omitzero"`
}

// A Nomination describes the host's selection of a path.
type Nomination struct {
	// IsPinned is true if the path was selected by measurement, so that a connectivity check
	// of another must not replace it while it works.
	IsPinned bool `cbor:"1,keyasint,omitzero"`
	// Impairment is why a pinned relay path replaced a direct one, or 0.
	Impairment Impairment `cbor:"2,keyasint,omitzero"`
}

// An Impairment is the way in which a path is worse than another.
type Impairment uint8

// The values of [Impairment].
const (
	ImpairmentLoss Impairment = 1 + iota
	ImpairmentDelay
)

// A QualityReport is the joiner's response to a [QualityProbe].
type QualityReport struct {
	// ProbeMicros and ProbeSentCount echo the probe.
	ProbeMicros    uint64 `cbor:"1,keyasint,omitzero"`
	ProbeSentCount uint32 `cbor:"2,keyasint,omitzero"`
	// Micros is the joiner's clock.
	Micros uint64 `cbor:"3,keyasint,omitzero"`
	// ReceivedCount and SentCount are the joiner's counts on this path, including the probe and this report.
	ReceivedCount uint32 `cbor:"4,keyasint,omitzero"`
	SentCount     uint32 `cbor:"5,keyasint,omitzero"`
	// ServerRTTMillis is the joiner's RTT to the server.
	ServerRTTMillis uint16 `cbor:"6,keyasint,omitzero"`
	// NoQualityRelaying forbids leaving a working direct path for a relay.
	NoQualityRelaying bool `cbor:"7,keyasint,omitzero"`
	// IsSelected is true if the joiner has selected this path.
	IsSelected bool `cbor:"8,keyasint,omitzero"`
}

// A RelayRoute is a relay and the transport by which both sides reach it.
type RelayRoute struct {
	Relay RelayID `cbor:"1,keyasint"`
	// IsStream is true for an allocation over TCP or TLS that is made although UDP works.
	IsStream bool `cbor:"2,keyasint,omitzero"`
}

// An ExtraRelay is an allocation besides that of [Offer].Relay. The host lists the routes, and the joiner repeats them.
type ExtraRelay struct {
	Route RelayRoute `cbor:"1,keyasint"`
	// RelayedAddr is the sender's relayed address, once it has one.
	RelayedAddr Addr `cbor:"2,keyasint,omitzero"`
}

// A RelayReport tells the server why a connection is relayed, for the operator's metrics.
type RelayReport struct {
	Link LinkID `cbor:"1,keyasint"`
	// Reason is the name of a reason code, such as "both_symmetric".
	Reason string `cbor:"2,keyasint"`
}
