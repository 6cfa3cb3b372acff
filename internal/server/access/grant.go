package access

import (
	"context"
	"fmt"
	"time"
)

// TokenVerifier verifies a player's token at time now. Its errors are sent to that player.
type TokenVerifier func(now time.Time, token string) (Grant, error)

// A KeyPendingError is the error of a [TokenVerifier] that lacks a token's key, but may obtain it later.
type KeyPendingError struct {
	// Refresh ends when the verifier has read its keys again, or after a timeout.
	Refresh context.Context
}

// Error returns the text for the player.
func (*KeyPendingError) Error() string {
	return "the token is not signed with a key that the server has from the issuer"
}

// A Grant holds the claims of a verified token.
type Grant struct {
	Subject string
	Expires time.Time
}

// NewGrant returns a Grant, or an error if subject is not a valid member subject.
func NewGrant(subject string, expires time.Time) (Grant, error) {
	if err := checkSubject(subject); err != nil {
		return Grant{}, fmt.Errorf("in the token, %w", err)
	}
	return Grant{subject, expires}, nil
}
