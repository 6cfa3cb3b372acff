package punch

import (
	"context"
	"fmt"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/client/dedicated"
	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Dial joins the session that has code, as a person typed it: case, spaces and
// dashes do not matter. It returns as soon as messages can be sent, which is
// before the best path is known.
//
// In place of a code it takes a dedicated server's [Listener.Address].
func (e *Endpoint) Dial(ctx context.Context, code string) (*Conn, error) {
	return e.DialWithPassword(ctx, code, "")
}

// DialWithPassword is [Endpoint.Dial] for a session that may have a password.
// Spaces and line ends around it do not matter.
func (e *Endpoint) DialWithPassword(ctx context.Context, code, password string) (*Conn, error) {
	c := e.StartDialWithPassword(code, password)
	e.waitUntilReady(ctx, c.conn.Opened(), c.conn.Done(), c.conn.CancelJoin)
	select {
	case <-c.conn.Opened():
		return c, nil
	default:
		return nil, c.Err()
	}
}

// StartDial is [Endpoint.Dial] without the waiting. In time either the
// connection's Path leaves [NoPath] or its Err is set.
func (e *Endpoint) StartDial(code string) *Conn { return e.StartDialWithPassword(code, "") }

// StartDialWithPassword is [Endpoint.DialWithPassword] without the waiting.
func (e *Endpoint) StartDialWithPassword(code, password string) *Conn {
	hash := wire.HashPassword(e.engine.Config().Game.Name, password)
	if strings.Contains(code, "/") {
		return e.wrapConn(e.dialAddress(code, hash))
	}
	return e.wrapConn(e.dialCode(code, hash))
}

func (e *Endpoint) dialCode(text string, password wire.Password) *endpoint.Conn {
	code, err := wire.ParseCode(text)
	if err != nil {
		return e.engine.NewFailedConn(fmt.Errorf("join %.32q: %w: %w; check the code with the host", text, ErrUnknownCode, err))
	}
	return e.engine.StartDial(code, password)
}

func (e *Endpoint) dialAddress(text string, password wire.Password) *endpoint.Conn {
	address, err := wire.ParseDedicatedAddress(text)
	if err != nil {
		return e.engine.NewFailedConn(endpoint.Invalidf("join: %w", err))
	}
	return dedicated.StartDial(e.engine, address, password)
}
