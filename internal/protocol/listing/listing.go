// Package listing converts session searches to and from text: the filters and orders that people
// type, and the JSON that programs read. The punch command and the server's HTTP list share it.
package listing

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Page is one page of search results. Total counts the sessions on all pages.
type Page struct {
	Total    int       `json:"total"`
	Sessions []Session `json:"sessions"`
}

// A Session is the JSON form of a [wire.Listing].
type Session struct {
	Code        string            `json:"code"`
	Name        string            `json:"name"`
	Players     int               `json:"players"`
	MaxPlayers  int               `json:"max_players"`
	HasPassword bool              `json:"password"`
	Joinable    bool              `json:"joinable"`
	IsListener  bool              `json:"listener"`
	Phase       wire.Phase        `json:"phase"`
	Properties  map[string]string `json:"properties"`
	Created     time.Time         `json:"created"`
	// PingMilliseconds is the estimated round-trip time to the host. It is 0 if that is unknown, as it is over HTTP.
	PingMilliseconds int64 `json:"ping_ms,omitzero"`
}

// NewPage converts response to a Page. No field of the result is null in JSON.
func NewPage(response wire.SearchResponse) Page {
	page := Page{Total: response.Total, Sessions: make([]Session, len(response.Listings))}
	for i, l := range response.Listings {
		if l.Properties == nil {
			l.Properties = wire.Properties{}
		}
		// JSON encoding fails after the year 9999, and a host on a LAN may claim any time.
		created := time.UnixMilli(min(max(l.Created, 0), 1<<47)).UTC()
		page.Sessions[i] = Session{
			Code: l.Code.String(), Name: l.Name, Players: l.Players, MaxPlayers: l.MaxPlayers, HasPassword: l.HasPassword,
			Joinable: l.Joinable, IsListener: l.Kind == wire.KindListener, Phase: l.Phase, Properties: l.Properties, Created: created,
		}
	}
	return page
}

// ParseFilter parses text such as "map=dust" or "skill >= 3".
func ParseFilter(text string) (wire.Filter, error) {
	// With no operator in text, start is 0 and the property is empty.
	start := max(strings.IndexAny(text, "=<>"), 0)
	property, rest := text[:start], text[start:]
	isMisspelt := isMisspeltComparison(rest)
	if strings.HasSuffix(property, "!") && rest[0] == '=' {
		property, rest = text[:start-1], text[start-1:]
	}
	property = strings.TrimSpace(property)
	if property == "" || property[0] == '!' || isMisspelt {
		return wire.Filter{}, fmt.Errorf("the filter %.64q is not a property, one of = != < <= > >=, and a value, such as map=dust", text)
	}
	operator := rest[:1]
	if strings.HasPrefix(rest[1:], "=") {
		operator = rest[:2]
	}
	return wire.Filter{Property: property, Is: strings.Replace(operator, "==", "=", 1), Value: strings.TrimSpace(rest[len(operator):])}, nil
}

// isMisspeltComparison reports whether text is =>, =< or <> before a number, which would otherwise parse as a
// different comparison with a text value.
func isMisspeltComparison(text string) bool {
	if len(text) < 2 || !slices.Contains([]string{"=>", "=<", "<>"}, text[:2]) {
		return false
	}
	value := strings.TrimSpace(text[2:])
	if strings.IndexAny(value, "-+.") == 0 {
		value = value[1:]
	}
	return strings.IndexAny(value, "0123456789") == 0
}

var ordersByName = map[string]wire.Order{
	"": wire.OrderByPlayers, "players": wire.OrderByPlayers, "name": wire.OrderByName, "age": wire.OrderByAge, "ping": wire.OrderByPing,
}

// ParseOrder parses text as "players", "name", "age", "ping" or "property:KEY".
func ParseOrder(text string) (order wire.Order, property string, err error) {
	kind, property, _ := strings.Cut(text, ":")
	kind, property = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(property)
	if order, known := ordersByName[kind]; known && property == "" {
		return order, "", nil
	}
	if kind != "property" || property == "" {
		return 0, "", fmt.Errorf("the order %.64q is none of players, name, age, ping and property:KEY", text)
	}
	return wire.OrderByProperty, property, nil
}
