package session

import (
	"context"

	"github.com/punchthrough-net/punchthrough/internal/client/lan"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// LAN replaces a server's URL, so that [Host], [Join], [QuickMatch], [List] and [Open]
// work on the local network with no server. The host keeps the lobby itself, so
// the session ends with its host whatever OnHostLoss says. It has no parties,
// stable codes or relay. It is the text "lan", which may be typed in either case.
const LAN = lan.URLKeyword

// Host creates a session. serverURL is what rendezvousd prints, or [LAN].
func Host(ctx context.Context, serverURL string, options Options) (*Session, error) {
	if lan.IsURLKeyword(serverURL) {
		return hostOnLAN(ctx, options)
	}
	return joinOnce(ctx, serverURL, options, func(c *serverClient) *Session { return c.startHost(options) })
}

// Join joins the session that has code, as a person typed it. code may also be text that contains
// a [Session.Invite]. A player with a saved identity gets back a slot that is still held for it.
func Join(ctx context.Context, serverURL, code string, options Options) (*Session, error) {
	if lan.IsURLKeyword(serverURL) {
		return joinOnLAN(ctx, code, options)
	}
	return joinOnce(ctx, serverURL, options, func(c *serverClient) *Session { return c.startJoin(code, options) })
}

// QuickMatch joins the fullest public session that has room, no password and
// passes filters, among those with about the lowest ping and within options.MaxPing. If there is none it creates one, public and as options say.
// Players who do so at the same moment end up together.
func QuickMatch(ctx context.Context, serverURL string, options Options, filters ...Filter) (*Session, error) {
	if lan.IsURLKeyword(serverURL) {
		return quickMatchOnLAN(ctx, options, filters)
	}
	return joinOnce(ctx, serverURL, options, func(c *serverClient) *Session { return c.startQuickMatch(options, filters) })
}

// joinOnce calls start on the client of options.Party, or else on one that closes with its last session, and waits for the join.
func joinOnce(ctx context.Context, serverURL string, options Options, start func(*serverClient) *Session) (*Session, error) {
	if options.Party != nil {
		party := options.Party.core.Load()
		if party == nil {
			return nil, errForeignParty
		}
		return start(party.client).waitUntilJoined(ctx)
	}
	c, err := openServerClient(serverURL, options.endpointConfig(), clientRole{isTemporary: true})
	if err != nil {
		return nil, err
	}
	return start(c).waitUntilJoined(ctx)
}

// A Client is one player that can be in many sessions, up to 1,024.
type Client struct{ backend clientBackend }

// A clientBackend implements the methods of [Client], on a server or on a LAN.
type clientBackend interface {
	startHost(options Options) *Session
	startJoin(code string, options Options) *Session
	startQuickMatch(options Options, filters []Filter) *Session
	listSessions(ctx context.Context, query Query) (Page, error)
	setToken(token string) error
	closeAll() error
}

// Open returns a client of the server at serverURL, or for [LAN] of the local
// network. It does not wait. The client must be closed. Config.Admit is an error
// here: a session keeps players out by its password, tokens and bans.
func Open(serverURL string, config punch.Config) (*Client, error) {
	var backend clientBackend
	var err error
	if lan.IsURLKeyword(serverURL) {
		backend, err = newLANClient(config)
	} else {
		backend, err = openServerClient(serverURL, config, clientRole{})
	}
	if err != nil {
		return nil, err
	}
	return &Client{backend}, nil
}

// SetToken is [punch.Endpoint.SetToken]. On a LAN, which needs no token, it does nothing.
func (c *Client) SetToken(token string) error { return c.backend.setToken(token) }

// Host is [Host] on this client.
func (c *Client) Host(ctx context.Context, options Options) (*Session, error) {
	return c.StartHost(options).waitUntilJoined(ctx)
}

// Join is [Join] on this client.
func (c *Client) Join(ctx context.Context, code string, options Options) (*Session, error) {
	return c.StartJoin(code, options).waitUntilJoined(ctx)
}

// QuickMatch is [QuickMatch] on this client.
func (c *Client) QuickMatch(ctx context.Context, options Options, filters ...Filter) (*Session, error) {
	return c.StartQuickMatch(options, filters...).waitUntilJoined(ctx)
}

// StartHost is [Client.Host] without the waiting. The session's first event is [Joined] or [Ended].
func (c *Client) StartHost(options Options) *Session { return c.backend.startHost(options) }

// StartJoin is [Client.Join] without the waiting, as StartHost is.
func (c *Client) StartJoin(code string, options Options) *Session {
	return c.backend.startJoin(code, options)
}

// StartQuickMatch is [Client.QuickMatch] without the waiting, as StartHost is.
func (c *Client) StartQuickMatch(options Options, filters ...Filter) *Session {
	return c.backend.startQuickMatch(options, filters)
}

// List is [List] on this client. A frame loop calls it on a goroutine of its own.
func (c *Client) List(ctx context.Context, query Query) (Page, error) {
	return c.backend.listSessions(ctx, query)
}

// Close leaves every session, as [Session.Close] does, and frees the client.
func (c *Client) Close() error { return c.backend.closeAll() }
