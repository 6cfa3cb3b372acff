package tunnel

import (
	"bytes"
	"net/netip"
	"testing"
)

func TestMinecraftAnnouncementHasTheFirstPortOnly(t *testing.T) {
	for payload, expected := range map[string]minecraftAnnouncement{
		"[MOTD]Ann - World[/MOTD][AD]25565[/AD]":              {"Ann - World", 25565},
		"[MOTD][/MOTD][AD]1[/AD][AD]22[/AD]":                  {"", 1},
		"[MOTD]a[/MOTD][AD]host:22[/AD][/MOTD][AD]25565[/AD]": {},
		"[MOTD]a[/MOTD][AD]25565":                             {},
		"a[/MOTD][AD]25565[/AD]":                              {},
	} {
		if got := parseMinecraftAnnouncement([]byte(payload)); got != expected {
			t.Errorf("%q gave %v; expected %v", payload, got, expected)
		}
	}
}

func TestDiscoveryAddressesAreGroupsOnUnprivilegedPorts(t *testing.T) {
	for address, isValid := range map[string]bool{
		"224.0.2.60:4445": true, "255.255.255.255:1024": true,
		"224.0.2.60:53": false, "192.168.1.5:4445": false, "[ff02::1]:4445": false,
	} {
		if err := CheckDiscoveryAddresses([]netip.AddrPort{netip.MustParseAddrPort(address)}); (err == nil) != isValid {
			t.Errorf("%s gave %v; expected valid to be %t", address, err, isValid)
		}
	}
}

func FuzzDiscoveryMessage(f *testing.F) {
	f.Add([]byte("\x00\x00\x11\x5d[MOTD]a[/MOTD][AD]25565[/AD]"))
	f.Fuzz(func(t *testing.T, body []byte) {
		message, err := parseDiscoveryMessage(body)
		if err == nil && !bytes.Equal(message.encodeMessage(typeAnnouncement)[1:], body) {
			t.Fatalf("%x came back as %+v", body, message)
		}
		announcement := parseMinecraftAnnouncement(message.payload)
		if again := parseMinecraftAnnouncement(announcement.encodePayload()); again != announcement {
			t.Fatalf("%v came back as %v", announcement, again)
		}
	})
}
