package wire

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzFirstPacket(f *testing.F) {
	f.Add("punch," + FormatFirstPacket([]byte{byte(TypeHello), 0xff, 0xfe}))
	f.Add(FormatFirstPacket(bytes.Repeat([]byte{byte(TypeHello)}, MaxPacket+1)))
	f.Add("packet.,packet.AAAA,packet.=")
	f.Fuzz(func(t *testing.T, list string) {
		packet, err := ParseFirstPacket(strings.Split(list, ","))
		if packet == nil {
			return
		}
		reparsed, reparseErr := ParseFirstPacket([]string{FormatFirstPacket(packet)})
		if err != nil || reparseErr != nil || len(packet) > MaxPacket || ProtocolOf(packet) != Link || !bytes.Equal(packet, reparsed) {
			t.Errorf("%q parses as %x with the error %v, and that as %x with the error %v", list, packet, err, reparsed, reparseErr)
		}
	})
}
