package wire

import (
	"bytes"
	"errors"
	"strings"
	"testing"
)

const bindingRequest = "\x00\x01\x00\x00\x21\x12\xa4\x42transaction!"

func TestAppendFrame(t *testing.T) {
	for packet, expected := range map[string]string{
		bindingRequest:            bindingRequest,
		"\x40\x00\x00\x00":        "\x40\x00\x00\x00",
		"\x40\x00\x00\x01a":       "\x40\x00\x00\x01a\x00\x00\x00",
		"\x40\x00\x00\x03abcjunk": "\x40\x00\x00\x03abc\x00",
		"\x7f\xff\x00\x04abcd":    "\x7f\xff\x00\x04abcd",
		"\xc0":                    "\x80\x01\xc0",
	} {
		if got, err := AppendStreamFrame(nil, []byte(packet)); err != nil || string(got) != expected {
			t.Errorf("%q framed as %q, %v; expected %q", packet, got, err, expected)
		}
	}
	for name, packet := range map[string]string{
		"empty":              "",
		"short STUN":         bindingRequest[:19],
		"a TLS record":       "\x16\x03\x01\x00\x04\x01\x00\x00\x00",
		"short ChannelData":  "\x40\x00\x00\x02a",
		"a huge link packet": strings.Repeat("\xc0", 0x8000),
	} {
		if got, err := AppendStreamFrame([]byte("kept"), []byte(packet)); !errors.Is(err, ErrMalformed) || string(got) != "kept" {
			t.Errorf("%s: got %.20q, %v", name, got, err)
		}
	}
}

func FuzzParseFrame(f *testing.F) {
	for _, seed := range []string{bindingRequest, "\x40\x00\x00\x01a\x00\x00\x00", "\x80\x01\xc0", "\x80\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		frame, err := ParseStreamFrame(stream)
		if err != nil {
			return
		}
		if frame == (StreamFrame{}) {
			if len(stream) >= 8 {
				t.Fatal("eight bytes must be enough to tell")
			}
			return
		}
		if frame.Size() > len(stream) {
			return
		}
		if alone, _ := ParseStreamFrame(stream[:frame.Size()]); alone != frame {
			t.Fatalf("%+v, but %+v without what follows", frame, alone)
		}
		end := frame.Prefix + frame.Packet
		packet := stream[frame.Prefix:end]
		if ProtocolOf(packet) != ProtocolOf(stream) {
			return // a prefix before something that no sender would give one
		}
		if again, err := AppendStreamFrame(nil, packet); err != nil || len(again) != frame.Size() || !bytes.HasPrefix(again, stream[:end]) {
			t.Fatalf("framed again as %x, %v", again, err)
		}
	})
}
