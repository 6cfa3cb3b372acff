package session

import (
	"errors"
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// An Invite names a session and its server, as one string: punch://HOST:PORT/KEY/CODE. It contains no password.
type Invite struct{ parsed wire.Invite }

// ParseInvite returns the first invite in text, ignoring case, whitespace and any text around it.
// [Join] parses invites itself, so only a game that follows invites to other servers needs this.
// An error matches [punch.ErrUnknownCode].
func ParseInvite(text string) (Invite, error) {
	parsed, err := wire.ParseInvite(text)
	switch {
	case err != nil:
		err = fmt.Errorf("bad invite: %w; paste the whole of it, punch://HOST:PORT/KEY/CODE", err)
	case parsed.GamePort != 0:
		err = errors.New("bad invite: it is for a tunnelled game, not a session; give it to punch join")
	default:
		return Invite{parsed}, nil
	}
	return Invite{}, endpoint.Classify(punch.ErrUnknownCode, err)
}

// Server returns the URL of the invite's server, for [Join] or [Open]. The invite's author chose that
// server. It learns the player's address, and any token and password that the game gives it.
func (i Invite) Server() string { return i.parsed.Server.String() }

// Code returns the session's code.
func (i Invite) Code() string { return i.parsed.Code.String() }

// String returns the invite in the form that [Join] and [ParseInvite] accept.
func (i Invite) String() string { return i.parsed.String() }

// Invite returns the session's invite, which [Join] accepts in place of a code. A session on a
// LAN has no server to name, so there it returns the code. It is empty until [Joined].
func (s *Session) Invite() string {
	return readView(s, func(c *sessionCore, state *lobby.State) string {
		if c.client.lanHost != nil || c.client.isLANGuest {
			return state.Origin.Code.String()
		}
		return wire.Invite{Server: c.client.server, Code: state.Origin.Code}.String()
	})
}

// parseJoinTarget returns the code in text, which is a code or an invite for server.
// Servers are compared by key, since one service may have several nodes and names.
func parseJoinTarget(text string, server wire.ServerURL) (wire.Code, error) {
	if !wire.ContainsURL(text) {
		code, err := wire.ParseCode(text)
		if err != nil {
			return wire.Code{}, fmt.Errorf("%w: %w; check the code with the host", punch.ErrUnknownCode, err)
		}
		return code, nil
	}
	invite, err := ParseInvite(text)
	if err == nil && invite.parsed.Server.Root != server.Root {
		err = fmt.Errorf("%w: it names %s with the key %.8s…, and this game uses %s with the key %.8s…", ErrOtherServer,
			invite.parsed.Server.Address(), wire.FormatKey(invite.parsed.Server.Root), server.Address(), wire.FormatKey(server.Root))
	}
	return invite.parsed.Code, err
}

// checkNotInvite returns an error if text, which a player is to join on a LAN, contains an invite.
func checkNotInvite(text string) error {
	if !wire.ContainsURL(text) {
		return nil
	}
	invite, err := ParseInvite(text)
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: it names %s, and this game is on a LAN", ErrOtherServer, invite.parsed.Server.Address())
}
