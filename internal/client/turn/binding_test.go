package turn

import (
	"net/netip"
	"testing"

	"github.com/pion/stun/v4"
)

func mappedTo(b Binding, addr netip.AddrPort) []byte {
	mapped := &stun.XORMappedAddress{IP: addr.Addr().AsSlice(), Port: int(addr.Port())}
	return buildResponse(decodeMessage(b.Request()), stun.ClassSuccessResponse, mapped)
}

func TestBinding(t *testing.T) {
	b := NewBinding()
	for _, expected := range []netip.AddrPort{peerNumber(1), netip.MustParseAddrPort("[2001:db8::1]:9")} {
		if actual, ok := b.ParseResponse(mappedTo(b, expected)); !ok || actual != expected {
			t.Errorf("got %v, expected %v", actual, expected)
		}
	}
	short := stun.RawAttribute{Type: stun.AttrXORMappedAddress, Value: []byte{0, 1, 0, 0, 7}}
	for name, packet := range map[string][]byte{
		"another's answer": mappedTo(NewBinding(), peerNumber(1)),
		"the request":      b.Request(),
		"a short address":  buildResponse(decodeMessage(b.Request()), stun.ClassSuccessResponse, short),
	} {
		if actual, ok := b.ParseResponse(packet); ok {
			t.Errorf("read %v from %s", actual, name)
		}
	}
}

func FuzzMapped(f *testing.F) {
	var b Binding
	f.Add(mappedTo(b, peerNumber(1)))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if actual, ok := b.ParseResponse(packet); ok != actual.IsValid() || actual.Addr().Is4In6() {
			t.Errorf("got %v, %v", actual, ok)
		}
	})
}
