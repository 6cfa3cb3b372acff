package access

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"time"
)

// A Writer identifies one sequence of edits. Each edit under a Writer must start
// from rules that include its previous one, so every process takes a new Writer.
type Writer string

// NewWriter returns a random Writer.
func NewWriter() Writer { return Writer(rand.Text()[:16]) }

type ruleKind string

const (
	kindBan     ruleKind = "ban"
	kindGame    ruleKind = "game"
	kindMinimum ruleKind = "minimum_version"
	kindClosure ruleKind = "closed"
)

// A ruleKey identifies one rule. Name is a target, a game or a code.
type ruleKey struct {
	Kind ruleKind `json:"kind"`
	Name string   `json:"name"`
}

// A ruleValue holds the fields of a rule of any kind. Until is in Unix milliseconds.
type ruleValue struct {
	Message string `json:"message,omitzero"`
	Version string `json:"version,omitzero"`
	Until   int64  `json:"until,omitzero"`
}

// A writeID identifies a write. Sequence counts the edits of Writer from 1.
type writeID struct {
	ruleKey
	Writer   Writer `json:"writer"`
	Sequence uint32 `json:"sequence"`
}

// A write sets one rule. Of concurrent writes to a rule, that with the latest Time is in effect.
type write struct {
	writeID
	ruleValue
	// Time is in Unix milliseconds.
	Time int64 `json:"time"`
}

// compareWrites orders by rule, and then from the lowest precedence to the highest.
func compareWrites(a, b write) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Time, b.Time),
		cmp.Compare(a.Writer, b.Writer), cmp.Compare(a.Sequence, b.Sequence),
		cmp.Compare(a.Version, b.Version), cmp.Compare(a.Message, b.Message), cmp.Compare(a.Until, b.Until))
}

// A history is an observed-remove map without tombstones, a state-based CRDT. A
// write that Seen covers and Writes lacks has been removed or overwritten, so a
// removal affects only the writes that its node had seen. A history is immutable.
type history struct {
	// Seen is a version vector: the highest Sequence of each Writer.
	Seen map[Writer]uint32 `json:"seen"`
	// Writes is sorted by [compareWrites].
	Writes []write `json:"writes"`
}

func (h history) hasSeen(w write) bool { return w.Sequence <= h.Seen[w.Writer] }

// collectValues returns the value in effect for each rule.
func (h history) collectValues() map[ruleKey]ruleValue {
	values := make(map[ruleKey]ruleValue, len(h.Writes))
	for _, w := range h.Writes {
		values[w.ruleKey] = w.ruleValue
	}
	return values
}

// mergeHistory keeps each write that both histories have, or that one has and the other has not seen.
func (h history) mergeHistory(other history) history {
	merged := history{Seen: map[Writer]uint32{}}
	maps.Copy(merged.Seen, h.Seen)
	for writer, sequence := range other.Seen {
		merged.Seen[writer] = max(merged.Seen[writer], sequence)
	}
	unmatched := make(map[writeID]write, len(other.Writes))
	for _, w := range other.Writes {
		unmatched[w.writeID] = w
	}
	for _, w := range h.Writes {
		theirs, shared := unmatched[w.writeID]
		delete(unmatched, w.writeID)
		switch {
		case shared && theirs != w:
			// Two migrations of a format 1 rule differ in Time.
			merged.Writes = append(merged.Writes, slices.MaxFunc([]write{w, theirs}, compareWrites))
		case shared || !other.hasSeen(w):
			merged.Writes = append(merged.Writes, w)
		}
	}
	for _, w := range unmatched {
		if !h.hasSeen(w) {
			merged.Writes = append(merged.Writes, w)
		}
	}
	slices.SortFunc(merged.Writes, compareWrites)
	return merged
}

