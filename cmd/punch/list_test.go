package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/protocol/listing"
)

func TestColumnsAlignForAnyName(t *testing.T) {
	page := listing.Page{Total: 9}
	for _, name := range []string{"Cafe\u0301", "東京🎮", "👨\u200d👩👍🏽❤\ufe0f", "<b>x</b>", "\x1b[2J\u009b\u202e", "a\r\n\tb"} {
		page.Sessions = append(page.Sessions, listing.Session{
			Code: "K7QD-4MZX", Name: name, Players: 1, MaxPlayers: 4, Joinable: true, Properties: map[string]string{"k": "\a"},
		})
	}
	page.Sessions[0].PingMilliseconds = 35
	expected := strings.Join([]string{
		"CODE       PLAYERS  ENTRY  NAME      PROPERTIES  PING",
		"K7QD-4MZX  1/4      open   Cafe\u0301      k=�         35 ms",
		"K7QD-4MZX  1/4      open   東京🎮    k=�         -",
		"K7QD-4MZX  1/4      open   👨👩👍❤   k=�         -",
		"K7QD-4MZX  1/4      open   <b>x</b>  k=�         -",
		"K7QD-4MZX  1/4      open   �[2J��    k=�         -",
		"K7QD-4MZX  1/4      open   a   b     k=�         -",
		"",
		"3 to 8 of 9. For more, add --offset 8",
	}, "\n")
	if got := describePage(page, 2); got != expected {
		t.Errorf("got\n%s\nwant\n%s", got, expected)
	}
}

func TestJSONEscapesControlCharactersLosslessly(t *testing.T) {
	const name = "é\x7f\u009b\u202e\U000e0041"
	escaped := printable.JSON(`"` + name + `"`)
	var read string
	if err := json.Unmarshal([]byte(escaped), &read); err != nil || read != name || printable.Text(escaped) != escaped {
		t.Errorf("%q reads as %q, %v", escaped, read, err)
	}
}
