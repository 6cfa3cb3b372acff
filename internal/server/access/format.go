package access

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// formatVersion is the format that [Rules.Format] writes. Files of format 1 have no history.
const formatVersion = 2

// A Summary is the JSON form of rules without their history. [ParseRules] accepts it.
type Summary struct {
	Version int `json:"version"`
	Rules
}

// A document is the JSON form of rules in a file or a store.
type document struct {
	Summary
	History history `json:"history,omitzero"`
}

// Summary returns the rules in effect, for display.
func (r *Rules) Summary() Summary { return Summary{formatVersion, *r} }

// Format returns the rules and their history as JSON.
func (r *Rules) Format() []byte { return document{r.Summary(), r.history}.encodeJSON() }

// FormatRecord returns the JSON for a cluster's store, with revision. It is format 1
// with the history as one more key, which nodes of that format ignore, so that
// they enforce every change during a rolling upgrade.
func (r *Rules) FormatRecord(revision int64) []byte {
	doc := document{r.Summary(), r.history}
	doc.Version, doc.Revision = 1, revision
	return doc.encodeJSON()
}

func (doc document) encodeJSON() []byte {
	// The error is nil: every string is valid UTF-8, and every time is within range.
	text, _ := json.Marshal(doc, json.Deterministic(true), jsontext.WithIndent("  "))
	return append(text, '\n')
}

// ParseRules reads text in format 1 or 2. Unknown and duplicate keys are errors.
// Where the rules differ from their history, text has been edited
// by hand, and the differences are recorded as an edit at now.
func ParseRules(now time.Time, text []byte) (*Rules, error) {
	doc, err := decodeDocument(text)
	if err != nil {
		return nil, err
	}
	rules, err := normalizeNames(&doc.Rules)
	if err != nil {
		return nil, err
	}
	if err := rules.checkValues(); err != nil {
		return nil, err
	}
	if doc.Version == 1 && doc.History.Seen == nil {
		return migrateFormat1(rules), nil
	}
	if err := doc.History.checkWrites(); err != nil {
		return nil, fmt.Errorf(`in "history", which is not to be edited: %w`, err)
	}
	slices.SortFunc(doc.History.Writes, compareWrites)
	rules.history = doc.History
	recorded := rules.recordChanges(now, NewWriter())
	recorded.needsSaving = !recorded.Equal(rules)
	return recorded, nil
}

// NeedsSaving reports whether [ParseRules] migrated r or recorded an edit in it, so that its text lacks part of its history.
func (r *Rules) NeedsSaving() bool { return r.needsSaving }

// decodeDocument checks the version first, since a later format may have unknown keys.
func decodeDocument(text []byte) (doc document, err error) {
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &header, json.MatchCaseInsensitiveNames(true)); err != nil {
		return doc, err
	}
	if header.Version != 1 && header.Version != formatVersion {
		return doc, fmt.Errorf(`their format is %d, and this release reads "version" 1 and %d`, header.Version, formatVersion)
	}
	err = json.Unmarshal(text, &doc, json.MatchCaseInsensitiveNames(true), json.RejectUnknownMembers(true))
	semantic, isSemantic := errors.AsType[*json.SemanticError](err)
	if isSemantic && errors.Is(err, json.ErrUnknownName) {
		return doc, fmt.Errorf("unknown key %.100q, at %.200q", semantic.JSONPointer.LastToken(), semantic.JSONPointer)
	}
	return doc, err
}

// normalizeNames returns typed with its targets and codes spelled as the commands store them.
func normalizeNames(input *Rules) (*Rules, error) {
	rules := newRules(input.Revision, history{})
	rules.Games, rules.Minimums = input.Games, input.Minimums
	for text, reason := range input.Bans {
		target, err := ParseTarget(string(text))
		if err != nil {
			return nil, fmt.Errorf("the ban of %.100q: %w", text, err)
		}
		rules.Bans[target] = max(rules.Bans[target], reason) // deterministic for two spellings of a target
	}
	for text, closure := range input.Closed {
		code, err := wire.ParseCode(text)
		if err != nil {
			return nil, fmt.Errorf("the closed session %.100q: %w", text, err)
		}
		rules.Closed[code.String()] = closure
	}
	return rules, nil
}

// migrateFormat1 gives each rule a Writer derived from its content. Every node thus
// migrates a rule to the same write, and a copy in format 1 cannot undo its removal.
func migrateFormat1(rules *Rules) *Rules {
	h := history{Seen: map[Writer]uint32{}}
	for key, value := range rules.collectValues() {
		digest := sha256.Sum256(fmt.Appendf(nil, "%s %x %x %x %d", key.Kind, key.Name, value.Message, value.Version, value.Until))
		writer := Writer(fmt.Sprintf("%x", digest[:10]))
		h.Seen[writer] = 1
		h.Writes = append(h.Writes, write{writeID{key, writer, 1}, value, rules.Revision})
	}
	slices.SortFunc(h.Writes, compareWrites)
	migrated := newRules(rules.Revision, h)
	migrated.needsSaving = true
	return migrated
}

// checkWrites validates every write, since a merge may put any of them into effect.
func (h history) checkWrites() error {
	ids := make(map[writeID]bool, len(h.Writes))
	for _, w := range h.Writes {
		single := newRules(0, history{Writes: []write{w}})
		if single.Len() != 1 || w.Sequence == 0 || !h.hasSeen(w) || ids[w.writeID] {
			return fmt.Errorf(`the write to %.100q has an unknown kind, is repeated, or is missing from "seen"`, w.Name)
		}
		if err := single.checkValues(); err != nil {
			return err
		}
		ids[w.writeID] = true
	}
	return nil
}
