// Package sidecar serves the facade's named methods as JSON-RPC 2.0, one message a line, to a game that cannot load
// native code. docs/sidecar.md is the reference.
package sidecar

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

const (
	// maxPendingConnections bounds the connections that have not authenticated. The oldest gives way to a new one, so
	// that idle connections cannot lock the game out.
	maxPendingConnections = 64
	// maxConnections bounds the authenticated connections.
	maxConnections        = 16
	authenticationTimeout = 10 * time.Second
	// closeTimeout bounds how long peers may take to acknowledge the closing of a connection's handles.
	closeTimeout = 5 * time.Second
)

var (
	errUnauthenticated = errors.New(`the first request must be "authenticate" with the sidecar's "secret"`)
	errTooManyClients  = fmt.Errorf("the sidecar has %d connections, which is its limit", maxConnections)
)

// A Config is what a sidecar serves, and to whom.
type Config struct {
	// Secret is what each connection must present first.
	Secret string
	Table  methods.Table
	// Warn receives each failure to accept a connection.
	Warn func(error)
}

type server struct {
	Config
	stop context.CancelFunc

	mu sync.Mutex
	// pending holds the connections that have not authenticated, oldest first.
	pending         []net.Conn
	connectionCount int
}

// Serve serves the connections of listener until ctx ends or one calls "shutdown". It then closes listener and every
// handle, and returns once peers have acknowledged that or closeTimeout has elapsed.
func Serve(ctx context.Context, listener net.Listener, config Config) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { listener.Close() })
	s := &server{Config: config, stop: stop}
	var connections sync.WaitGroup
	socket.AcceptLoop(ctx, listener, func(conn net.Conn) {
		s.addPending(conn)
		connections.Go(func() { s.serveConnection(ctx, conn) })
	}, config.Warn)
	connections.Wait()
}

func (s *server) addPending(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == maxPendingConnections {
		s.pending[0].Close()
		s.pending = slices.Delete(s.pending, 0, 1)
	}
	s.pending = append(s.pending, conn)
}

// resolvePending removes conn from the pending connections, and counts it as authenticated if it returns nil.
// requestErr is the fault of its first request, or nil.
func (s *server) resolvePending(conn net.Conn, requestErr error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = slices.DeleteFunc(s.pending, func(other net.Conn) bool { return other == conn })
	switch {
	case requestErr != nil:
		return fmt.Errorf("%w: %w", errUnauthenticated, requestErr)
	case s.connectionCount == maxConnections:
		return errTooManyClients
	}
	s.connectionCount++
	return nil
}

func (s *server) releaseConnection() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connectionCount--
}

// checkSecret returns an error unless first is "authenticate" with the secret, around which spaces are ignored.
func (s *server) checkSecret(first request) error {
	secret, _ := first.params["secret"].(string)
	switch {
	case first.method != "authenticate":
		return fmt.Errorf("its method is %.64q", first.method)
	case subtle.ConstantTimeCompare([]byte(strings.TrimSpace(secret)), []byte(s.Secret)) != 1:
		return errors.New("its secret is wrong or missing")
	}
	return nil
}

// serveConnection authenticates conn and answers its requests. The handles that it opens are its own, and end with it.
func (s *server) serveConnection(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(authenticationTimeout))
	stream := newStream(conn)
	first, err := stream.readFirstRequest()
	if err == nil {
		err = s.checkSecret(first)
	}
	if err := s.resolvePending(conn, err); err != nil {
		stream.answerFirstRequest(first, &rpcError{Code: codeRefused, Message: err.Error(), Data: errorData{Name: "unauthenticated"}})
		return
	}
	stream.answerFirstRequest(first, nil)
	_ = conn.SetDeadline(time.Time{})

	dispatcher := &methods.Dispatcher{Table: maps.Clone(s.Table)}
	isShutdown := false
	dispatcher.Table["shutdown"] = func(*methods.Params) methods.Action {
		return func() (any, error) {
			isShutdown = true
			return nil, nil
		}
	}
	for !isShutdown && stream.answerLine(dispatcher.Call) == nil {
		continue
	}
	if isShutdown {
		s.stop()
	}
	s.releaseConnection()
	conn.Close()
	closeHandles(&dispatcher.Registry)
}

func closeHandles(registry *facade.Registry) {
	registry.CloseAll()
	_ = registry.Finish(closeTimeout, time.Sleep) // a peer that has not acknowledged sees a crash
}
