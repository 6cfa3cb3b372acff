package session

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// joinCancelTimeout is how long a closing client waits for the server to confirm its cancelled joins.
const joinCancelTimeout = 500 * time.Millisecond

// minHangTimeout is the least Options.HangTimeout, which is several frames of a slow game.
const minHangTimeout = 200 * time.Millisecond

// A serverClient runs sessions on one endpoint, against one server.
type serverClient struct {
	clientRole
	endpoint    *punch.Endpoint
	port        endpoint.SessionPort
	game        wire.Game
	joinTimeout time.Duration
	// isIdentityEphemeral is true if the game gave no identity.
	isIdentityEphemeral bool
	server              wire.ServerURL

	// The endpoint's lock guards the rest, and every sessionCore.
	membership *membership.Client
	// sessions have not ended.
	sessions map[*sessionCore]struct{}
	isClosed bool
	// released is nil until the endpoint starts to close. It is closed once that is done.
	released chan struct{}
}

// A clientRole says what a serverClient is opened for. The zero value is for a [Client].
type clientRole struct {
	// isTemporary makes the client close with its last session.
	isTemporary bool
	// lanHost is the server of a client that hosts on a LAN, which closes with the client.
	lanHost interface{ Close() }
	// isLANGuest is true if the server is another player's.
	isLANGuest bool
	// pages is the cache for searches. If it is nil, the client makes its own.
	pages *pageCache
}

func openServerClient(serverURL string, config punch.Config, role clientRole) (*serverClient, error) {
	if serverURL == punch.NoServer {
		return nil, fmt.Errorf("%w: a session needs a server's URL, or LAN", ErrInvalid)
	}
	if config.Admit != nil {
		return nil, errAdmitUnsupported
	}
	opened, err := punch.Open(serverURL, config)
	if err != nil {
		return nil, err
	}
	server, _ := wire.ParseServerURL(serverURL) // punch.Open has checked it
	role.pages = cmp.Or(role.pages, &pageCache{})
	c := &serverClient{
		clientRole: role, endpoint: opened, port: endpoint.NewSessionPort(opened), sessions: map[*sessionCore]struct{}{},
		game: wire.Game{Name: config.Game, Version: config.Version}, joinTimeout: cmp.Or(config.JoinTimeout, punch.DefaultJoinTimeout),
		isIdentityEphemeral: config.Identity == punch.Identity{}, server: server,
	}
	c.membership = membership.NewClient(membership.EngineTransport{SessionPort: c.port}, membership.Config{
		Game: c.game, IsHidden: config.RelayOnly, JoinTimeout: c.joinTimeout, IsServerOnHost: role.isLANGuest,
	})
	c.port.Lock()
	c.port.SetHandler(c.membership)
	c.port.Unlock(false)
	return c, nil
}

// lockEngine takes the endpoint's lock, and returns the time after that.
func (c *serverClient) lockEngine() time.Time {
	c.port.Lock()
	return time.Now()
}

func (c *serverClient) setToken(token string) error { return c.endpoint.SetToken(token) }

func (c *serverClient) startHost(options Options) *Session {
	return c.startSession("host", options, wire.JoinSessionRequest{Create: options.buildSettings(c.game.Name), StableCode: options.StableCode}, nil)
}

func (c *serverClient) startJoin(code string, options Options) *Session {
	parsed, err := parseJoinTarget(code, c.server)
	if err != nil {
		return c.startSession(fmt.Sprintf("join %.32q", code), options, wire.JoinSessionRequest{}, err)
	}
	return c.startSession("join "+parsed.String(), options, wire.JoinSessionRequest{Code: parsed, Password: wire.HashPassword(c.game.Name, options.Password)}, nil)
}

func (c *serverClient) startQuickMatch(options Options, filters []Filter) *Session {
	options = options.forQuickMatch()
	request := wire.JoinSessionRequest{Create: options.buildSettings(c.game.Name), Match: new(Query{Filters: filters, MaxPing: options.MaxPing}.toWire())}
	return c.startSession("quick match", options, request, checkMaxPing(options.MaxPing))
}

