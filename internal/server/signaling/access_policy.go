package signaling

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

// credentials are the result of verifying a client's latest token.
type credentials struct {
	access.Grant
	// lastError is why the latest token was rejected, or "".
	lastError string
	// pendingToken is the latest token while its verification fails with an [access.KeyPendingError].
	pendingToken string
}

// An accessPolicy applies the operator's token requirement and rules.
type accessPolicy struct {
	// tokens is nil if no token is required.
	tokens        access.TokenVerifier
	rules         *access.Rules
	tokenAttempts *ratelimit.PerAddress
}

// handleToken verifies token and stores the result in c. A link keeps its first
// subject, since it holds that subject's slots and bans.
//
// If c has no valid token and the key of this one is pending, handleToken returns a
// storeQueryError, so that the later requests of c wait for one refresh of the keys.
func (p *accessPolicy) handleToken(now time.Time, c *client, token string) error {
	if p.tokens == nil {
		return nil
	}
	// The first token is not charged: the handshake was, and a client sends each token once.
	isFirst := c.credentials == nil
	if isFirst {
		c.credentials = &credentials{}
	}
	if len(token) > wire.MaxToken || !isFirst && !c.allowRequest(now, p.tokenAttempts) {
		c.credentials.lastError = "the token is too long, or too many have been tried from this address"
		return nil
	}
	pending := p.verifyToken(now, c, token)
	if pending == nil || c.suspended != nil || now.Before(c.credentials.Expires) {
		return nil
	}
	return storeQueryError(func(_ *suspendedRequest, done func(error)) {
		context.AfterFunc(pending.Refresh, func() { done(nil) })
	})
}

// verifyToken stores in c the result of verifying token at now. It returns nil unless the token's key is pending.
func (p *accessPolicy) verifyToken(now time.Time, c *client, token string) *access.KeyPendingError {
	c.credentials.pendingToken = ""
	grant, err := p.tokens(now, token)
	pending, isPending := errors.AsType[*access.KeyPendingError](err)
	switch {
	case isPending:
		c.credentials.lastError, c.credentials.pendingToken = err.Error(), token
	case err != nil:
		c.credentials.lastError = err.Error()
	case c.Subject() != "" && c.Subject() != grant.Subject:
		c.credentials.lastError = "the token's subject differs from that of this endpoint's first token"
	default:
		*c.credentials = credentials{Grant: grant}
	}
	return pending
}

// retryPendingToken verifies the token of c again if its key was missing, since a client sends each token
// once. That is charged as a join, so it is skipped while c has a token that expires after validAt.
func (p *accessPolicy) retryPendingToken(now, validAt time.Time, c *client) {
	isPending := c.credentials != nil && c.credentials.pendingToken != ""
	if isPending && !validAt.Before(c.credentials.Expires) && c.allowRequest(now, p.tokenAttempts) {
		_ = p.verifyToken(now, c, c.credentials.pendingToken) // this request does not wait for a refresh
	}
}

// checkNewRequest refuses c if it may not host, join or search for game.
func (p *accessPolicy) checkNewRequest(now time.Time, c *client, game wire.Game) wire.Status {
	return cmp.Or(p.rules.CheckGame(game), p.checkToken(now, now, c), p.checkBan(c))
}

// checkRestore refuses c if it may not restore a code, pair or membership. An expired
// token is accepted for serverkey.TicketTTL, so that a game can outlast its players' tokens.
func (p *accessPolicy) checkRestore(now time.Time, c *client) wire.Status {
	return cmp.Or(p.checkToken(now, now.Add(-serverkey.TicketTTL), c), p.checkBan(c))
}

// checkBan refuses c if the operator has banned its key, subject or address.
func (p *accessPolicy) checkBan(c *client) wire.Status {
	return p.rules.CheckPlayer(c.Key(), c.Subject(), c.path.remote.Addr())
}

// checkToken refuses c if a token is required and c has none that expires after validAt.
func (p *accessPolicy) checkToken(now, validAt time.Time, c *client) wire.Status {
	p.retryPendingToken(now, validAt, c)
	switch {
	case p.tokens == nil:
		return lobby.Allowed
	case c.credentials == nil:
		return wire.Status{Code: wire.StatusInvalidToken, Detail: "it requires a token from the game's backend"}
	case validAt.Before(c.credentials.Expires):
		return lobby.Allowed
	}
	return wire.Status{Code: wire.StatusInvalidToken, Detail: cmp.Or(c.credentials.lastError, "the token has expired")}
}
