package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A lanClient starts sessions on a LAN without waiting. Each runs a blocking call on a
// goroutine, and gets its own endpoint, because each host is a different server.
type lanClient struct {
	config punch.Config
	// ctx ends, under mu, when the client closes.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// workers are the searches, and a goroutine for each session that lasts until its endpoint is closed.
	workers sync.WaitGroup

	mu       sync.Mutex
	closeErr error
}

func newLANClient(config punch.Config) (*lanClient, error) {
	if config.Admit != nil {
		return nil, errAdmitUnsupported
	}
	if _, err := (Options{Endpoint: config}).confineToLAN(); err != nil {
		return nil, err
	}
	c := &lanClient{config: config}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

func (c *lanClient) startHost(options Options) *Session {
	return c.startSession("host", options, hostOnLAN)
}

func (c *lanClient) startJoin(code string, options Options) *Session {
	return c.startSession(fmt.Sprintf("join %.32q", code), options, func(ctx context.Context, options Options) (*Session, error) {
		return joinOnLAN(ctx, code, options)
	})
}

func (c *lanClient) startQuickMatch(options Options, filters []Filter) *Session {
	filters = slices.Clone(filters)
	return c.startSession("quick match", options, func(ctx context.Context, options Options) (*Session, error) {
		return quickMatchOnLAN(ctx, options, filters)
	})
}

// startSession returns a session that takes over the result of join, which blocks.
func (c *lanClient) startSession(operation string, options Options, join func(context.Context, Options) (*Session, error)) *Session {
	s := newSession()
	ctx, cancel := context.WithCancelCause(c.ctx)
	s.lanStart = &lanStart{session: s, operation: operation, ctx: ctx, cancel: cancel}
	if err := options.checkGame(wire.Game{Name: c.config.Game, Version: c.config.Version}); err != nil {
		s.lanStart.cancelStart(err)
	}
	if ctx.Err() != nil || !c.addWorker() {
		s.lanStart.finishStart(nil, nil)
		return s
	}
	// The game may change its maps and slices as soon as this call returns.
	options.Properties, options.PlayerProperties = maps.Clone(options.Properties), maps.Clone(options.PlayerProperties)
	options.Teams, options.Endpoint = slices.Clone(options.Teams), c.config
	go func() {
		defer c.workers.Done()
		s.lanStart.finishStart(join(ctx, options))
		c.closeWithClient(s)
	}()
	return s
}

// addWorker adds one to workers and returns true, unless the client is closed.
func (c *lanClient) addWorker() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.workers.Add(1)
	return true
}

// closeWithClient returns once s is closed, which it does itself if the client closes first.
func (c *lanClient) closeWithClient(s *Session) {
	select {
	case <-s.done:
		s.Close() // waits for its endpoint
	case <-c.ctx.Done():
		err := s.Close()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.closeErr = errors.Join(c.closeErr, err)
	}
}

func (c *lanClient) listSessions(ctx context.Context, query Query) (Page, error) {
	if !c.addWorker() {
		return Page{}, wrapListError(errClientClosed)
	}
	defer c.workers.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	page, err := listOnLAN(ctx, Options{Endpoint: c.config}, query)
	if err != nil && c.ctx.Err() != nil {
		err = wrapListError(errClientClosed)
	}
	return page, err
}

func (*lanClient) setToken(string) error { return nil }

func (c *lanClient) closeAll() error {
	c.mu.Lock()
	c.cancel(errLeftWithClient)
	c.mu.Unlock()
	c.workers.Wait()
	return c.closeErr
}

// errLeftWithClient ends a session on a LAN that had not joined when its client closed.
var errLeftWithClient = fmt.Errorf("%w: %w", ErrLeft, errClientClosed)

// A lanStart is the state of a session on a LAN until it has a core.
type lanStart struct {
	session   *Session
	operation string
	ctx       context.Context
	cancel    context.CancelCauseFunc

	// mu makes cancellation and the arrival of the core exclude each other, and guards the rest.
	mu  sync.Mutex
	err error
	// isEndedRead is true once the game has read the Ended event for err.
	isEndedRead bool
}

// cancelStart makes the session end with cause, unless it has a core.
func (l *lanStart) cancelStart(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel(cause)
}

// finishStart gives the session the core of joined. If err is set or the start was cancelled, it ends the session instead.
func (l *lanStart) finishStart(joined *Session, err error) {
	defer l.cancel(nil)
	l.mu.Lock()
	cause := context.Cause(l.ctx)
	if cause == nil && err == nil {
		joined.core.Load().moveToSession(l.session)
		l.mu.Unlock()
		return
	}
	l.mu.Unlock()
	if joined != nil {
		joined.Close()
	}
	if cause != nil {
		err = fmt.Errorf("%s: %w", l.operation, cause)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = err
	signalReadable(l.session.readable)
	close(l.session.done)
}

// getError returns why the start has failed, or nil.
func (l *lanStart) getError() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// inactiveError returns why a session without a core can neither send nor command.
func (l *lanStart) inactiveError() error { return cmp.Or(l.getError(), ErrNotJoined) }

// pollEnded returns [Ended] once if the start has failed, and otherwise nil.
func (l *lanStart) pollEnded() Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil || l.isEndedRead {
		return nil
	}
	l.isEndedRead = true
	return Ended{l.err}
}

// hasUnreadEnded reports whether pollEnded would return an event.
func (l *lanStart) hasUnreadEnded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err != nil && !l.isEndedRead
}

// moveToSession makes s the handle of c, which has joined and whose events are all unread.
func (c *sessionCore) moveToSession(s *Session) {
	c.client.port.Lock()
	defer c.client.port.Unlock(false)
	c.session, c.events.readable = s, s.readable
	s.core.Store(c)
	close(s.joined)
	signalReadable(s.readable)
	if c.member.Err() != nil {
		close(s.done)
	}
}
