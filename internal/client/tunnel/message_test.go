package tunnel

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzParseMessages(f *testing.F) {
	f.Add(encodeHello("Zoë")[1:])
	f.Add([]byte("\x06\x1b[2J\xff\n"))
	f.Add(encodePorts([]Port{{UDP, 5154}, {TCP, 5154}})[1:])
	f.Add(streamCredit{1, 2, 3}.encodeMessage()[1:])
	f.Fuzz(func(t *testing.T, body []byte) {
		if name, err := parseHello(body); err == nil {
			again, _ := parseHello(encodeHello(name)[1:])
			if again != name || len(name) > MaxNameLength || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
				t.Errorf("the name is %q, and then %q", name, again)
			}
		}
		if ports, err := parsePorts(body); err == nil {
			if again, _ := parsePorts(encodePorts(ports)[1:]); !slices.Equal(again, ports) || len(ports) > 2*MaxPorts {
				t.Errorf("the ports are %v, and then %v", ports, again)
			}
		}
		if open, err := parseStreamOpen(body); err == nil && !strings.HasPrefix(string(body), string(open.encodeMessage()[1:])) {
			t.Errorf("%x read as %+v", body, open)
		}
		if credit, err := parseStreamCredit(body); err == nil && !strings.HasPrefix(string(body), string(credit.encodeMessage()[1:])) {
			t.Errorf("%x read as %+v", body, credit)
		}
	})
}

func TestChannelRangesAreDisjointForEveryPortCount(t *testing.T) {
	for portCount := range MaxPorts + 1 {
		owners := map[uint8]int{}
		for index := range portCount {
			channels := getChannelRange(index, portCount)
			if channels.count < 3 || int(channels.first)+int(channels.count) > flowChannelCount {
				t.Fatalf("port %d of %d has %+v", index, portCount, channels)
			}
			for offset := range channels.count {
				owners[channels.first+offset] = index
			}
		}
		for channel := range 256 {
			expected, isOwned := owners[uint8(channel)]
			if index, ok := findPortIndex(uint8(channel), portCount); ok != isOwned || ok && index != expected {
				t.Fatalf("with %d ports, channel %d has index %d, %v; expected %d, %v", portCount, channel, index, ok, expected, isOwned)
			}
		}
	}
}

func TestPlayersWhoseAddressesCollideGetDifferentOnes(t *testing.T) {
	subjects := map[netip.Addr]Identity{}
	var first, second Identity
	for number := 0; first.Subject == ""; number++ {
		second = Identity{Subject: string(rune('0' + number))}
		address := deriveAddress(second, 0)
		first, subjects[address] = subjects[address], second
	}
	r, guests := newRoster(nil), [3]guest{}
	r.addPlayer(first, &guests[0])
	r.addPlayer(second, &guests[1])
	second.Key[0] = 1 // the same subject rejoins with a new key
	r.addPlayer(second, &guests[2])
	if guests[0].address != deriveAddress(second, 0) || guests[1].address == guests[0].address || guests[2].address != guests[1].address {
		t.Errorf("the addresses are %v, %v and %v; expected only the last two to be equal", guests[0].address, guests[1].address, guests[2].address)
	}
}

func FuzzParseCarrierMessage(f *testing.F) {
	f.Add([]byte{typeConnOffer, 0, 0, 0, 7, 1, 0, 30, 97})
	f.Add([]byte{typeConnClose, 0, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		message, err := parseCarrierMessage(data)
		if (err == nil) != (len(data) >= 5) || err == nil && len(message.body) != len(data)-5 {
			t.Errorf("%x is parsed as %+v, %v", data, message, err)
		}
	})
}
