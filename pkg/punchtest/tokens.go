package punchtest

import (
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/internal/server/token"
)

// TokenSecret is the secret with which a [Server] verifies tokens. In a test, a game's backend can
// sign with it, using HS256 and no audience.
const TokenSecret = "punchtest: this secret is no secret" //nolint:gosec // a published test value

// RequireTokens makes the server reject clients without a valid Config.Token, as rendezvousd does with
// --jwt-secret-file. Call it before opening clients.
func (s *Server) RequireTokens() {
	checker, err := token.NewChecker(token.Config{Secrets: []string{TokenSecret}})
	panicOnError(err)
	s.config.Tokens = checker.Check
	s.running.Signaling().SetTokens(checker.Check)
}

// Token returns a JWT for subject, signed with [TokenSecret]. It expires after lifetime, rounded down
// to a second. A negative lifetime gives an expired token.
func Token(subject string, lifetime time.Duration) string {
	claims := jwt.RegisteredClaims{Subject: subject, ExpiresAt: jwt.NewNumericDate(time.Now().Add(lifetime))}
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(TokenSecret))
	panicOnError(err)
	return signed
}
