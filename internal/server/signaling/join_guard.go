package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A guess costs guessCost tokens, so a client may make 10 at once and then one every 5 s. That is
// below its address's limit, so one client in a retry loop does not lock out others behind its NAT.
const guessCost = 5

var guessRate = ratelimit.Rate{PerSecond: 1, Burst: 10 * guessCost}

// A joinGuard has the checks that listeners and lobbies share: code lookup, the
// limit on wrong codes and passwords, and the limit on each client's sessions.
type joinGuard struct {
	*environment
	codes  *codeRegistry
	policy *accessPolicy
}

// acquireSessionSlot reserves capacity for one more listener or lobby binding of c, and reports whether there was any.
func (g *joinGuard) acquireSessionSlot(c *client) bool {
	return len(c.codes)+c.bindings.Len() < maxSessionsPerClient && !g.underMemoryPressure() && g.limits.sessions.Acquire(c.account)
}

// resolveCode returns the local entry of code for c, if it is of game and kind.
// Otherwise it returns a statusError, which may be a redirect, or a storeQueryError.
func (g *joinGuard) resolveCode(now time.Time, c *client, code wire.Code, game wire.Game, kind wire.ListingKind) (store.Entry, error) {
	if status := g.policy.checkNewRequest(now, c, game); status != lobby.Allowed {
		return store.Entry{}, statusError(status)
	}
	// This precedes the lookup, so a client over the limit learns nothing even from a correct guess.
	if !g.canGuess(now, c) || !c.allowRequest(now, g.limits.joins) {
		return store.Entry{}, statusError{Code: wire.StatusRateLimited}
	}
	entry, found := g.codes.directory.Find(code)
	if !found {
		if err := g.codes.syncDirectory(c.suspended); err != nil {
			return store.Entry{}, err
		}
	}
	isSameGame := found && entry.Game.Name == game.Name
	isMatch := isSameGame && entryKind(entry) == kind
	switch {
	case isMatch && entry.Game != game:
		return store.Entry{}, statusError{Code: wire.StatusGameVersionMismatch, Detail: entry.Game.Version}
	case isMatch && entry.Node != 0:
		return store.Entry{}, statusError(g.codes.redirectTo(entry.Node))
	case isMatch:
		return entry, nil
	case g.codes.recovery.isOpen(now):
		return store.Entry{}, statusError{Code: wire.StatusRestoring}
	}
	status := wire.Status{Code: wire.StatusUnknownCode}
	if isSameGame {
		status.Detail = entryKind(entry).String()
	}
	return store.Entry{}, g.chargeIfGuess(now, c, status)
}

func entryKind(entry store.Entry) wire.ListingKind {
	if entry.Session == (wire.SessionID{}) {
		return wire.KindListener
	}
	return wire.KindSession
}

// canGuess reports whether c and its address both have tokens for a wrong code or password. It takes none.
func (g *joinGuard) canGuess(now time.Time, c *client) bool {
	tokens := c.guessTokens
	return tokens.Take(g.uptimeAt(now), guessRate, guessCost) && !g.limits.guesses.Exhausted(now, c.account)
}

// chargeIfGuess returns asError(status). If that is for a wrong code or password, it charges c and its address.
func (g *joinGuard) chargeIfGuess(now time.Time, c *client, status wire.Status) error {
	if g.limits.guesses != nil && (status.Code == wire.StatusUnknownCode || status.Code == wire.StatusWrongPassword) {
		c.guessTokens.Take(g.uptimeAt(now), guessRate, guessCost)
		g.limits.guesses.Allow(now, c.account)
	}
	return asError(status)
}
