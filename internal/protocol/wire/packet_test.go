package wire

import (
	"bytes"
	"errors"
	"testing"
)

func TestProtocolOf(t *testing.T) {
	for packet, expected := range map[string]Protocol{
		"": NoProtocol, "\x00": STUN, "\x3f": STUN, "\x40": ChannelData, "\x7f": ChannelData, "\x80": Link, "\xff": Link,
	} {
		if got := ProtocolOf([]byte(packet)); got != expected {
			t.Errorf("ProtocolOf(%q) = %d, expected %d", packet, got, expected)
		}
	}
}

func TestParseHeader(t *testing.T) {
	sized := func(size int) []byte { return append([]byte{0x81, 1, 2, 3, 4}, make([]byte, size)...)[:size] }
	for _, size := range []int{HeaderSize, MaxPacket} {
		if header, err := ParseHeader(sized(size)); err != nil || header != (Header{TypeReply, 0x01020304}) {
			t.Errorf("%d bytes: %v, %v", size, header, err)
		}
	}
	for _, packet := range [][]byte{nil, sized(HeaderSize - 1), sized(MaxPacket + 1), {0x7f, 1, 2, 3, 4}} {
		if _, err := ParseHeader(packet); !errors.Is(err, ErrMalformed) {
			t.Errorf("%.5x of %d bytes: %v", packet, len(packet), err)
		}
	}
}

func FuzzParseHeader(f *testing.F) {
	f.Add(Header{TypeSealed, 7}.Append(nil))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if header, err := ParseHeader(packet); err == nil && !bytes.HasPrefix(packet, header.Append(nil)) {
			t.Fatalf("%x read as %v", packet, header)
		}
	})
}

func TestParseChannelData(t *testing.T) {
	for packet, expected := range map[string]string{
		"\x40\x01\x00\x00":        "",
		"\x40\x01\x00\x03abc":     "abc",
		"\x40\x01\x00\x03abc\x00": "abc",
	} {
		if channel, payload, err := ParseChannelData([]byte(packet)); err != nil || channel != 0x4001 || string(payload) != expected {
			t.Errorf("ParseChannelData(%q) = %#x, %q, %v", packet, channel, payload, err)
		}
	}
	for _, packet := range []string{"", "\x40\x01\x00", "\x40\x01\x00\x03ab", "\x40\x01\xff\xff", "\x3f\xff\x00\x00", "\x80\x00\x00\x00"} {
		if _, _, err := ParseChannelData([]byte(packet)); !errors.Is(err, ErrMalformed) {
			t.Errorf("ParseChannelData(%q): %v", packet, err)
		}
	}
}

func FuzzParseChannelData(f *testing.F) {
	f.Add([]byte("\x40\x01\x00\x03abc\x00"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		channel, payload, err := ParseChannelData(packet)
		if err == nil && !bytes.HasPrefix(packet, append(AppendChannelHeader(nil, channel, len(payload)), payload...)) {
			t.Fatalf("%x read as channel %#x with %x", packet, channel, payload)
		}
	})
}
