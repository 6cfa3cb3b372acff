package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/access"
)

func TestChangeRequestMustHoldExactlyOneValidCommand(t *testing.T) {
	for body, expected := range map[string]string{
		`{"ban": "subject:a", "message": "cheating"}` + "\r\n": "",
		`{"games": []}`:                          "",
		`{"game": "", "version": "1"}`:           "",
		``:                                       "not a JSON object",
		`{"bann": "subject:a"}`:                  "bann",
		`{"ban": ""}`:                            "exactly one",
		`{"version": "1"}`:                       "exactly one",
		`{"ban": "subject:a", "games": ["tag"]}`: "exactly one",
		`{"ban": "subject:a"} {"ban": "subject:b"}`: "exactly one",
		`{"game": "misspelt"}`:                      "has no minimum",
	} {
		change, err := readChange(strings.NewReader(body))
		if err == nil {
			_, err = new(access.Rules).Edit(time.Now(), access.NewWriter(), func(rules *access.Rules) error { return adminHandler{}.applyChange(change, rules) })
		}
		if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: %v, expected %q", body, err, expected)
		}
	}
}
