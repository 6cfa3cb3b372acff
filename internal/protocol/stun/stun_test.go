package stun_test

import (
	"bytes"
	"net/netip"
	"testing"

	pion "github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/protocol/stun"
)

var key = stun.NewLongTermKey("alice", "realm", "secret")

func TestRequestEqualsPions(t *testing.T) {
	for _, text := range []string{"203.0.113.7:3478", "[2001:db8::1]:65535", "[::ffff:203.0.113.7]:1"} {
		address := netip.MustParseAddrPort(text)
		id := stun.NewTransactionID()
		request := stun.NewRequest(stun.MethodChannelBind, id)
		request.AddXORAddress(stun.AttrXORMappedAddress, address)
		request.Add(stun.AttrUsername, []byte("alice"))
		request.Sign(key)
		expected := pion.MustBuild(pion.NewTransactionIDSetter(id), pion.NewType(pion.MethodChannelBind, pion.ClassRequest),
			pion.XORMappedAddress{IP: address.Addr().AsSlice(), Port: int(address.Port())},
			pion.NewUsername("alice"), pion.NewLongTermIntegrity("alice", "realm", "secret"))
		if !bytes.Equal(request, expected.Raw) {
			t.Errorf("request for %s is %x; expected %x", text, []byte(request), expected.Raw)
		}
		decoded, _ := request.XORAddress(stun.AttrXORMappedAddress)
		if decoded.Addr() != address.Addr().Unmap() || decoded.Port() != address.Port() {
			t.Errorf("decoded address is %s; expected %s", decoded, text)
		}
	}
}

func buildSignedErrorResponse() []byte {
	return pion.MustBuild(pion.TransactionID, pion.NewType(pion.MethodRefresh, pion.ClassErrorResponse),
		pion.CodeStaleNonce, pion.MessageIntegrity(key), pion.NewNonce("unsigned"), pion.Fingerprint).Raw
}

func TestAttributesAfterIntegrityAreIgnored(t *testing.T) {
	response, ok := stun.Parse(buildSignedErrorResponse())
	if !ok || !response.IsSignedWith(key) || response.IsSignedWith(stun.Key("other")) {
		t.Fatalf("expected %x to be valid, and signed with key only", []byte(response))
	}
	code, _ := response.ErrorCode()
	if code != stun.CodeStaleNonce || response.Method() != stun.MethodRefresh || response.Class() != stun.ClassErrorResponse {
		t.Errorf("code %d, method %#x, class %#x; expected a Refresh error 438", code, response.Method(), response.Class())
	}
	if nonce := response.Attribute(stun.AttrNonce); nonce != nil {
		t.Errorf("NONCE is %q; expected none", nonce)
	}
}

// FuzzParse checks that Parse accepts the packets that pion/stun accepts, and that no accessor panics on them.
func FuzzParse(f *testing.F) {
	seed := buildSignedErrorResponse()
	for length := range len(seed) + 1 {
		f.Add(seed[:length])
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		message, ok := stun.Parse(packet)
		err := pion.Decode(packet, new(pion.Message))
		if ok != (err == nil) {
			t.Fatalf("Parse(%x) returned %t, and pion/stun %v", packet, ok, err)
		}
		if ok {
			message.ErrorCode()
			message.XORAddress(stun.AttrXORMappedAddress)
			message.IsSignedWith(key)
		}
	})
}
