// Package printable removes or escapes the characters with which untrusted text
// could control a terminal: C0 and C1 controls, and format characters such as
// bidirectional overrides.
package printable

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Line replaces each non-graphic character of text with U+FFFD.
func Line(text string) string { return strings.Map(replaceNonGraphic, text) }

// Text is [Line], but keeps line feeds.
func Text(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' {
			return r
		}
		return replaceNonGraphic(r)
	}, text)
}

func replaceNonGraphic(r rune) rune {
	if unicode.IsGraphic(r) {
		return r
	}
	return unicode.ReplacementChar
}

// JSON escapes the non-graphic characters that JSON encoders leave in strings.
// The result decodes to the same value as encoded.
func JSON(encoded string) string {
	var escaped strings.Builder
	escaped.Grow(len(encoded))
	for _, r := range encoded {
		// In valid JSON, these three occur only between tokens.
		if unicode.IsGraphic(r) || r == '\n' || r == '\r' || r == '\t' {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// WriteJSON writes value to w as one line of [JSON].
func WriteJSON(w io.Writer, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, JSON(string(encoded))+"\n")
	return err
}
