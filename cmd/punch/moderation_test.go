package main

import (
	"strings"
	"testing"
)

func TestFindRecordAcceptsNumberOrName(t *testing.T) {
	records := []playerRecord{{Number: 1, Name: "Zoë"}, {Number: 2, Name: "Player 1"}, {Number: 3, Name: "1"}, {Number: 4, Name: "Big Bob"}}
	for _, test := range []struct {
		text, reason string
		number       int
	}{
		{"1", "", 1}, {"#3 too loud", "too loud", 3}, {"ZOË", "", 1}, {`"big bob" afk`, "afk", 4},
		{"Player 4 afk", "afk", 4}, {"player 1", "", 1},
	} {
		record, reason, err := findRecord(records, strings.Fields(test.text), "list")
		if err != nil || record.Number != test.number || reason != test.reason {
			t.Errorf("%q selects player %d with the reason %q, %v; expected %d with %q", test.text, record.Number, reason, err, test.number, test.reason)
		}
	}
}
