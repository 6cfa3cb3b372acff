package rendezvous

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestParseRelays(t *testing.T) {
	expected := []Relay{{"eu.example.com:3478", "one#", 0}, {"[2001:db8::1]:3479", "Two", 443}, {}}
	actual, err := ParseRelays("# regions\r\n\r\n  EU.example.com:3478\tone# \r\n[2001:db8::1]:3479 Two TLS=443\n Built-in\r\nbuilt in\nbuiltin")
	if err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, %v", actual, err)
	}
	var many string
	for i := range 17 {
		many += fmt.Sprintf("r%d.test:1 s3cret\n", i)
	}
	for text, expected := range map[string]string{
		"# none\n":                         "0 relays",
		many:                               "from 1 to 16",
		"a.test:1 s3cret\ns3cret":          "line 2: write HOST:PORT",
		"a.test:1 s3cret s3cret":           "line 1",
		"built-in s3cret":                  "or built-in alone",
		"s3cret a.test:1":                  "line 1",
		"A.test:1 s3cret\na.test:1 S3CRET": "line 2: that relay is listed already",
	} {
		if _, err := ParseRelays(text); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v, expected %q and no secret", text, err, expected)
		}
	}
}

func TestParseRelaysAcceptsCRLineEndsAndConcatenatedFiles(t *testing.T) {
	relays, err := ParseRelays("a.test:1 one\r# retired\rb.test:1 two\n\ufeffc.test:1 three")
	if len(relays) != 3 || err != nil {
		t.Errorf("got %+v, %v; expected 3 relays", relays, err)
	}
}

func FuzzParseRelays(f *testing.F) {
	f.Add("a.test:1 secret tls=443\n# comment\n[::1]:2 other\nbuilt-in")
	f.Fuzz(func(t *testing.T, text string) {
		relays, err := ParseRelays(text)
		if err != nil {
			return
		}
		var again strings.Builder
		for _, r := range relays {
			fmt.Fprintf(&again, "\n%s %s", cmp.Or(r.Address, BuiltIn), r.Secret)
			if r.TLSPort != 0 {
				fmt.Fprintf(&again, " tls=%d", r.TLSPort)
			}
		}
		if same, err := ParseRelays(again.String()); err != nil || !reflect.DeepEqual(same, relays) {
			t.Errorf("%+v came back as %+v, %v", relays, same, err)
		}
	})
}
