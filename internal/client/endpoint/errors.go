package endpoint

import (
	"context"
	"errors"
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The errors that package punch exports, and documents, under the same names.
var (
	ErrUnknownCode       = errors.New("no such session")
	ErrServerUnreachable = errors.New("the server does not answer")
	ErrWrongServerKey    = errors.New("the server's key is not the one in the URL")
	ErrVersionMismatch   = errors.New("version mismatch")
	ErrRefused           = errors.New("the host refused")
	ErrHostSilent        = errors.New("the host does not answer")
	ErrAdmitTimeout      = errors.New("the host is running, but has not decided whether to admit this player")
	ErrHandshakeFailed   = errors.New("the handshake with the host failed")
	ErrWrongPassword     = errors.New("the password is wrong or missing")
	ErrSessionFull       = errors.New("the session is full")
	ErrRateLimited       = errors.New("too many tries")
	ErrServerFull        = errors.New("the server is full")
	ErrServerDegraded    = errors.New("the server responds, but cannot complete the request")
	ErrToken             = errors.New("the server has not let this player in")
	ErrBarred            = errors.New("barred by the server")
	ErrOutdated          = errors.New("this version of the game is too old for the server")
	ErrNoPublicPort      = errors.New("no port that players can reach")
	ErrPortUnavailable   = errors.New("the port cannot be opened")
	ErrInvalid           = errors.New("invalid argument")

	ErrBusy            = errors.New("the connection cannot take the message yet; try again later")
	ErrClosed          = errors.New("closed")
	ErrUndelivered     = errors.New("reliable messages were not acknowledged in time")
	ErrPeerLost        = errors.New("the peer stopped answering; it has crashed or lost its network")
	ErrServerRestarted = errors.New("the server has restarted, or had given up on this connection; join again")
)

var (
	// ErrEndpointClosed is for a call after Shutdown has started. It matches [ErrClosed].
	ErrEndpointClosed = fmt.Errorf("the endpoint is %w", ErrClosed)
	// ErrNoServer is for a call that needs a rendezvous server. It matches [ErrInvalid].
	ErrNoServer = Invalidf("the endpoint was opened without a rendezvous server")
	// ErrUnlistedProperties is for options with Properties and no Name. It matches [ErrInvalid].
	ErrUnlistedProperties = Invalidf("properties are shown only in the list of sessions; give a name to be listed")
)

// A classifiedError has the text of cause, and matches both cause and class.
type classifiedError struct{ class, cause error }

func (e *classifiedError) Error() string   { return e.cause.Error() }
func (e *classifiedError) Unwrap() []error { return []error{e.class, e.cause} }

// Classify returns an error that has the text of cause, and matches both cause and class.
func Classify(class, cause error) error { return &classifiedError{class, cause} }

// Invalidf is [fmt.Errorf] for an error that matches [ErrInvalid].
func Invalidf(format string, args ...any) error {
	return Classify(ErrInvalid, fmt.Errorf(format, args...))
}

// ExplainTimeout adds reason to contextErr if that is a deadline's, and otherwise returns contextErr.
func ExplainTimeout(contextErr, reason error) error {
	if errors.Is(contextErr, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", contextErr, reason)
	}
	return contextErr
}

// NewHostUnresponsiveError returns [ErrHostSilent] with advice for the player.
func NewHostUnresponsiveError() error {
	return fmt.Errorf("%w; check that it is still running, and try again", ErrHostSilent)
}

// NewAdmitTimeoutError returns [ErrAdmitTimeout] with advice for the player.
func NewAdmitTimeoutError() error {
	return fmt.Errorf("%w; ask the host to decide sooner, and try again", ErrAdmitTimeout)
}

// OwnSessionError returns the error for a dial to one of the endpoint's own listeners.
func (e *Endpoint) OwnSessionError() error {
	return e.config.NewRefusedError("an endpoint cannot join its own session; open a second one")
}

// StatusError returns the error for the status code and detail of a server's or host's rejection.
func (e *Endpoint) StatusError(statusCode wire.StatusCode, detail string) error {
	if err := e.commonStatusError(statusCode, detail); err != nil {
		return err
	}
	return e.config.NewRefusedError(detail)
}

// commonStatusError returns the error for a status code that listeners and lobbies share, or nil.
func (e *Endpoint) commonStatusError(statusCode wire.StatusCode, detail string) error {
	switch statusCode {
	case wire.StatusUnknownCode:
		switch detail {
		case wire.KindListener.String():
			return fmt.Errorf("%w: the code is a plain listener's; connect with punch.Endpoint.Dial (in C, punch_join)", ErrUnknownCode)
		case wire.KindSession.String():
			return fmt.Errorf("%w among the listeners: the code is a session's; join it with session.Join (in C, punch_session_join)", ErrUnknownCode)
		}
		return fmt.Errorf("%w; check the code with the host: it works only in the same game, and expires 10 s after the host leaves", ErrUnknownCode)
	case wire.StatusGameVersionMismatch:
		return fmt.Errorf("%w: the host has version %q of the game and you have %q; update whichever is older",
			ErrVersionMismatch, detail, e.config.Game.Version)
	case wire.StatusRateLimited:
		return fmt.Errorf("%w from this address; check the code, and wait a minute", ErrRateLimited)
	case wire.StatusServerFull:
		return fmt.Errorf("%w, or has reached a limit for this address or host; try again later", ErrServerFull)
	case wire.StatusInvalidToken:
		return fmt.Errorf("%w: %s; sign in again", ErrToken, detail)
	case wire.StatusBannedByOperator:
		return fmt.Errorf("%w: %q; ask its operator", ErrBarred, detail)
	case wire.StatusOutdated:
		return fmt.Errorf("%w: %q; update it", ErrOutdated, detail)
	case wire.StatusWrongPassword:
		return fmt.Errorf("%w; ask the host for it", ErrWrongPassword)
	case wire.StatusSessionFull:
		return fmt.Errorf("%w: %s; try again when someone has left", ErrSessionFull, detail)
	default:
		return nil
	}
}

// FatalHandshakeError returns the error for a server handshake that failed with
// handshakeErr, if retrying cannot fix it, and otherwise nil.
func (e *Endpoint) FatalHandshakeError(handshakeErr error) error {
	if errors.Is(handshakeErr, signaling.ErrFull) {
		return e.StatusError(wire.StatusServerFull, "")
	}
	return newVersionError(handshakeErr, "server")
}

// newVersionError returns [ErrVersionMismatch] if handshakeErr says that the side called peerName has no version in common, and otherwise nil.
func newVersionError(handshakeErr error, peerName string) error {
	if mismatch, ok := errors.AsType[*link.VersionError](handshakeErr); ok {
		return fmt.Errorf("%w with the %s: %w", ErrVersionMismatch, peerName, mismatch)
	}
	return nil
}
