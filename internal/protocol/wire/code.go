package wire

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
)

// codeAlphabet omits characters that look alike in print: 0/O, 1/I/L, 5/S, 8/B, U/V, 2 (like Z) and G
// (like 6).
const codeAlphabet = "34679ACDEFHJKMNPQRTWXYZ"

// A Code identifies a session or listener on a server. A joiner types it.
type Code [8]byte

// NewCode returns a uniformly random code.
func NewCode() Code { return NewCodeFrom(rand.Reader) }

// NewCodeFrom returns a code made from the bytes of random. It panics if a read fails.
func NewCodeFrom(random io.Reader) Code {
	var code Code
	for i := 0; i < len(code); {
		var draw [1]byte
		must(random.Read(draw[:]))
		if n := int(draw[0] % 32); n < len(codeAlphabet) {
			code[i] = codeAlphabet[n]
			i++
		}
	}
	return code
}

// ParseCode parses typed, ignoring case, whitespace and punctuation.
func ParseCode(typed string) (Code, error) {
	if strings.Contains(typed, "://") {
		return Code{}, errors.New("that is a URL, and a code looks like K7QD-4MZX")
	}
	var code Code
	length := 0
	for _, r := range strings.ToUpper(typed) {
		if isBlank(r) || r == '`' || unicode.In(r, unicode.Punct, unicode.Dash) {
			continue
		}
		if '０' <= r && r <= 'Ｚ' { // full-width forms, from East Asian keyboards
			r += '0' - '０'
		}
		if !strings.ContainsRune(codeAlphabet, r) {
			return Code{}, fmt.Errorf("a code never contains %q", r)
		}
		if length < len(code) {
			code[length] = byte(r)
		}
		length++
	}
	if length != len(code) {
		return Code{}, fmt.Errorf("a code has %d characters, not %d", len(code), length)
	}
	return code, nil
}

// isBlank reports whether r is whitespace or an invisible format character, which editors and chat
// programs insert into text.
func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// String formats the code for reading aloud, as K7QD-4MZX.
func (c Code) String() string { return string(c[:4]) + "-" + string(c[4:]) }
