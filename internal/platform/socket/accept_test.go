package socket

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// A stubListener returns the elements of errs from successive Accept calls.
type stubListener struct {
	net.Listener
	errs []error
}

func (s *stubListener) Accept() (_ net.Conn, err error) {
	err, s.errs = s.errs[0], s.errs[1:]
	return nil, err
}

func TestLoopRetriesAfterAcceptError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, admitted, warned := time.Now(), 0, 0
		listener := &stubListener{errs: []error{nil, errors.New("too many open files"), nil, net.ErrClosed}}
		AcceptLoop(t.Context(), listener, func(net.Conn) { admitted++ }, func(error) { warned++ })
		if elapsed := time.Since(start); admitted != 2 || warned != 1 || elapsed != retryDelay {
			t.Errorf("admitted %d and warned of %d, in %v", admitted, warned, elapsed)
		}
	})
}
