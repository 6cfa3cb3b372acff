package wire

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
)

const (
	channelOfferKeyword = "channel"
	// maxChannelOfferSize is the length limit of an offer's text, in bytes.
	maxChannelOfferSize = 1024
)

// ChannelOfferInterval is how often a WebSocket that is in use repeats its offer. An offer opens channels for at
// least twice that time, and at most three times.
const ChannelOfferInterval = 5 * time.Minute

// A ChannelOffer tells a browser how to open a data channel to the UDP port of a server or relay. It is the
// first message of a WebSocket, and is text:
//
//	channel PORT UFRAG PASSWORD FINGERPRINT [ADDRESS...]
type ChannelOffer struct {
	// Port is the UDP port, which every candidate has.
	Port uint16
	datachannel.Parameters
}

// String formats the offer.
func (o ChannelOffer) String() string {
	text := fmt.Appendf(nil, "%s %d %s %s %x", channelOfferKeyword, o.Port, o.Ufrag, o.Password, o.Fingerprint[:])
	for _, candidate := range o.Candidates {
		text = candidate.Addr().AppendTo(append(text, ' '))
	}
	return string(text)
}

// ParseChannelOffer parses text, and returns [ErrMalformed] unless the offer's parameters are valid. It
// ignores a word after the fingerprint that is not a usable address.
func ParseChannelOffer(text string) (ChannelOffer, error) {
	if len(text) > maxChannelOfferSize {
		return ChannelOffer{}, ErrMalformed
	}
	words := strings.Fields(text)
	if len(words) < 5 || words[0] != channelOfferKeyword {
		return ChannelOffer{}, ErrMalformed
	}
	port, portErr := ParsePort(words[1])
	fingerprint, fingerprintErr := hex.DecodeString(words[4])
	offer := ChannelOffer{port, datachannel.Parameters{Ufrag: words[2], Password: words[3]}}
	if portErr != nil || fingerprintErr != nil || len(fingerprint) != len(offer.Fingerprint) || offer.Validate() != nil {
		return ChannelOffer{}, ErrMalformed
	}
	offer.Fingerprint = datachannel.Fingerprint(fingerprint)
	for _, word := range words[5:] {
		addr, _ := netip.ParseAddr(word)
		offer.AddCandidate(addr)
	}
	return offer, nil
}

// AddCandidate appends addr, with o.Port, to the candidates. It does nothing if that is a duplicate, or
// would make the parameters invalid.
func (o *ChannelOffer) AddCandidate(addr netip.Addr) {
	candidate := netip.AddrPortFrom(addr.Unmap(), o.Port)
	extended := o.Parameters
	extended.Candidates = append(slices.Clip(o.Candidates), candidate)
	if !slices.Contains(o.Candidates, candidate) && extended.Validate() == nil {
		o.Parameters = extended
	}
}
