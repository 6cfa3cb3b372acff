package socket

import (
	"context"
	"errors"
	"net"
	"time"
)

// retryDelay is the wait after a failed Accept, which usually means that no file descriptor is
// free.
const retryDelay = time.Second

// AcceptLoop passes each connection of listener to admit, until listener is closed. It passes any other
// error to warn, and retries after a delay unless ctx has ended.
func AcceptLoop(ctx context.Context, listener net.Listener, admit func(net.Conn), warn func(error)) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			admit(conn)
			continue
		}
		if errors.Is(err, net.ErrClosed) || ctx.Err() != nil {
			return
		}
		warn(err)
		select {
		case <-time.After(retryDelay):
		case <-ctx.Done():
			return
		}
	}
}