// recordEdit returns the history after writer has replaced its values with values at unixMilli.
func (h history) recordEdit(unixMilli int64, writer Writer, values map[ruleKey]ruleValue) history {
	previous := h.collectValues()
	// A new list of games rewrites every game on it. Otherwise two concurrent
	// lists could remove each other's games, and the empty result would serve all.
	gamesChanged := !slices.Equal(listGames(previous), listGames(values))
	isUnchanged := func(key ruleKey) bool {
		before, existed := previous[key]
		after, exists := values[key]
		return existed && exists && before == after && (key.Kind != kindGame || !gamesChanged)
	}
	next := history{Seen: map[Writer]uint32{}}
	maps.Copy(next.Seen, h.Seen)
	for _, w := range h.Writes {
		if isUnchanged(w.ruleKey) {
			next.Writes = append(next.Writes, w)
		}
	}
	for key, value := range values {
		if !isUnchanged(key) {
			next.Seen[writer] = h.Seen[writer] + 1
			next.Writes = append(next.Writes, write{writeID{key, writer, next.Seen[writer]}, value, unixMilli})
		}
	}
	slices.SortFunc(next.Writes, compareWrites)
	return next
}

func listGames(values map[ruleKey]ruleValue) (games []string) {
	for key := range values {
		if key.Kind == kindGame {
			games = append(games, key.Name)
		}
	}
	slices.Sort(games)
	return games
}

// newRules returns the rules that are in effect in h. Its maps are not nil.
func newRules(revision int64, h history) *Rules {
	r := &Rules{Revision: revision, Bans: map[Target]string{}, Minimums: map[string]Minimum{}, Closed: map[string]Closure{}, history: h}
	for _, w := range h.Writes {
		r.setValue(w.ruleKey, w.ruleValue)
	}
	r.Games = slices.Compact(r.Games)
	return r
}

func (r *Rules) setValue(key ruleKey, value ruleValue) {
	switch key.Kind {
	case kindBan:
		r.Bans[Target(key.Name)] = value.Message
	case kindGame:
		r.Games = append(r.Games, key.Name)
	case kindMinimum:
		r.Minimums[key.Name] = Minimum{Version: value.Version, Message: value.Message}
	case kindClosure:
		r.Closed[key.Name] = Closure{Until: time.UnixMilli(value.Until).UTC(), Reason: value.Message}
	}
}

// collectValues returns the rules in r's exported fields, whatever its history holds.
func (r *Rules) collectValues() map[ruleKey]ruleValue {
	values := make(map[ruleKey]ruleValue, r.Len())
	for target, reason := range r.Bans {
		values[ruleKey{kindBan, string(target)}] = ruleValue{Message: reason}
	}
	for _, game := range r.Games {
		values[ruleKey{kindGame, game}] = ruleValue{}
	}
	for game, minimum := range r.Minimums {
		values[ruleKey{kindMinimum, game}] = ruleValue{Message: minimum.Message, Version: minimum.Version}
	}
	for code, closure := range r.Closed {
		values[ruleKey{kindClosure, code}] = ruleValue{Message: closure.Reason, Until: closure.Until.UnixMilli()}
	}
	return values
}

// recordChanges returns r with the differences between its exported fields and
// its history recorded as an edit by writer at now.
func (r *Rules) recordChanges(now time.Time, writer Writer) *Rules {
	values := r.collectValues()
	if maps.Equal(values, r.history.collectValues()) {
		return newRules(r.Revision, r.history)
	}
	revision := max(r.Revision+1, now.UnixMilli())
	return newRules(revision, r.history.recordEdit(revision, writer, values))
}

// Merge returns the rules with every edit of r and of other. It is commutative,
// associative and idempotent. A rule is absent only if an edit that had seen it removed it.
func (r *Rules) Merge(other *Rules) *Rules {
	return newRules(max(r.Revision, other.Revision), r.history.mergeHistory(other.history))
}

// Equal reports whether r and other include the same edits.
func (r *Rules) Equal(other *Rules) bool {
	return slices.Equal(r.history.Writes, other.history.Writes) && maps.Equal(r.history.Seen, other.history.Seen)
}
