package transfer

import (
	"errors"
	"fmt"
)

// The errors that package session exports and documents.
var (
	ErrDeclined  = errors.New("the file was declined")
	ErrCancelled = errors.New("the transfer was cancelled")
	ErrFailed    = errors.New("the transfer failed")
)

var (
	errCorrupt     = fmt.Errorf("%w: the received data does not have the offer's SHA-256; the file may have changed while it was sent", ErrFailed)
	errUnanswered  = fmt.Errorf("%w: the offer was neither accepted nor declined within %v", ErrFailed, offerTimeout)
	errSilent      = fmt.Errorf("%w: nothing has arrived from the other member for %v", ErrFailed, silenceTimeout)
	errMemberGone  = fmt.Errorf("%w: the other member has left the session or restarted", ErrFailed)
	errUnsupported = fmt.Errorf("%w: the other member, the host or the server has a version without file transfers", ErrFailed)
)

// toError returns the result of a transfer that the other member has ended in the final state s.
func (s state) toError() error {
	switch s {
	case stateComplete:
		return nil
	case stateDeclined:
		return ErrDeclined
	case stateCancelled:
		return fmt.Errorf("%w by the other member", ErrCancelled)
	case stateCorrupt:
		return errCorrupt
	case stateIOFailed:
		return fmt.Errorf("%w: the other member cannot read or write the file", ErrFailed)
	case stateTimedOut:
		return fmt.Errorf("%w: it timed out at the other member", ErrFailed)
	}
	return fmt.Errorf("%w: the other member has ended it with the unknown state %d", ErrFailed, s)
}

// wrapFailure returns an error that matches both [ErrFailed] and cause.
func wrapFailure(cause error) error { return fmt.Errorf("%w: %w", ErrFailed, cause) }
