package lobby

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// MaxPage is the maximum and default number of sessions that one search returns.
	MaxPage    = 50
	maxFilters = 16
)

// comparisons has each operator's result for less, equal and greater.
var comparisons = map[string][3]bool{
	"=": {false, true, false}, "!=": {true, false, true},
	"<": {true, false, false}, "<=": {true, true, false},
	">": {false, false, true}, ">=": {false, true, true},
}

// CheckQuery refuses q if it exceeds a limit or has an unknown operator.
func CheckQuery(q wire.Query) wire.Status {
	status := cmp.Or(
		CheckText("the query's Name", q.Name, MaxName),
		CheckText("the query's Property", q.Property, MaxSessionProperties),
		checkRange("the number of filters", len(q.Filters), 0, maxFilters),
		checkRange("the query's Limit", int64(q.Limit), 0, MaxPage),
		checkRange("the query's Order", int(q.Order), 0, int(wire.OrderByPing)),
		checkRange("MaxPing in ms", q.MaxPing, 0, maxTimeout),
		checkRange("the number of landmarks", q.RTTs.Len(), 0, wire.MaxLandmarks),
	)
	for _, filter := range q.Filters {
		status = cmp.Or(status, CheckText("a filter", filter.Property+" "+filter.Value, MaxSessionProperties))
		if _, known := comparisons[filter.Is]; !known {
			status = cmp.Or(status, newStatus(wire.StatusInvalid, "a filter compares with %.8q, which is none of = != < <= > >=", filter.Is))
		}
	}
	return status
}

// A Value is the sort key of a property. Numbers sort before text.
type Value struct {
	number float64
	// integer distinguishes integers that exceed the precision of number, such as a platform's user IDs.
	integer int64
	text    string
}

// ValueOf parses the property value text. The empty text of a missing property sorts before all other
// text.
func ValueOf(text string) Value {
	if number, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
		integer, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil {
			integer = int64(max(min(number, 1<<62), -1<<62))
		}
		return Value{number: number, integer: integer}
	}
	return Value{number: math.Inf(1), text: norm.NFC.String(text)}
}

func (v Value) isText() bool { return math.IsInf(v.number, 1) }

// TypeRange returns the half-open range of all values of the type of v, number or text.
func (v Value) TypeRange() (first, beyond Value) {
	firstText := Value{number: math.Inf(1)}
	if v.isText() {
		return firstText, Value{number: math.Inf(1), integer: 1}
	}
	return Value{number: math.Inf(-1)}, firstText
}

// FoldText returns text normalized and in lower case, for searching and sorting.
func FoldText(text string) string { return strings.ToLower(norm.NFC.String(text)) }

// Compare returns -1, 0 or 1 if v is less than, equal to or greater than other.
func (v Value) Compare(other Value) int {
	return cmp.Or(cmp.Compare(v.number, other.number), cmp.Compare(v.integer, other.integer), cmp.Compare(v.text, other.text))
}

// FilterListings returns the listings that pass the filters of q, and modifies listings. A property that is
// missing, or is text where the filter has a number or the reverse, passes only !=.
func FilterListings(listings []*wire.Listing, q wire.Query) []*wire.Listing {
	name := FoldText(strings.TrimSpace(q.Name))
	listings = slices.DeleteFunc(listings, func(l *wire.Listing) bool {
		return q.Joinable && !l.Joinable || name != "" && !strings.Contains(FoldText(l.Name), name)
	})
	if q.MaxPing != 0 {
		listings = slices.DeleteFunc(listings, func(l *wire.Listing) bool { return !IsPingWithin(EstimatePing(l.RTTs, q.RTTs), q.MaxPing.Duration()) })
	}
	for _, filter := range q.Filters {
		expected, passes := ValueOf(filter.Value), comparisons[filter.Is]
		listings = slices.DeleteFunc(listings, func(l *wire.Listing) bool {
			text, has := l.Properties[filter.Property]
			if own := ValueOf(text); has && own.isText() == expected.isText() {
				return !passes[own.Compare(expected)+1]
			}
			return filter.Is != "!="
		})
	}
	return listings
}

// Search returns the page of listings that q selects. q must have passed [CheckQuery]. It modifies
// listings.
func Search(listings []*wire.Listing, q wire.Query) wire.SearchResponse {
	type keyed struct {
		*wire.Listing
		key Value
	}
	var matches []keyed
	for _, l := range FilterListings(listings, q) {
		match := keyed{Listing: l}
		switch q.Order {
		case wire.OrderByPlayers:
			match.key.number = -float64(l.Players)
		case wire.OrderByName:
			match.key.text = FoldText(l.Name)
		case wire.OrderByAge:
			match.key.number = -float64(l.Created)
		case wire.OrderByProperty:
			match.key = ValueOf(l.Properties[q.Property])
		case wire.OrderByPing:
			match.key.number = float64(cmp.Or(EstimatePing(l.RTTs, q.RTTs), math.MaxInt64))
		}
		matches = append(matches, match)
	}
	// Ties are ordered by code, so that pages do not overlap.
	slices.SortFunc(matches, func(a, b keyed) int { return cmp.Or(a.key.Compare(b.key), bytes.Compare(a.Code[:], b.Code[:])) })
	if q.Reverse {
		slices.Reverse(matches)
	}
	response := wire.SearchResponse{Total: len(matches)}
	matches = matches[min(int64(q.Offset), int64(len(matches))):]
	for _, match := range matches[:min(len(matches), int(cmp.Or(q.Limit, MaxPage)))] {
		response.Listings = append(response.Listings, *match.Listing)
	}
	return response
}
