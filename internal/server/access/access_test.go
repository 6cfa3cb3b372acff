package access

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func readFormat1File(t testing.TB) []byte {
	text, err := os.ReadFile("testdata/version1.json")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestFormat1RulesMigrateWithoutLoss(t *testing.T) {
	rules := parseRules(t, string(parseRules(t, string(readFormat1File(t))).Format()))
	summary, err := json.MarshalIndent(rules.Summary(), "", "  ")
	if expected := strings.Replace(string(readFormat1File(t)), `"version": 1`, `"version": 2`, 1); string(summary)+"\n" != expected {
		t.Fatalf("%v; migrated to %s", err, summary)
	}
	code, _ := wire.ParseCode("K7QD-4MZX")
	closed, otherAddr := time.UnixMilli(rules.Revision), netip.MustParseAddr("203.0.113.8")
	for name, c := range map[string]struct {
		actual   wire.Status
		expected wire.StatusCode
	}{
		"another player":   {rules.CheckPlayer(wire.Key{}, "", otherAddr), 0},
		"a subject":        {rules.CheckPlayer(wire.Key{}, "1042", otherAddr), wire.StatusBannedByOperator},
		"a key":            {rules.CheckPlayer(wire.Key{1}, "", otherAddr), wire.StatusBannedByOperator},
		"an address":       {rules.CheckPlayer(wire.Key{}, "", netip.MustParseAddr("::ffff:203.0.113.7")), wire.StatusBannedByOperator},
		"its /64":          {rules.CheckPlayer(wire.Key{}, "", netip.MustParseAddr("2001:db8:1:2::9")), wire.StatusBannedByOperator},
		"the next /64":     {rules.CheckPlayer(wire.Key{}, "", netip.MustParseAddr("2001:db8:1:3::")), 0},
		"the game":         {rules.CheckGame(wire.Game{Name: "dodgeball", Version: "1.10"}), 0},
		"an old version":   {rules.CheckGame(wire.Game{Name: "dodgeball", Version: "1.3"}), wire.StatusOutdated},
		"another game":     {rules.CheckGame(wire.Game{Name: "tag"}), wire.StatusBannedByOperator},
		"a closed session": {rules.CheckCode(closed, code), wire.StatusBannedByOperator},
		"that code later":  {rules.CheckCode(closed.Add(ClosureDuration), code), 0},
	} {
		if c.actual.Code != c.expected {
			t.Errorf("%s: %+v", name, c.actual)
		}
	}
	next, _ := rules.Edit(closed.Add(ClosureDuration), NewWriter(), func(*Rules) error { return nil })
	if len(next.Closed) != 0 || len(next.Bans) != 4 || len(rules.Closed) != 1 {
		t.Errorf("next: %+v", next)
	}
	if _, err := ParseRules(closed, []byte(`{"version":3,"new":1}`)); err == nil || !strings.Contains(err.Error(), "format is 3") {
		t.Errorf("a later format: %v", err)
	}
}

func TestVersionsCompareByLeadingNumbers(t *testing.T) {
	order := [][]string{{"", "beta"}, {"0.9"}, {"1.0-rc1", "v1-beta"}, {"1", " V1.0.0", "1.0 (build 7)", "1.0+3"}, {"1.0.1"}, {"1.2"}, {"1.10"}, {"20270102"}}
	for i, as := range order {
		for j, bs := range order[1:] {
			for _, a := range as {
				for _, b := range bs {
					if isOlder(a, b) != (i < j+1) {
						t.Errorf("%q older than %q: %v", a, b, isOlder(a, b))
					}
				}
			}
		}
	}
}

func TestParseTargetNormalizesInput(t *testing.T) {
	for input, expected := range map[string]Target{
		"\t Subject: Ab|1 \r\n": "subject:Ab|1", "address:2001:DB8::1": "address:2001:db8::", "KEY:" + strings.ToUpper(wire.FormatKey(wire.Key{1})): KeyTarget(wire.Key{1}),
		"address:[2001:db8::1]": "address:2001:db8::", "address:192.0.2.0/24": "",
		"1042": "", "subject:": "", "address:example.com": "", "key:abc": "", "subject:" + strings.Repeat("x", 65): "",
	} {
		if actual, err := ParseTarget(input); (err == nil) != (expected != "") || err == nil && actual != expected {
			t.Errorf("%q: %q, %v", input, actual, err)
		}
	}
}

func TestShellWordRoundTripsThroughBash(t *testing.T) {
	for _, subject := range []string{"1042", "Zoë O'Neil", "$(echo run)", "`echo run`'; echo run", `"a\b"!`, "\x1b[2J"} {
		word := SubjectTarget(subject).ShellWord()
		actual, err := exec.Command(testenv.NeedProgram(t, "bash"), "-c", "printf %s "+word).Output()
		if Target(actual) != SubjectTarget(subject) || strings.Contains(word, "\x1b") {
			t.Errorf("%q came back as %q: %v", word, actual, err)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add(readFormat1File(f), "subject:1.2-")
	f.Add(parseRules(f, string(readFormat1File(f))).Format(), "")
	f.Fuzz(func(t *testing.T, text []byte, input string) {
		if target, err := ParseTarget(input); err == nil {
			if again, err := ParseTarget(string(target)); err != nil || again != target {
				t.Errorf("%q became %q, %v", target, again, err)
			}
		}
		if isOlder(input, input) {
			t.Errorf("%q is older than itself", input)
		}
		if rules, err := ParseRules(time.Now(), text); err == nil {
			if again, err := ParseRules(time.Now(), rules.Format()); err != nil || !bytes.Equal(again.Format(), rules.Format()) {
				t.Errorf("%s did not come back: %v", rules.Format(), err)
			}
		}
	})
}
