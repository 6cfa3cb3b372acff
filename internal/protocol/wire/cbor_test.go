package wire

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

func mustParseAddr(text string) Addr { return Addr{netip.MustParseAddrPort(text)} }

// newFilledMessage returns a message with every field set, each to a value of its own, so
// that fields added later are covered too.
func newFilledMessage[T any]() T {
	var next uint64
	var fill func(reflect.Value)
	fill = func(v reflect.Value) {
		next++
		switch kind := v.Kind(); {
		case v.Type() == reflect.TypeFor[Addr]():
			v.Set(reflect.ValueOf(Addr{netip.AddrPortFrom(netip.IPv6Loopback(), uint16(next))}))
		case kind == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case kind == reflect.Struct:
			for _, field := range v.Fields() {
				fill(field)
			}
		case kind == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
			fallthrough
		case kind == reflect.Array:
			for i := range v.Len() {
				fill(v.Index(i))
			}
		case kind == reflect.Map:
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(key)
			fill(value)
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(key, value)
		case kind == reflect.String:
			v.SetString(strings.Repeat("é", int(next)))
		case kind == reflect.Bool:
			v.SetBool(true)
		case v.CanInt():
			v.SetInt(-int64(next))
		default:
			v.SetUint(next)
		}
	}
	var message T
	fill(reflect.ValueOf(&message).Elem())
	return message
}

// fuzzMessage requires that a full message and an empty one survive a round
// trip, and that whatever else is accepted can be written and read again.
func fuzzMessage[T any](f *testing.F) {
	var empty T
	for _, message := range []T{newFilledMessage[T](), empty} {
		data := Encode(message)
		f.Add(bytes.Clone(data))
		got, err := Decode[T](data)
		clear(data) // which the result must not share
		if err != nil || !reflect.DeepEqual(got, message) {
			f.Fatalf("%+v came back as %+v, %v", message, got, err)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		message, err := Decode[T](data)
		if err != nil {
			if !errors.Is(err, ErrMalformed) {
				t.Fatal(err)
			}
			return
		}
		if again, err := Decode[T](Encode(message)); err != nil || !reflect.DeepEqual(again, message) {
			t.Fatalf("%x read as %+v, and that as %+v, %v", data, message, again, err)
		}
	})
}

func FuzzClientMessage(f *testing.F)    { fuzzMessage[ClientMessage](f) }
func FuzzServerMessage(f *testing.F)    { fuzzMessage[ServerMessage](f) }
func FuzzServerDatagram(f *testing.F)   { fuzzMessage[ServerControlDatagram](f) }
func FuzzPeerDatagram(f *testing.F)     { fuzzMessage[PeerControlDatagram](f) }
func FuzzServerParameters(f *testing.F) { fuzzMessage[ServerParameters](f) }
func FuzzTicket(f *testing.F)           { fuzzMessage[Ticket](f) }

// Shipped games do not update, so these bytes may never change.
func TestMessageBytes(t *testing.T) {
	for expected, message := range map[string]any{
		"a101a2010102a1016167":                       ClientMessage{Register: &RegisterRequest{ID: 1, Game: Game{Name: "g"}}},
		"a103a3010202484b375144344d5a580541ff":       ClientMessage{Join: &JoinRequest{Link: 2, Code: Code([]byte("K7QD4MZX")), Hello: []byte{0xff}}},
		"a107a0":                                     ClientMessage{RelayRequest: &Game{}},
		"a103a201020303":                             ServerMessage{JoinResponse: &JoinResponse{Link: 2, StatusCode: StatusRefused}},
		"a102a20146c00002010d96021903e8":             ServerControlDatagram{HeartbeatAck: &HeartbeatAck{ReflexiveAddr: mustParseAddr("192.0.2.1:3478"), HeartbeatMillis: 1000}},
		"a203a20101028146c00002010d960402":           PeerControlDatagram{Offer: &Offer{Revision: 1, Candidates: []Addr{mustParseAddr("192.0.2.1:3478")}}, AckedRevision: 2},
		"a201a10141010250" + strings.Repeat("0", 32): ServerParameters{Certificate: Certificate{Signature: []byte{1}}},
	} {
		if got := hex.EncodeToString(Encode(message)); got != expected {
			t.Errorf("%T is %s, expected %s", message, got, expected)
		}
	}
}

