package session

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/client/transfer"
)

// A Session is one member's view of a session.
type Session struct {
	subprotocolRef
	// core is nil only while a session on a LAN starts, or if that has failed.
	core atomic.Pointer[sessionCore]
	// lanStart is nil unless a LAN [Client] started the session.
	lanStart *lanStart

	joined, done chan struct{}
	// readable has a token when there may be an event to read.
	readable chan struct{}
}

func newSession() *Session {
	s := &Session{joined: make(chan struct{}), done: make(chan struct{}), readable: make(chan struct{}, 1)}
	s.subprotocolRef = subprotocol.NewRef(s.lockSubprotocolPort)
	return s
}

// A sessionCore connects a session's membership and replication to its event queue. It
// implements [membership.Observer]. Its client's lock guards it.
type sessionCore struct {
	client *serverClient
	// session is the handle that the game has.
	session  *Session
	member   *membership.Member
	events   eventQueue
	hostTerm *hostTerm // nil unless this member hosts

	subprotocols subprotocol.Mux
	transfers    *transfer.Manager // nil until the session has joined

	// party is led to this session once it is joined.
	party                         *sessionCore
	reconnectTimeout, hangTimeout time.Duration
	// closeErr is what Close returns. It does not change after the end.
	closeErr error
}

// waitUntilJoined returns s once it has joined. If it ends or ctx ends first, s is closed.
func (s *Session) waitUntilJoined(ctx context.Context) (*Session, error) {
	select {
	case <-s.joined:
	case <-s.done:
	case <-ctx.Done():
	}
	if c := s.resolveCore(ctx.Err()); c != nil && c.endUnlessJoined(ctx.Err()) {
		return s, nil
	}
	s.Close()
	return nil, s.Err()
}

// endUnlessJoined reports whether the session has joined, and otherwise ends it with contextErr.
func (c *sessionCore) endUnlessJoined(contextErr error) (isJoined bool) {
	now := c.client.lockEngine()
	defer c.client.port.Unlock(true)
	if c.member.State() != nil {
		return true
	}
	c.member.End(now, endpoint.ExplainTimeout(contextErr, c.client.port.Diagnose()))
	return false
}

// resolveCore returns s's core. If s is still starting on a LAN, it cancels that with cause and returns nil.
func (s *Session) resolveCore(cause error) *sessionCore {
	if s.lanStart != nil {
		s.lanStart.cancelStart(cause)
	}
	return s.core.Load()
}

// lockActive returns s's core with its client's lock held, which the caller must release.
// If s can neither send nor command, it returns the reason and holds no lock.
func (s *Session) lockActive() (*sessionCore, time.Time, error) {
	c := s.core.Load()
	if c == nil {
		return nil, time.Time{}, s.lanStart.inactiveError()
	}
	now := c.client.lockEngine()
	if err := c.member.CheckActive(); err != nil {
		c.client.port.Unlock(false)
		return nil, now, err
	}
	return c, now, nil
}

// Leave starts to leave, without waiting. What was sent reliably is delivered
// first, and a host's last snapshot reaches its successor. The last event is [Ended].
func (s *Session) Leave() {
	if c := s.resolveCore(ErrLeft); c != nil {
		now := c.client.lockEngine()
		defer c.client.port.Unlock(true)
		c.member.Leave(now)
	}
}

// LeaveNow leaves without waiting for any peer, for a program that is about to be stopped, such as a
// page that is closing. The request to the server has been sent when it returns. The others get [MemberLeft]
// at once, with [ErrLeft]. That error also matches [punch.ErrUndelivered] unless all that this member
// sent reliably had been acknowledged. A host's successor starts from the newest snapshot that a member holds.
func (s *Session) LeaveNow() {
	if c := s.resolveCore(ErrLeft); c != nil {
		c.client.port.Do(c.member.LeaveNow)
	}
}

// Close leaves and waits until that is done. That takes a few round trips, and
// the time to deliver what is queued; a peer that stops acknowledging is waited
// for 3 s at most. Call it before the program exits, or the others will treat
// this member as crashed. The error is nil or matches [punch.ErrUndelivered].
func (s *Session) Close() error {
	s.Leave()
	<-s.done
	c := s.core.Load()
	if c == nil {
		return nil
	}
	if c.transfers != nil {
		c.transfers.WaitForFiles()
	}
	c.client.waitIfReleasing()
	return c.closeErr
}

// SetToken is [Client.SetToken] on the session's client, for a party that is to go on to another session.
func (s *Session) SetToken(token string) error {
	if s.lanStart != nil {
		return nil
	}
	return s.core.Load().client.setToken(token)
}

// Done is closed when the session has ended for this member.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns why the session has ended for this member, or nil if it has not.
func (s *Session) Err() error {
	c := s.core.Load()
	if c == nil {
		return s.lanStart.getError()
	}
	c.client.port.Lock()
	defer c.client.port.Unlock(false)
	return c.member.Err()
}
