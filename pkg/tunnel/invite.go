package tunnel

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// An Invite holds everything needed to join a tunnelled game, as one string:
// punch://HOST:PORT/KEY/CODE/GAMEPORT. For a host without a server it has the host's own address and key,
// and "direct" as the code.
type Invite struct{ parsed wire.Invite }

// NewInvite returns the invite for serverURL, code and the game's port. For a host without a server,
// serverURL is [punch.NoServer] and code is its [punch.Listener.Address].
func NewInvite(serverURL, code string, port uint16) (Invite, error) {
	_, portErr := wire.ParsePort(strconv.Itoa(int(port)))
	if serverURL == punch.NoServer {
		host, addressErr := wire.ParseDedicatedAddress(code)
		return Invite{wire.Invite{Server: host.URL(), IsDirect: true, GamePort: port}}, errors.Join(addressErr, portErr)
	}
	server, urlErr := wire.ParseServerURL(serverURL)
	parsed, codeErr := wire.ParseCode(code)
	return Invite{wire.Invite{Server: server, Code: parsed, GamePort: port}}, errors.Join(urlErr, codeErr, portErr)
}

// ParseInvite returns the first invite in text, ignoring case, whitespace and any text around it.
func ParseInvite(text string) (Invite, error) {
	parsed, err := wire.ParseInvite(text)
	if err != nil {
		return Invite{}, newInviteError(err)
	}
	if parsed.GamePort == 0 {
		return Invite{}, newInviteError(errors.New("it does not end in a code and a port, so it is cut short or is for a game's own Join screen"))
	}
	return Invite{parsed}, nil
}

func newInviteError(cause error) error {
	return fmt.Errorf("bad invite: %w; paste the whole of it, punch://HOST:PORT/KEY/CODE/GAMEPORT", cause)
}

// Server returns the argument for [punch.Open]: the server's URL, or [punch.NoServer].
func (i Invite) Server() string {
	if i.parsed.IsDirect {
		return punch.NoServer
	}
	return i.parsed.Server.String()
}

// Code returns the target to dial: the session's code, or the address of a host without a server.
func (i Invite) Code() string {
	if i.parsed.IsDirect {
		return i.parsed.Server.FormatWithSegments(wire.DirectSegment)
	}
	return i.parsed.Code.String()
}

// Port is the port that the game's server uses, and so the one its client expects.
func (i Invite) Port() uint16 { return i.parsed.GamePort }

// String returns the invite in the form that [ParseInvite] accepts.
func (i Invite) String() string { return i.parsed.String() }
