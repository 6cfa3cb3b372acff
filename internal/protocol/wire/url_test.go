package wire

import (
	"slices"
	"strings"
	"testing"
	"unicode"
)

const (
	sampleKeyText = "aebagaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaad7q"
	sampleURL     = "punch://play.example:4000/" + sampleKeyText
)

var sampleKey = [32]byte{1, 2, 3, 31: 0xff}

func TestParseKey(t *testing.T) {
	if text := FormatKey(sampleKey); text != sampleKeyText {
		t.Errorf("FormatKey = %s", text)
	}
	for _, text := range []string{sampleKeyText, strings.ToUpper(sampleKeyText)} {
		if key, err := ParseKey(text); err != nil || key != sampleKey {
			t.Errorf("ParseKey(%q) = %x, %v", text, key, err)
		}
	}
	for text, cause := range map[string]string{
		"":                       "not 0",
		sampleKeyText[1:]:        "not 51",
		sampleKeyText + "a":      "not 53",
		"1" + sampleKeyText[1:]:  "digits 2 to 7",
		"é" + sampleKeyText[1:]:  "digits 2 to 7",
		sampleKeyText[1:] + "\n": "digits 2 to 7",
	} {
		_, err := ParseKey(text)
		expectErrorContaining(t, text, err, cause)
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add(sampleKeyText)
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := ParseKey(text); err == nil {
			if again, err := ParseKey(FormatKey(key)); err != nil || again != key {
				t.Fatalf("%q read as %x, and that as %x, %v", text, key, again, err)
			}
		}
	})
}

func TestParseServerURLIgnoresSurroundingText(t *testing.T) {
	for text, expected := range map[string]ServerURL{
		sampleURL:                               {"play.example", 4000, 0, sampleKey},
		sampleURL + "?tls=443":                  {"play.example", 4000, 443, sampleKey},
		sampleURL + "/?future=1&tls=443":        {"play.example", 4000, 443, sampleKey},
		"punch://192.0.2.1/" + sampleKeyText:    {"192.0.2.1", DefaultPort, 0, sampleKey},
		"punch://[::1]:65535//" + sampleKeyText: {"::1", 65535, 0, sampleKey},
	} {
		for _, pasted := range []string{
			text, text + "/", text + ".", " " + text + "\r\n", "\ufeff" + text, strings.ToUpper(text), expected.String(),
			`"` + text + `",`, "'" + text + "'", "“" + text + "”", "<" + text + ">", "(" + text + ")!", "`" + text + "`",
			"The server is " + text, text[:30] + "\n  " + text[30:], text[:30] + "\u200b" + text[30:],
		} {
			if got, err := ParseServerURL(pasted); err != nil || got != expected {
				t.Errorf("ParseServerURL(%q) = %v, %v; expected %v", pasted, got, err, expected)
			}
		}
	}
}

func TestServerURLErrorNamesCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                      "is empty",
		"play.example:3478":                     "does not start with punch://",
		"https://play.example/" + sampleKeyText: "does not start with punch://",
		"punch://":                              "no host",
		"punch://:3478/" + sampleKeyText:        "no host",
		"punch://0.0.0.0/" + sampleKeyText:      "not an address that others can reach",
		"punch://1.2.3.456/" + sampleKeyText:    "not a host name",
		"punch://a;b$(c)/" + sampleKeyText:      "not a host name",
		"punch://play.example:3478/":            "no key",
		sampleURL[:len(sampleURL)-1]:            "not 51",
		"punch://a:0/" + sampleKeyText:          `"0" is not a port`,
		"punch://a:65536/" + sampleKeyText:      `"65536" is not a port`,
		"punch://a:x/" + sampleKeyText:          "invalid port",
		sampleURL + "?tls=yes":                  `"yes" is not a port`,
		sampleURL + "/K7QD-4MZX/5920":           "as an invite does",
	} {
		_, err := ParseServerURL(text)
		expectErrorContaining(t, text, err, cause)
	}
}

func TestServerURLCarriesMoreSegments(t *testing.T) {
	server := ServerURL{"play.example", 4000, 443, sampleKey}
	text := server.FormatWithSegments("a", "b")
	got, rest, err := CutServerURL(text)
	if text != sampleURL+"/a/b?tls=443" || err != nil || got != server || !slices.Equal(rest, []string{"a", "b"}) {
		t.Errorf("CutServerURL(%q) = %v, %q, %v", text, got, rest, err)
	}
}

func FuzzParseServerURL(f *testing.F) {
	f.Add(sampleURL + "?tls=443")
	f.Add("<punch://[2001:db8::1]/" + sampleKeyText + ">")
	f.Add("punch://a\x1b%1b/")
	f.Fuzz(func(t *testing.T, text string) {
		server, err := ParseServerURL(text)
		if err != nil {
			if strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("the error %q would steer a terminal", err)
			}
			return
		}
		if again, err := ParseServerURL(server.String()); err != nil || again != server {
			t.Fatalf("%q read as %v, and that as %v, %v", text, server, again, err)
		}
	})
}
