package session

import (
	"errors"
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A session's own errors. Test for them with [errors.Is]. It also has those of
// package punch, such as ErrUnknownCode, ErrWrongPassword, ErrSessionFull and ErrBusy.
var (
	// ErrInvalid is for a value that is malformed or past a limit, which the error states. It is [punch.ErrInvalid].
	ErrInvalid = punch.ErrInvalid
	// ErrNotHost is for a call that only the host may make, or only the host and the owner.
	ErrNotHost = membership.ErrNotHost
	// ErrNotOwner is for a call that only the owner may make. It also matches [ErrNotHost], which
	// is the error itself in a session with Options.HostOwns.
	ErrNotOwner = membership.ErrNotOwner
	// ErrNotAllowed is for what the rules forbid in the lobby's current state, which the error states.
	ErrNotAllowed = membership.ErrNotAllowed
	// ErrInProgress refuses a join during a round, unless the session has LateJoins or the player is in its roster.
	ErrInProgress = membership.ErrInProgress
	// ErrOtherServer refuses an invite that names another server than the client's. [ParseInvite]
	// returns that server's URL. It also matches [punch.ErrUnknownCode].
	ErrOtherServer = endpoint.Classify(punch.ErrUnknownCode, errors.New("the invite is for another server"))
	// ErrNotJoined is for a send or a change before [Joined]. It also matches [punch.ErrBusy], since the call may be tried again.
	ErrNotJoined = membership.ErrNotJoined
)

// Why a member is no longer one, as [MemberLeft] and [Ended] tell.
var (
	// ErrLeft follows Leave, Close or [Session.LeaveNow].
	ErrLeft = membership.ErrLeft
	// ErrKicked follows [Session.Kick], or the host's removal of a member that fell too far behind.
	ErrKicked = membership.ErrKicked
	// ErrBanned follows [Session.Ban].
	ErrBanned = membership.ErrBanned
	// ErrDropped means that the member was away for longer than Options.SeatHold. It also stands for a
	// reason that a restarted server no longer knows, and for a Leave that could not deliver, since that
	// member's last messages may be missing too.
	ErrDropped = membership.ErrDropped
	// ErrReplaced means that the same identity has joined from elsewhere.
	ErrReplaced = membership.ErrReplaced
	// ErrEnded means that the session has ended for everyone.
	ErrEnded = membership.ErrEnded
	// ErrReconnectTimeout ends a session whose member was offline for Options.ReconnectTimeout.
	ErrReconnectTimeout = membership.ErrReconnectTimeout
	// ErrEventOverflow ends a session that has 64 MiB of unread events.
	ErrEventOverflow = membership.ErrEventOverflow
	// ErrMalformed means that the server sent a lobby state, or signed a result, that cannot be decoded.
	ErrMalformed = membership.ErrMalformed
)

var (
	errClientClosed     = fmt.Errorf("the client is %w", punch.ErrClosed)
	errReasonUnknown    = endpoint.Classify(ErrDropped, errors.New("gone for a reason that the server no longer knows"))
	errAdmitUnsupported = fmt.Errorf("%w: a session never calls Config.Admit; keep players out by a password, tokens or bans", ErrInvalid)
)
