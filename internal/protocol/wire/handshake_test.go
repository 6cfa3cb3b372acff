package wire

import (
	"bytes"
	"testing"
)

func FuzzHandshakePacket(f *testing.F) {
	shortest := map[Type]int{TypeHello: 41, TypeReply: 105, TypeFinish: 69}
	for kind, size := range shortest {
		packet := append(Header{kind, 7}.Append(nil), make([]byte, size-HeaderSize)...)
		f.Add(packet)
		f.Add(packet[:size-1])
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		for kind, size := range shortest {
			id, message, err := ParseHandshake(packet, kind)
			if valid := len(packet) >= size && len(packet) <= MaxPacket && Type(packet[0]) == kind; valid != (err == nil) {
				t.Fatalf("%x as type %#x: %v", packet, kind, err)
			}
			if err == nil && !bytes.HasPrefix(packet, append(Header{kind, id}.Append(nil), message...)) {
				t.Fatalf("%x was read as link %d, message %x", packet, id, message)
			}
		}
		if r, rest, err := ParseVersionRange(packet); err == nil && !bytes.Equal(append(r.Append(nil), rest...), packet) {
			t.Fatalf("%x was read as versions %v", packet, r)
		}
	})
}
