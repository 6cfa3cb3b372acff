package access

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func parseRules(t testing.TB, text string) *Rules {
	t.Helper()
	rules, err := ParseRules(time.Now(), []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func editRules(t *testing.T, rules *Rules, change func(*Rules)) *Rules {
	t.Helper()
	next, err := rules.Edit(time.Now(), NewWriter(), func(r *Rules) error { change(r); return nil })
	if err != nil {
		t.Fatal(err)
	}
	return next
}

// A modelReplica pairs rules with a reference model: the sets of all ban operations seen, and of those undone.
type modelReplica struct {
	rules   *Rules
	writer  Writer
	added   map[int]Target
	removed map[int]bool
}

func (m modelReplica) cloneReplica() modelReplica {
	return modelReplica{m.rules, NewWriter(), maps.Clone(m.added), maps.Clone(m.removed)}
}

func (m modelReplica) markRemoved(target Target) {
	for id, banned := range m.added {
		m.removed[id] = m.removed[id] || banned == target
	}
}

func (m modelReplica) listBans() []Target {
	var targets []Target
	for id, target := range m.added {
		if !m.removed[id] {
			targets = append(targets, target)
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

func TestRandomEditsMergesAndRestoresMatchTheModel(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		backups := []modelReplica{{&Rules{}, "", map[int]Target{}, map[int]bool{}}}
		replicas := []modelReplica{backups[0].cloneReplica(), backups[0].cloneReplica(), backups[0].cloneReplica()}
		for step := range 80 {
			replica, other := &replicas[random.IntN(3)], replicas[random.IntN(3)]
			target := SubjectTarget(strconv.Itoa(random.IntN(4)))
			skewedNow := time.Unix(random.Int64N(1000), 0)
			switch random.IntN(8) {
			case 0, 1:
				replica.rules, _ = replica.rules.Edit(skewedNow, replica.writer, func(r *Rules) error { r.Bans[target] = strconv.Itoa(step); return nil })
				replica.markRemoved(target)
				replica.added[step] = target
			case 2:
				replica.rules, _ = replica.rules.Edit(skewedNow, replica.writer, func(r *Rules) error { delete(r.Bans, target); return nil })
				replica.markRemoved(target)
			case 3:
				backups = append(backups, replica.cloneReplica())
			case 4:
				*replica = backups[random.IntN(len(backups))].cloneReplica()
			default:
				reversed := other.rules.Merge(replica.rules)
				replica.rules = replica.rules.Merge(parseRules(t, string(other.rules.FormatRecord(1))))
				if !replica.rules.Equal(reversed) {
					t.Fatalf("seed %d, step %d: Merge is not commutative", seed, step)
				}
				maps.Copy(replica.added, other.added)
				for id, removed := range other.removed {
					replica.removed[id] = replica.removed[id] || removed
				}
			}
			if actual := slices.Sorted(maps.Keys(replica.rules.Bans)); !slices.Equal(actual, replica.listBans()) {
				t.Fatalf("seed %d, step %d: bans are %q, expected %q", seed, step, actual, replica.listBans())
			}
		}
	}
}

func TestConcurrentGameListsMergeToTheirUnion(t *testing.T) {
	base := editRules(t, &Rules{}, func(r *Rules) { r.Games = []string{"a", "b", "c"} })
	first := editRules(t, base, func(r *Rules) { r.Games = []string{"a"} })
	second := editRules(t, base, func(r *Rules) { r.Games = []string{"b"} })
	if games := first.Merge(second).Merge(base).Games; !slices.Equal(games, []string{"a", "b"}) {
		t.Errorf("games are %q", games)
	}
}

func TestFormat1CopyNeitherErasesNorUndoesARemoval(t *testing.T) {
	current := editRules(t, parseRules(t, string(readFormat1File(t))), func(r *Rules) { delete(r.Bans, "subject:1042") })
	current = current.Merge(parseRules(t, string(readFormat1File(t))))
	current = current.Merge(parseRules(t, `{"version": 1, "revision": 9999999999999, "bans": {"subject:new": ""},
		"minimum_versions": {"dodgeball": {"version": "2"}}}`))
	_, resurrected := current.Bans["subject:1042"]
	if resurrected || len(current.Bans) != 4 || current.Minimums["dodgeball"].Version != "2" {
		t.Errorf("merged to %+v", current.Summary())
	}
}

func TestHandEditsMergeAsChanges(t *testing.T) {
	base := parseRules(t, string(readFormat1File(t)))
	edited := parseRules(t, strings.NewReplacer(
		`"subject:1042": "cheating"`, `" Address: 2001:DB8::1": "new"`, `"address:203.0.113.7": "spam"`, `"address:203.0.113.7": "changed"`,
	).Replace(string(base.Format())))
	merged := base.Merge(edited)
	if !edited.NeedsSaving() || len(merged.Bans) != 4 || merged.Bans["address:2001:db8::"] != "new" || merged.Bans["address:203.0.113.7"] != "changed" {
		t.Errorf("bans are %q", merged.Bans)
	}
}

func TestMalformedRulesAreRejectedByName(t *testing.T) {
	for text, expected := range map[string]string{
		`{"version": 1, "ban": {"subject:a": ""}}`:                                   `unknown key "ban"`,
		`{"version": 2, "minimum_versions": {"a": {"version": "1", "mesage": "x"}}}`: `unknown key "mesage"`,
		`{"version": 2, "bans": {"subject:a": ""}, "bans": {}}`:                      `duplicate`,
		`{"version": 2, "bans": {"1042": ""}}`:                                       `"1042"`,
		`{"version": 2, "closed": {"oops": {}}}`:                                     `"oops"`,
		`{"version": 2} {}`:                                                          `after top-level value`,
		`{"bans": {}}`:                                                               `"version"`,
		`{"version": 2, "history": {"writes": [{"kind": "game", "name": "a"}]}}`:     `"history"`,
	} {
		if _, err := ParseRules(time.Now(), []byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: %v, expected %s", text, err, expected)
		}
	}
}

func TestMergeBeyondMaxRulesLosesNothingAndAllowsRemovals(t *testing.T) {
	full := editRules(t, &Rules{}, func(r *Rules) {
		for i := range MaxRules {
			r.Bans[SubjectTarget(fmt.Sprint(i))] = ""
		}
	})
	merged := parseRules(t, string(full.Merge(editRules(t, &Rules{}, func(r *Rules) { r.Games = []string{"a", "b"} })).Format()))
	if _, err := merged.Edit(time.Now(), NewWriter(), func(r *Rules) error { r.Bans["subject:more"] = ""; return nil }); err == nil {
		t.Error("a command added a rule beyond MaxRules")
	}
	if count := editRules(t, merged, func(r *Rules) { delete(r.Bans, "subject:0") }).Len(); count != MaxRules+1 {
		t.Errorf("%d rules, expected %d", count, MaxRules+1)
	}
}
