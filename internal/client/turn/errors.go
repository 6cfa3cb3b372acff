package turn

import (
	"errors"
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/protocol/stun"
)

var (
	// ErrNoResponse means that a request has had no response for a second or more.
	ErrNoResponse = errors.New("the relay does not answer")
	// ErrCredentials means that the credentials are wrong or have expired.
	ErrCredentials = errors.New("the relay does not accept the credentials")

	errNoAddress = errors.New("the relay granted an allocation but gave no address")
)

// A RefusedError is the relay's error response.
type RefusedError struct {
	Code   int    // such as 486 for a quota reached (RFC 8656 §19)
	Reason string // the reason phrase, which may be empty
}

func (e *RefusedError) Error() string {
	if e.Reason == "" {
		return fmt.Sprintf("the relay refused with error %d", e.Code)
	}
	return fmt.Sprintf("the relay refused with error %d %q", e.Code, e.Reason)
}

// Is reports whether target is [ErrCredentials] and e rejects the credentials.
func (e *RefusedError) Is(target error) bool {
	return target == ErrCredentials &&
		(e.Code == stun.CodeUnauthorized || e.Code == stun.CodeWrongCredentials)
}
