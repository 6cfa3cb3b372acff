package wire

import (
	"bytes"
	"testing"
)

func TestExpandPacketNumber(t *testing.T) {
	for _, c := range []struct{ near, expected uint64 }{
		{0, 0}, {0, 1<<32 - 1}, {300, 44}, {1<<32 - 1, 1<<32 + 5}, {1<<32 + 5, 1<<32 - 1}, {7 << 32, 7<<32 + 1<<30},
	} {
		if got := ExpandPacketNumber(uint32(c.expected), c.near); got != c.expected {
			t.Errorf("near %#x: got %#x, expected %#x", c.near, got, c.expected)
		}
	}
}

func FuzzSealedHeader(f *testing.F) {
	f.Add(append(SealedHeader{Link: 7, IsControlDatagram: true, Number: 9}.Append(nil), make([]byte, SealedTagSize)...))
	f.Fuzz(func(t *testing.T, packet []byte) {
		h, err := ParseSealedHeader(packet)
		if err != nil {
			return
		}
		const reservedFlags = 0x3C
		if again := h.Append(nil); again[0] != packet[0]&^reservedFlags || !bytes.HasPrefix(packet[1:len(packet)-SealedTagSize], again[1:]) {
			t.Fatalf("%x was written back as %x", packet, again)
		}
	})
}