func TestDecodeIgnoresUnknownFields(t *testing.T) {
	data := Encode(map[int]any{2: map[int]any{1: 7, 99: "later"}, 98: []int{1}})
	if got, err := Decode[ClientMessage](data); err != nil || !reflect.DeepEqual(got, ClientMessage{Unregister: &UnregisterRequest{ID: 7}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeRefusesMalformedMessages(t *testing.T) {
	for name, text := range map[string]string{
		"empty":             "",
		"cut short":         "a104",
		"trailing bytes":    "a000",
		"not a map":         "01",
		"wrong type":        "a1046161",
		"out of range":      "a1041b0000000100000000",
		"indefinite length": "bfff",
		"tagged":            "a11863c101",
		"too deep":          "a11863" + strings.Repeat("81", 8) + "00",
		"too long an array": "a11863" + hex.EncodeToString(Encode(make([]int, decoder.DecOptions().MaxArrayElements+1))),
		"a claim of 4 GiB":  "a118635affffffff",
		"a bad address":     "a103a10443010203",
	} {
		if _, err := Decode[PeerControlDatagram](must(hex.DecodeString(text))); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestChallengeIsNoLongerThanItsHeartbeat(t *testing.T) {
	heartbeat, challenge := Encode(ServerControlDatagram{Heartbeat: &Heartbeat{}}), Encode(ServerControlDatagram{Challenge: new(newFilledMessage[Cookie]())})
	if len(challenge) > len(heartbeat) {
		t.Errorf("%d bytes draw %d", len(heartbeat), len(challenge))
	}
}

func TestAddr(t *testing.T) {
	for text, expected := range map[string]Addr{
		"":                                     {},
		"c00002010d96":                         mustParseAddr("192.0.2.1:3478"),
		"00000000000000000000ffffc00002010d96": mustParseAddr("192.0.2.1:3478"),
		"20010db80000000000000000000000010000": mustParseAddr("[2001:db8::1]:0"),
	} {
		got := mustParseAddr("127.0.0.1:1")
		if err := got.UnmarshalBinary(must(hex.DecodeString(text))); err != nil || got != expected {
			t.Errorf("%s read as %v, %v; expected %v", text, got, err, expected)
		}
	}
	for _, size := range []int{1, 2, 4, 5, 7, 16, 17, 19} {
		if new(Addr).UnmarshalBinary(make([]byte, size)) == nil {
			t.Errorf("%d bytes make an address", size)
		}
	}
}

func FuzzAddr(f *testing.F) {
	f.Add(make([]byte, 6))
	f.Add(make([]byte, 18))
	f.Fuzz(func(t *testing.T, data []byte) {
		var addr, again Addr
		if addr.UnmarshalBinary(data) != nil {
			return
		}
		if err := again.UnmarshalBinary(must(addr.MarshalBinary())); err != nil || again != addr || addr.Addr().Is4In6() {
			t.Fatalf("%x read as %v, and that as %v, %v", data, addr, again, err)
		}
	})
}

func TestCertificateVerify(t *testing.T) {
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	root, key := [32]byte(private.Public().(ed25519.PublicKey)), Key{1}
	expiring := SignCertificate(private, key, 100)
	for name, c := range map[string]struct {
		certificate Certificate
		now         int64
		root        [32]byte
		key         Key
		expected    bool
	}{
		"in time":       {expiring, 99, root, key, true},
		"never expires": {SignCertificate(private, key, 0), 1 << 40, root, key, true},
		"expired":       {expiring, 100, root, key, false},
		"extended":      {Certificate{expiring.Signature, 0}, 99, root, key, false},
		"another key":   {expiring, 99, root, Key{2}, false},
		"another root":  {expiring, 99, sampleKey, key, false},
		"unsigned":      {Certificate{}, 99, root, key, false},
	} {
		if got := c.certificate.Verify(time.Unix(c.now, 0), c.root, c.key); got != c.expected {
			t.Errorf("%s: Proves = %v", name, got)
		}
	}
}