// startSession starts a session by request. It has already ended if argumentErr is not nil or options are invalid.
func (c *serverClient) startSession(operation string, options Options, request wire.JoinSessionRequest, argumentErr error) *Session {
	now := c.lockEngine()
	defer c.port.Unlock(true)
	request.Profile = options.buildProfile()
	err := cmp.Or(argumentErr, c.checkOptions(options, request))
	var party *sessionCore
	if options.Party != nil && err == nil {
		party = options.Party.core.Load()
		request.Party, err = c.listFollowers(party)
	}
	core := c.addSession(now, membership.JoinConfig{Operation: operation, Request: request, ReconnectTimeout: options.ReconnectTimeout, HangTimeout: options.HangTimeout}, err)
	core.party = party
	return core.session
}

// addSession starts a session for config, or ends it at once with err if that is not nil. The caller holds the lock.
func (c *serverClient) addSession(now time.Time, config membership.JoinConfig, err error) *sessionCore {
	s := newSession()
	core := &sessionCore{client: c, session: s, events: eventQueue{readable: s.readable}, reconnectTimeout: config.ReconnectTimeout, hangTimeout: config.HangTimeout}
	core.member = c.membership.NewMember(config, core)
	s.core.Store(core)
	c.sessions[core] = struct{}{}
	if c.isClosed {
		err = errClientClosed
	}
	if err != nil {
		core.member.End(now, err)
	} else {
		core.member.Start(now)
	}
	return core
}

// removeSession removes core, which has ended. The caller holds the lock.
func (c *serverClient) removeSession(core *sessionCore) {
	delete(c.sessions, core)
	if c.isTemporary && len(c.sessions) == 0 {
		c.startRelease()
	}
}

// checkOptions rejects options that would otherwise be ignored silently.
func (c *serverClient) checkOptions(options Options, request wire.JoinSessionRequest) error {
	if err := options.checkGame(c.game); err != nil {
		return err
	}
	if request.StableCode && c.isIdentityEphemeral {
		return fmt.Errorf("%w: StableCode needs a saved identity, and the client was opened without one", ErrInvalid)
	}
	if request.Create != nil && request.Create.LoadTimeout == 0 && options.LoadTimeout != 0 {
		return fmt.Errorf("%w: LoadTimeout is %v; expected at least 1ms", ErrInvalid, options.LoadTimeout)
	}
	if options.ReconnectTimeout != 0 && options.ReconnectTimeout < time.Millisecond {
		return fmt.Errorf("%w: ReconnectTimeout is %v; expected at least 1ms", ErrInvalid, options.ReconnectTimeout)
	}
	if options.HangTimeout != 0 && options.HangTimeout < minHangTimeout {
		return fmt.Errorf("%w: HangTimeout is %v; expected at least %v", ErrInvalid, options.HangTimeout, minHangTimeout)
	}
	return nil
}

func (c *serverClient) closeAll() error {
	now := c.lockEngine()
	c.isClosed = true
	var sessions []*Session
	for core := range c.sessions {
		sessions = append(sessions, core.session)
		core.member.Leave(now)
	}
	c.membership.CancelSearches(errClientClosed)
	c.port.Unlock(true)
	var err error
	for _, s := range sessions {
		err = errors.Join(err, s.Close())
	}
	c.port.Lock()
	c.startRelease()
	c.port.Unlock(false)
	<-c.released
	return err
}

// startRelease refuses new sessions and closes the endpoint and any LAN server in the
// background, once. The caller holds the lock, and every session has ended.
func (c *serverClient) startRelease() {
	if c.released != nil {
		return
	}
	c.isClosed, c.released = true, make(chan struct{})
	cancelledJoins := c.membership.CancelledJoins()
	go func() {
		defer close(c.released)
		waitForAll(cancelledJoins, joinCancelTimeout)
		_ = c.endpoint.Close() // its error is about links; each session knows what it failed to deliver
		if c.lanHost != nil {
			c.lanHost.Close()
		}
	}()
}

// waitIfReleasing waits until the endpoint is closed, if the client is temporary and its last session has ended.
func (c *serverClient) waitIfReleasing() {
	c.port.Lock()
	released := c.released
	c.port.Unlock(false)
	if c.isTemporary && released != nil {
		<-released
	}
}

// waitForAll returns when all of channels are closed, or after timeout.
func waitForAll(channels []chan struct{}, timeout time.Duration) {
	expired := time.After(timeout)
	for _, channel := range channels {
		select {
		case <-channel:
		case <-expired:
			return
		}
	}
}
