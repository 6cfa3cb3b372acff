package membership

import (
	"errors"
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The errors that package session exports, and documents, under the same names.
var (
	ErrNotHost    = errors.New("only the host can do that")
	ErrNotOwner   = endpoint.Classify(ErrNotHost, errors.New("only the session's owner can do that"))
	ErrNotAllowed = errors.New("not allowed")
	ErrInProgress = errors.New("a round is under way; join when it is over")
	ErrNotJoined  = endpoint.Classify(endpoint.ErrBusy, errors.New("the session has not been joined yet; wait for the Joined event"))

	ErrLeft             = errors.New("left the session")
	ErrKicked           = errors.New("kicked from the session")
	ErrBanned           = errors.New("banned from the session")
	ErrDropped          = errors.New("away for longer than a seat is held")
	ErrReplaced         = errors.New("the same identity has joined from elsewhere")
	ErrEnded            = errors.New("the session has ended")
	ErrReconnectTimeout = errors.New("the server and the other members were unreachable for ReconnectTimeout")
	ErrEventOverflow    = errors.New("the game has stopped reading its events, and 64 MiB of them are waiting")
	ErrMalformed        = errors.New("the server sent malformed session data")
)

var (
	errHostLost           = fmt.Errorf("%w: the host was lost", ErrEnded)
	errLeftUndelivered    = endpoint.Classify(ErrDropped, errors.New("left before its last messages were delivered"))
	errLeftUnacknowledged = endpoint.Classify(endpoint.ErrUndelivered, fmt.Errorf("%w at once, so its last messages may be missing", ErrLeft))
)

var errorsByStatusCode = map[wire.StatusCode]error{
	wire.StatusInvalid: endpoint.ErrInvalid, wire.StatusNotHost: ErrNotHost, wire.StatusNotAllowed: ErrNotAllowed,
	wire.StatusInProgress: ErrInProgress, wire.StatusLeft: ErrLeft, wire.StatusKicked: ErrKicked, wire.StatusBanned: ErrBanned,
	wire.StatusExpired: ErrDropped, wire.StatusReplaced: ErrReplaced, wire.StatusEnded: ErrEnded,
}

// StatusError returns the error for status, or nil for [lobby.Allowed].
func (c *Client) StatusError(status wire.Status) error {
	err, isLobbyCode := errorsByStatusCode[status.Code]
	switch {
	case status == lobby.Allowed:
		return nil
	case status == lobby.NotOwner:
		return ErrNotOwner
	case status == lobby.LeftUndelivered:
		return errLeftUndelivered
	case status == lobby.LeftUnacknowledged:
		return errLeftUnacknowledged
	case !isLobbyCode:
		return c.transport.StatusError(status)
	case status.Detail == "":
		return err
	case status.Code == wire.StatusInvalid || status.Code == wire.StatusNotAllowed:
		return fmt.Errorf("%w: %s", err, status.Detail)
	default:
		return fmt.Errorf("%w: %q", err, status.Detail) // quoted because the host wrote it
	}
}
