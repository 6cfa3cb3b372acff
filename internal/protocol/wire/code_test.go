package wire

import (
	"strings"
	"testing"
)

var typedCodes = []string{
	"K7QD-4MZX", "k7qd4mzx", " K7QD 4MZX\r\n", "k 7 q d - 4 m z x", "K7QD–4MZX", "K7QD−4MZX", "K7QD_4MZX",
	`"K7QD-4MZX".`, "“K7QD-4MZX”", "`K7QD-4MZX`", "\ufeffK7QD\u00a04MZX\u200b", "ｋ７ｑｄ－４ＭＺＸ",
}

func expectErrorContaining(t *testing.T, input string, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%q: error %v, expected one with %q", input, err, cause)
	}
}

func TestParseCode(t *testing.T) {
	for _, typed := range typedCodes {
		if code, err := ParseCode(typed); err != nil || code.String() != "K7QD-4MZX" {
			t.Errorf("ParseCode(%q) = %v, %v", typed, code, err)
		}
	}
	for typed, cause := range map[string]string{
		"":                 "not 0",
		"K7QD-4MZ":         "not 7",
		"K7QD-4MZXX":       "not 9",
		"K7QD-4MZ0":        "never contains '0'",
		"K7QD-4MZ\x1b":     `never contains '\x1b'`,
		"K7QD-4MZ\xff":     "never contains",
		"punch://host/key": "that is a URL",
	} {
		_, err := ParseCode(typed)
		expectErrorContaining(t, typed, err, cause)
	}
}

func TestNewCodeIsUniformOverAlphabet(t *testing.T) {
	const each = 8000 // the standard deviation is 90; modulo bias would be 25%
	counts := map[byte]int{}
	for range each * len(codeAlphabet) / len(Code{}) {
		for _, c := range NewCode() {
			counts[c]++
		}
	}
	for _, c := range []byte(codeAlphabet) {
		if counts[c] < each*9/10 || counts[c] > each*11/10 {
			t.Errorf("%c was drawn %d times, expected about %d", c, counts[c], each)
		}
	}
	if len(counts) != len(codeAlphabet) {
		t.Errorf("drew %d characters from an alphabet of %d", len(counts), len(codeAlphabet))
	}
}

func FuzzParseCode(f *testing.F) {
	for _, typed := range typedCodes {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		code, err := ParseCode(typed)
		if err != nil {
			return
		}
		if again, err := ParseCode(code.String()); err != nil || again != code || strings.Trim(string(code[:]), codeAlphabet) != "" {
			t.Fatalf("%q read as %v, and that as %v, %v", typed, code, again, err)
		}
	})
}
