//go:build js

package main

import (
	"context"
	"errors"
	"runtime"

	"github.com/punchthrough-net/punchthrough/internal/client/browser"
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// An offlineNetwork is a page's network that opens no WebSocket, and therefore sends no packet.
type offlineNetwork struct{ *browser.Network }

func (offlineNetwork) DialStream(context.Context, string, bool, []byte) (socket.Conn, error) {
	return nil, errors.ErrUnsupported
}

// warmUpOpen opens an endpoint on an offlineNetwork, starts a join, closes the endpoint and converts an event. The browser
// then has compiled the code that runs before a first WebSocket starts to connect. Package warmup covers the handshakes.
func warmUpOpen() error {
	dispatcher := newDispatcher()
	setIdentity := dispatcher.Configure
	dispatcher.Configure = func(serverURL string, config *punch.Config) error {
		config.Network = offlineNetwork{browser.NewNetwork()}
		return setIdentity(serverURL, config)
	}
	identity, err := dispatcher.Call("identity_create", nil)
	if err != nil {
		return err
	}
	serverURL := wire.ServerURL{Host: "warmup.invalid", Port: 1}
	handle, err := dispatcher.Call("endpoint_open", methods.Object{"server_url": serverURL.String(), "identity": identity})
	if err != nil {
		return err
	}
	_, joinErr := dispatcher.Call("join", methods.Object{"handle": handle, "code": wire.NewCode().String()})
	runtime.Gosched() // lets the endpoint's goroutines start
	_, closeErr := dispatcher.Call("close", methods.Object{"handle": handle})
	importValue(exportValue(methods.EncodeEvent(&facade.Event{Type: facade.EventConnected})))
	return errors.Join(joinErr, closeErr)
}
