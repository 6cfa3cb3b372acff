// Package gamecatalog has the default ports of popular games, from games.json.
package gamecatalog

import (
	_ "embed"
	"encoding/json"
	"slices"
	"strings"
	"unicode"
)

//go:embed games.json
var catalogJSON []byte

// A Game is one entry of the catalog.
type Game struct {
	Name    string   `json:"name"`
	Title   string   `json:"title"`
	Aliases []string `json:"aliases"`
	// UDP and TCP have the port that players connect to first.
	UDP []uint16 `json:"udp"`
	TCP []uint16 `json:"tcp"`
	// Source says where the game documents its ports.
	Source string `json:"source"`
}

// ListGames returns the games in the order of their names.
func ListGames() (games []Game) {
	if err := json.Unmarshal(catalogJSON, &games); err != nil {
		panic(err)
	}
	return games
}

// FindGame returns the game that has name as its name, title or alias. It ignores case, spaces and punctuation.
func FindGame(name string) (Game, bool) {
	isMatch := func(other string) bool { return normalizeName(other) == normalizeName(name) }
	for _, game := range ListGames() {
		if isMatch(game.Name) || isMatch(game.Title) || slices.ContainsFunc(game.Aliases, isMatch) {
			return game, true
		}
	}
	return Game{}, false
}

// normalizeName returns the letters and digits of name, in lower case.
func normalizeName(name string) string {
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	return strings.ToLower(strings.Join(strings.FieldsFunc(name, isSeparator), ""))
}
