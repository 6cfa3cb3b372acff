package listing

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestParseFilterAcceptsVariantSpacing(t *testing.T) {
	for text, expected := range map[string][3]string{
		"map=dust":            {"map", "=", "dust"},
		" game mode == a=b\n": {"game mode", "=", "a=b"},
		"skill>=3":            {"skill", ">=", "3"},
		"skill < -1":          {"skill", "<", "-1"},
		"map!=":               {"map", "!=", ""},
		"tag=<b>":             {"tag", "=", "<b>"},
		"skill=>3":            {},
		"skill =< -1":         {},
		"skill<>3":            {},
		"dust":                {},
		"!=dust":              {},
		" =dust":              {},
	} {
		if f, err := ParseFilter(text); [3]string{f.Property, f.Is, f.Value} != expected || (err != nil) != (expected == [3]string{}) {
			t.Errorf("%q is %+v, %v; expected %q", text, f, err, expected)
		}
	}
}

func TestParseOrderAcceptsVariantCaseAndSpacing(t *testing.T) {
	for text, expected := range map[string]wire.Order{"": wire.OrderByPlayers, " Name": wire.OrderByName, "AGE": wire.OrderByAge, "Property: Map": wire.OrderByProperty} {
		if order, property, err := ParseOrder(text); err != nil || order != expected || (property == "Map") != (expected == wire.OrderByProperty) {
			t.Errorf("%q is %v, %q, %v", text, order, property, err)
		}
	}
	for _, text := range []string{"size", "property", "property: ", "name:x"} {
		if _, _, err := ParseOrder(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestAnyListingHasAJSONForm(t *testing.T) {
	for _, created := range []int64{math.MinInt64, math.MaxInt64} {
		if _, err := json.Marshal(NewPage(wire.SearchResponse{Listings: []wire.Listing{{Created: created, Phase: 200}}})); err != nil {
			t.Error(err)
		}
	}
}

func FuzzFilter(f *testing.F) {
	f.Add("skill >= 3")
	f.Fuzz(func(t *testing.T, text string) {
		filter, err := ParseFilter(text)
		if again, _ := ParseFilter(filter.Property + " " + filter.Is + " " + filter.Value); err == nil && again != filter {
			t.Errorf("%+v reads back as %+v", filter, again)
		}
	})
}
