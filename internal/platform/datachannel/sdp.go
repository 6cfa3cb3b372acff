package datachannel

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// maxCandidatePriority is that of a host candidate of component 1 (RFC 8445 §5.1.2.1).
const maxCandidatePriority = 126<<24 | 65535<<8 | 255

// parseOffer returns the credentials, the fingerprint and the media identifier in sdp, a browser's own offer.
func parseOffer(sdp string) (local Parameters, mediaID string, err error) {
	hasFingerprint := false
	for line := range strings.Lines(sdp) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		switch name {
		case "a=ice-ufrag":
			local.Ufrag = value
		case "a=ice-pwd":
			local.Password = value
		case "a=mid":
			mediaID = value
		case "a=fingerprint":
			algorithm, digits, _ := strings.Cut(value, " ")
			hash, err := hex.DecodeString(strings.ReplaceAll(digits, ":", ""))
			if err == nil && strings.EqualFold(algorithm, "sha-256") && len(hash) == len(local.Fingerprint) {
				local.Fingerprint, hasFingerprint = Fingerprint(hash), true
			}
		}
	}
	if !hasFingerprint {
		return Parameters{}, "", errors.New("the browser's offer has no SHA-256 fingerprint")
	}
	return local, mediaID, local.Validate()
}

// parseCandidate returns the address in attribute, an SDP candidate (RFC 8839 §5.1). ok is
// false if the candidate is not UDP, or has an mDNS name in place of an address.
func parseCandidate(attribute string) (candidate netip.AddrPort, isReflexive, ok bool) {
	fields := strings.Fields(attribute)
	if len(fields) < 8 || !strings.EqualFold(fields[2], "udp") {
		return netip.AddrPort{}, false, false
	}
	candidate, err := netip.ParseAddrPort(net.JoinHostPort(fields[4], fields[5]))
	return candidate, fields[7] == "srflx", err == nil && IsUsableCandidate(candidate)
}

// formatAnswer returns the SDP with which remote would answer an offer of mediaID from a
// side in localRole. remote must be valid.
func formatAnswer(remote Parameters, mediaID string, localRole Role) string {
	setup := "passive"
	if localRole == DTLSServer {
		setup = "active"
	}
	fingerprint := strings.ReplaceAll(fmt.Sprintf("% X", remote.Fingerprint[:]), " ", ":")
	sdp := fmt.Appendf(nil, `v=0
o=- 1 1 IN IP4 0.0.0.0
s=-
t=0 0
a=group:BUNDLE %[1]s
m=application 9 UDP/DTLS/SCTP webrtc-datachannel
c=IN IP4 0.0.0.0
a=mid:%[1]s
a=ice-ufrag:%s
a=ice-pwd:%s
a=fingerprint:sha-256 %s
a=setup:%s
a=sctp-port:5000
a=max-message-size:%d
`, mediaID, remote.Ufrag, remote.Password, fingerprint, setup, MaxMessageSize)
	for index, candidate := range remote.Candidates {
		sdp = fmt.Appendf(sdp, "a=candidate:%d 1 udp %d %s %d typ host\n",
			index+1, maxCandidatePriority-index<<8, candidate.Addr().Unmap(), candidate.Port())
	}
	return strings.ReplaceAll(string(sdp), "\n", "\r\n")
}
