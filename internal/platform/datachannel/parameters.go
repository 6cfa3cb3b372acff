// Package datachannel describes one pre-negotiated, unordered, unreliable WebRTC data
// channel (RFC 8831), and implements the browser's side of it. Package native
// implements the side that is not a browser.
//
// The two sides exchange [Parameters] instead of SDP. A browser creates an offer and
// builds the answer from the other side's parameters, so it never parses text that a
// peer wrote.
package datachannel

import (
	"fmt"
	"net/netip"
	"strings"
)

const (
	// MaxMessageSize is the size in bytes of the largest message. It exceeds that of every link and TURN packet.
	MaxMessageSize = 2048
	// MaxCandidates is the largest number of candidates in [Parameters].
	MaxCandidates = 8
	// StreamID is the SCTP stream of the channel.
	StreamID = 0

	// The lengths of ICE credentials. The minimums are those of RFC 8839 §5.4, and the maximum is twice what browsers generate.
	minUfragLength, minPasswordLength, maxCredentialLength = 4, 22, 64

	iceCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
)

// A Role is a side's part in the DTLS handshake. The two sides must have different roles.
type Role uint8

// The roles.
const (
	DTLSClient Role = iota
	DTLSServer
)

// A Fingerprint is the SHA-256 hash of a DTLS certificate.
type Fingerprint = [32]byte

// Parameters describe one side of a channel.
type Parameters struct {
	// Ufrag and Password are the ICE credentials.
	Ufrag       string
	Password    string
	Fingerprint Fingerprint
	// Candidates are UDP addresses, the most preferred first.
	Candidates []netip.AddrPort
}

// Validate returns an error unless p can be written as SDP.
func (p Parameters) Validate() error {
	if err := validateCredential("ufrag", p.Ufrag, minUfragLength); err != nil {
		return err
	}
	if err := validateCredential("password", p.Password, minPasswordLength); err != nil {
		return err
	}
	if len(p.Candidates) > MaxCandidates {
		return fmt.Errorf("the data channel has %d candidates; expected at most %d", len(p.Candidates), MaxCandidates)
	}
	for _, candidate := range p.Candidates {
		if !IsUsableCandidate(candidate) {
			return fmt.Errorf("the ICE candidate %q is not a unicast address with a port and without a zone", candidate)
		}
	}
	return nil
}

func validateCredential(name, value string, minLength int) error {
	if len(value) < minLength || len(value) > maxCredentialLength || strings.Trim(value, iceCharacters) != "" {
		return fmt.Errorf("the ICE %s is not %d to %d characters of base64", name, minLength, maxCredentialLength)
	}
	return nil
}

// IsUsableCandidate reports whether candidate is a unicast address with a port and without a zone.
func IsUsableCandidate(candidate netip.AddrPort) bool {
	addr := candidate.Addr()
	return (addr.IsGlobalUnicast() || addr.IsLoopback()) && addr.Zone() == "" && candidate.Port() != 0
}
