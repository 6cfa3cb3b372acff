package lobby

import (
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestFiltersCompareOnlyValuesOfTheSameType(t *testing.T) {
	for _, test := range []struct {
		has, is, value string
		passes         bool
	}{
		{"76561198000000001", "=", "76561198000000002", false},
		{"76561198000000001", "<", "76561198000000002", true},
		{"10", "=", "1e1", true},
		{"9.5", "<", "10", true},
		{"none", ">", "9000", false},
		{"inf", ">", "9000", false},
		{"none", "!=", "9000", true},
		{"caf\u00e9", "=", "cafe\u0301", true},
	} {
		listings := []*wire.Listing{{Properties: wire.Properties{"p": test.has}}}
		if found := FilterListings(listings, wire.Query{Filters: []wire.Filter{{Property: "p", Is: test.is, Value: test.value}}}); (len(found) == 1) != test.passes {
			t.Errorf("%+v found %d", test, len(found))
		}
	}
}

func TestWhitespacePasswordIsEnforced(t *testing.T) {
	if CheckPassword(wire.HashPassword("", " "), wire.HashPassword("", "")) == Allowed {
		t.Error("no password was needed")
	}
}

func TestNamesAndPasswordsMatchAcrossUnicodeNormalizationForms(t *testing.T) {
	if len(FilterListings([]*wire.Listing{{Name: "Caf\u00e9"}}, wire.Query{Name: "CAFE\u0301"})) != 1 {
		t.Error("the name was not found")
	}
	if CheckPassword(wire.HashPassword("", "s\u00e9same"), wire.HashPassword("", "se\u0301same")) != Allowed {
		t.Error("the password was refused")
	}
}
