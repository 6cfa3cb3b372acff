package wire

import (
	"encoding/binary"
	"iter"
	"math"
	"time"
)

// A landmark is a relay or a signaling server to which players measure their RTT. Two
// players' RTTs to the same landmarks bound the RTT between them.

const (
	// MaxLandmarks is how many landmarks a client measures, including its own server.
	MaxLandmarks = 32
	// MaxListedLandmarks is how many of a host's RTTs its listing has.
	MaxListedLandmarks = 8
	// landmarkRTTSize is the length of one entry of an [RTTVector].
	landmarkRTTSize = 6
)

// A LandmarkList is the response to ClientMessage.LandmarkRequest.
type LandmarkList struct {
	// Server identifies the sender, to which the client's link measures the RTT.
	Server LandmarkID `cbor:"1,keyasint,omitzero"`
	// Addresses has the HOST:PORT of each other landmark.
	Addresses []string `cbor:"2,keyasint,omitempty"`
}

// A LandmarkID identifies a landmark. It is zero for a server that is not part of a cluster.
type LandmarkID uint32

// NewLandmarkID returns the identifier of the landmark at address, which is HOST:PORT.
func NewLandmarkID(address string) LandmarkID { return LandmarkID(RelayGrant{Address: address}.ID()) }

// An RTTVector has one player's RTTs to landmarks: to its server, and then to the others from the nearest.
// Each entry is a 4-byte [LandmarkID] and 2 bytes of milliseconds.
type RTTVector []byte

// Append returns v with an entry for rtt to the landmark id.
func (v RTTVector) Append(id LandmarkID, rtt time.Duration) RTTVector {
	v = binary.BigEndian.AppendUint32(v, uint32(id))
	return binary.BigEndian.AppendUint16(v, uint16(min(rtt.Round(time.Millisecond).Milliseconds(), math.MaxUint16)))
}

// Len returns the number of entries.
func (v RTTVector) Len() int { return len(v) / landmarkRTTSize }

// Truncate returns a copy of the first entryCount entries of v.
func (v RTTVector) Truncate(entryCount int) RTTVector {
	return append(RTTVector(nil), v[:min(v.Len(), entryCount)*landmarkRTTSize]...)
}

// All yields each entry's landmark and RTT.
func (v RTTVector) All() iter.Seq2[LandmarkID, time.Duration] {
	return func(yield func(LandmarkID, time.Duration) bool) {
		for rest := v; len(rest) >= landmarkRTTSize; rest = rest[landmarkRTTSize:] {
			if !yield(LandmarkID(binary.BigEndian.Uint32(rest)), time.Duration(binary.BigEndian.Uint16(rest[4:]))*time.Millisecond) {
				return
			}
		}
	}
}

// Find returns the RTT to the landmark id, and whether v has one.
func (v RTTVector) Find(id LandmarkID) (time.Duration, bool) {
	for entryID, rtt := range v.All() {
		if entryID == id {
			return rtt, true
		}
	}
	return 0, false
}
