package wire

import (
	"reflect"
	"strings"
	"testing"
)

var validChannelOffer = "channel 3478 wKgBAg " + strings.Repeat("p", 24) + " " + strings.Repeat("0f", 32)

func TestChannelOfferKeepsOnlyUsableAddresses(t *testing.T) {
	offer, err := ParseChannelOffer(validChannelOffer + " 192.0.2.1 ::ffff:192.0.2.1 224.0.0.1 fe80::1%a later=word 2001:db8::1")
	if expected := validChannelOffer + " 192.0.2.1 2001:db8::1"; err != nil || offer.String() != expected {
		t.Errorf("the offer is %q with the error %v, expected %q", offer, err, expected)
	}
	for _, text := range []string{"", validChannelOffer + "0f", strings.Replace(validChannelOffer, "wKgBAg", "a=b:cd", 1), validChannelOffer + strings.Repeat(" ", 1024)} {
		if _, err := ParseChannelOffer(text); err == nil {
			t.Errorf("%.60q was accepted", text)
		}
	}
}

func FuzzChannelOffer(f *testing.F) {
	f.Add(validChannelOffer + " 192.0.2.1 2001:db8::1")
	f.Fuzz(func(t *testing.T, text string) {
		offer, err := ParseChannelOffer(text)
		if err != nil {
			return
		}
		reparsed, err := ParseChannelOffer(offer.String())
		if err != nil || offer.Validate() != nil || !reflect.DeepEqual(offer, reparsed) {
			t.Errorf("%q parses as %q, and that as %q with the error %v", text, offer, reparsed, err)
		}
	})
}
