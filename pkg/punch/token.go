package punch

import (
	"fmt"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// SetToken replaces Config.Token with a newer one for the same player. Games in
// progress do not need that, but hosting, joining and searching need a token that has not expired.
func (e *Endpoint) SetToken(token string) error {
	token, err := normalizeToken(token)
	if err != nil {
		return err
	}
	err = endpoint.ErrEndpointClosed
	e.engine.Do(func(time.Time) {
		e.engine.SetToken(token)
		err = nil
	})
	return err
}

// normalizeToken returns token without the quotes of JSON or the scheme of an HTTP header, from which it may be copied.
func normalizeToken(token string) (string, error) {
	token = strings.Trim(token, " \t\r\n\"'")
	if scheme, rest, found := strings.Cut(token, " "); found && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(rest)
	}
	if len(token) > wire.MaxToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%w: a token is at most %d bytes of ASCII, without spaces", ErrToken, wire.MaxToken)
	}
	return token, nil
}
