// Package access decides who may use a server, from the operator's rules and the tokens that a
// game's backend issues to its players. It does no I/O.
package access

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// MaxRules is the limit to which commands may raise [Rules.Len]. A merge may exceed it, since
	// it must lose no rule.
	MaxRules = 20_000
	// MaxRulesSize exceeds the size in bytes of MaxRules rules as JSON, with their history.
	MaxRulesSize = 128 << 20
	// ClosureDuration is how long the code of a closed session is refused.
	ClosureDuration = 10 * time.Minute
)

// Rules are the operator's bans and restrictions. The zero value allows everyone. Rules are
// immutable: see [Rules.Edit].
type Rules struct {
	// Revision is the time of the last change, in Unix milliseconds.
	Revision int64 `json:"revision"`
	// Bans maps each banned [Target] to the reason.
	Bans map[Target]string `json:"bans,omitempty"`
	// Games lists the allowed games. If it is empty, all are allowed.
	Games []string `json:"games,omitempty"`
	// Minimums is keyed by game name.
	Minimums map[string]Minimum `json:"minimum_versions,omitempty"`
	// Closed is keyed by [wire.Code.String].
	Closed map[string]Closure `json:"closed,omitempty"`

	history     history
	needsSaving bool
}

// A Minimum is the oldest allowed version of a game, with the message for older versions.
type Minimum struct {
	Version string `json:"version"`
	Message string `json:"message,omitempty"`
}

// A Closure is a session that the operator has closed.
type Closure struct {
	Until  time.Time `json:"until"`
	Reason string    `json:"reason,omitempty"`
}

// Edit returns the rules that result from calling change on a copy of r. The
// differences are recorded as writes of writer at now. Expired closures are dropped.
func (r *Rules) Edit(now time.Time, writer Writer, change func(*Rules) error) (*Rules, error) {
	next := newRules(r.Revision, r.history)
	maps.DeleteFunc(next.Closed, func(_ string, c Closure) bool { return !now.Before(c.Until) })
	if err := change(next); err != nil {
		return nil, err
	}
	// A merge may exceed the limit, and removals must then still work.
	if count := next.Len(); count > max(MaxRules, r.Len()) {
		return nil, fmt.Errorf("there would be %d rules, and the limit is %d", count, MaxRules)
	}
	if err := next.checkValues(); err != nil {
		return nil, err
	}
	return next.recordChanges(now, writer), nil
}

// Len returns the number of bans, games, minimum versions and closed sessions.
func (r *Rules) Len() int { return len(r.Bans) + len(r.Games) + len(r.Minimums) + len(r.Closed) }

// AddMissing copies into r each rule of backup for which r has none, except closures
// that have expired at now. It returns how many it copied. It is for use inside [Rules.Edit].
func (r *Rules) AddMissing(now time.Time, backup *Rules) (added int) {
	present := r.collectValues()
	for key, value := range backup.collectValues() {
		_, exists := present[key]
		if !exists && (key.Kind != kindClosure || value.Until > now.UnixMilli()) {
			r.setValue(key, value)
			added++
		}
	}
	return added
}

// checkValues returns an error for a rule that is malformed or exceeds a size limit.
func (r *Rules) checkValues() error {
	status := lobby.Allowed
	for target, reason := range r.Bans {
		if parsed, err := ParseTarget(string(target)); err != nil || parsed != target {
			return fmt.Errorf("the ban of %.100q is not written as the ban command would", target)
		}
		status = cmp.Or(status, lobby.CheckText("the reason", reason, wire.MaxReason))
	}
	for _, game := range r.Games {
		status = cmp.Or(status, lobby.CheckGame(wire.Game{Name: game}))
	}
	for game, minimum := range r.Minimums {
		if numbers, _ := parseVersion(minimum.Version); numbers == nil {
			return fmt.Errorf("the version %.64q does not start with a number, as 1.4.2 does", minimum.Version)
		}
		status = cmp.Or(status, lobby.CheckGame(wire.Game{Name: game, Version: minimum.Version}), lobby.CheckText("the message", minimum.Message, wire.MaxReason))
	}
	for code, closure := range r.Closed {
		if year := closure.Until.UTC().Year(); year < 0 || year > 9999 {
			return fmt.Errorf("%.100q is closed until the year %d; expected 0 to 9999", code, year)
		}
		status = cmp.Or(status, lobby.CheckText("the reason", closure.Reason, wire.MaxReason))
	}
	if status != lobby.Allowed {
		return errors.New(status.Detail)
	}
	return nil
}

// CheckPlayer returns an error status if key, subject or addr is banned. subject is empty for a player without
// a token.
func (r *Rules) CheckPlayer(key wire.Key, subject string, addr netip.Addr) wire.Status {
	if len(r.Bans) == 0 {
		return lobby.Allowed
	}
	for _, target := range []Target{KeyTarget(key), SubjectTarget(subject), AddressTarget(addr)} {
		if reason, banned := r.Bans[target]; banned {
			return newOperatorStatus("you are banned from it", reason)
		}
	}
	return lobby.Allowed
}

// CheckGame returns an error status if game is not in Games, or is older than its minimum version.
func (r *Rules) CheckGame(game wire.Game) wire.Status {
	if len(r.Games) > 0 && !slices.Contains(r.Games, game.Name) {
		return newOperatorStatus("it does not serve this game", "")
	}
	if minimum, exists := r.Minimums[game.Name]; exists && isOlder(game.Version, minimum.Version) {
		return wire.Status{Code: wire.StatusOutdated, Detail: cmp.Or(minimum.Message, "the oldest version served is "+minimum.Version)}
	}
	return lobby.Allowed
}

// CheckCode returns an error status if the operator has closed the session with code, and the closure lasts
// beyond now.
func (r *Rules) CheckCode(now time.Time, code wire.Code) wire.Status {
	if len(r.Closed) == 0 {
		return lobby.Allowed
	}
	if closure := r.Closed[code.String()]; now.Before(closure.Until) {
		return newOperatorStatus("its operator has closed the session", closure.Reason)
	}
	return lobby.Allowed
}

func newOperatorStatus(summary, reason string) wire.Status {
	return wire.Status{Code: wire.StatusBannedByOperator, Detail: strings.TrimSuffix(summary+": "+reason, ": ")}
}
