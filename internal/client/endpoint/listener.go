package endpoint

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// MaxBacklog is how many joiners may wait to be accepted before more are refused.
const MaxBacklog = 1024

// A Registration makes a [Listener] reachable. There are two kinds: a code on the
// rendezvous server, and package dedicated's public address.
type Registration interface {
	// Address returns the dedicated server's address, or "".
	Address() string
	// Diagnose returns the most likely reason why the listener is not ready.
	Diagnose() error
	// ReserveSlot gives a joining connection a slot, or says why not.
	ReserveSlot(conn *Conn) wire.Status
	// OnRegistered handles the server's acceptance of [Listener.Register].
	OnRegistered(response *wire.RegisterResponse)
	// OnRegistrationRefused handles the server's rejection of it.
	OnRegistrationRefused(now time.Time, err error)
	// OnServerRejected handles the server's rejection of the endpoint's handshake.
	OnServerRejected(now time.Time, err error)
}

// A Listener queues the connections of the players who join one hosted session.
type Listener struct {
	endpoint     *Endpoint
	id           wire.ListenerID
	registration Registration // nil only if the listener ended as it started
	ready, done  chan struct{}
	backlog      chan *Conn

	code    string
	err     error
	isReady bool
	// joiningCount counts the unfinished handshakes, each of which has reserved an entry of backlog.
	joiningCount int
	readyTimer   *time.Timer
}

// StartListener returns a listener that becomes ready or ends within
// Config.JoinTimeout. start must call [Listener.SetRegistration], or return an
// error with which the listener ends. StartListener takes the lock itself.
func (e *Endpoint) StartListener(start func(now time.Time, l *Listener) error) *Listener {
	l := &Listener{endpoint: e, ready: make(chan struct{}), done: make(chan struct{}), backlog: make(chan *Conn, MaxBacklog)}
	e.Do(func(now time.Time) {
		if e.isClosing {
			return
		}
		e.lastListenerID++
		l.id = e.lastListenerID
		e.listeners[l.id] = l
		l.readyTimer = time.AfterFunc(e.config.JoinTimeout, func() { e.Do(l.endIfNotReady) })
		if err := start(now, l); err != nil {
			l.End(now, err)
		}
	})
	if l.id == 0 {
		l.err = fmt.Errorf("host: %w", ErrEndpointClosed)
		close(l.done)
	}
	return l
}

// SetRegistration sets how the listener is reached.
func (l *Listener) SetRegistration(registration Registration) { l.registration = registration }

// Register sends request, under the listener's ID, to the rendezvous server, which the endpoint must have.
func (l *Listener) Register(now time.Time, request wire.RegisterRequest) {
	request.ID = l.id
	l.endpoint.rendezvous.signaling.Register(now, request)
}

// Ready returns a channel that is closed when the listener can be joined. It needs no lock.
func (l *Listener) Ready() <-chan struct{} { return l.ready }

// Done returns a channel that is closed when Err is set. It needs no lock.
func (l *Listener) Done() <-chan struct{} { return l.done }

// Backlog returns the connections that have opened and await the application. It needs no lock.
func (l *Listener) Backlog() <-chan *Conn { return l.backlog }

// Poll removes and returns the next connection of the backlog, if there is one. It needs no lock.
func (l *Listener) Poll() (*Conn, bool) {
	select {
	case c := <-l.backlog:
		return c, true
	default:
		return nil, false
	}
}

// Code returns the code, or "" until the server has given one.
func (l *Listener) Code() string { return l.code }

// Address returns the dedicated server's address, or "".
func (l *Listener) Address() string {
	if l.registration == nil {
		return ""
	}
	return l.registration.Address()
}

// Err returns why the listener has ended, or nil.
func (l *Listener) Err() error { return l.err }

// HasBacklogRoom reports whether one more joiner could wait to be accepted.
func (l *Listener) HasBacklogRoom() bool {
	return l.err == nil && l.joiningCount+len(l.backlog) < MaxBacklog
}

// MarkReady closes the Ready channel, unless it is closed.
func (l *Listener) MarkReady() {
	if !l.isReady {
		l.isReady = true
		l.readyTimer.Stop()
		close(l.ready)
	}
}

// CancelStart ends a listener that is not ready with contextErr and, after a deadline, the likely reason.
func (l *Listener) CancelStart(now time.Time, contextErr error) {
	if l.isStarting() {
		l.End(now, ExplainTimeout(contextErr, l.registration.Diagnose()))
	}
}

// End releases the code and closes the connections in the backlog. Err wraps the first cause given.
func (l *Listener) End(now time.Time, cause error) {
	if l.err != nil {
		return
	}
	l.err = fmt.Errorf("host: %w", cause)
	l.readyTimer.Stop()
	delete(l.endpoint.listeners, l.id)
	if l.endpoint.HasServer() {
		l.endpoint.rendezvous.signaling.Unregister(l.id)
	}
	for c, ok := l.Poll(); ok; c, ok = l.Poll() {
		c.Close(now, ReasonNotAccepting)
	}
	close(l.done)
}

func (l *Listener) isStarting() bool { return !l.isReady && l.err == nil }

func (l *Listener) endIfNotReady(now time.Time) {
	switch remaining := l.endpoint.remainingQueueTime(now); {
	case !l.isStarting():
	case remaining > 0:
		l.readyTimer.Reset(remaining)
	default:
		l.End(now, l.registration.Diagnose())
	}
}

func (l *Listener) handleRegisterResponse(now time.Time, response *wire.RegisterResponse) {
	if response.StatusCode != 0 {
		l.registration.OnRegistrationRefused(now, l.endpoint.StatusError(response.StatusCode, response.Detail))
		return
	}
	l.code = response.Code.String()
	l.registration.OnRegistered(response)
	l.MarkReady()
}

// enqueueConn offers a connection that has just opened to the application, or closes it if the listener has ended.
func (l *Listener) enqueueConn(now time.Time, c *Conn) {
	if l.err != nil {
		c.Close(now, ReasonNotAccepting)
	} else {
		l.backlog <- c
	}
}
