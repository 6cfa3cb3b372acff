//go:build js

package main

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// newDispatcher returns a dispatcher of the facade's methods. A page has no identity file, so the methods that open a
// root take the text of one as the parameter identity, and the method identity_create returns such a text.
func newDispatcher() *methods.Dispatcher {
	var identityText string // of the open in progress
	table := methods.NewTable()
	for _, name := range []string{"endpoint_open", "client_open"} {
		open := table[name]
		table[name] = func(p *methods.Params) methods.Action {
			identityText = p.Text("identity")
			return open(p)
		}
	}
	table["identity_create"] = func(*methods.Params) methods.Action {
		return func() (any, error) {
			text, err := punch.NewIdentity().MarshalBinary()
			return string(text), err
		}
	}
	table["session_set_paused"] = setSessionPaused
	configure := func(_ string, config *punch.Config) error {
		return facade.AsArgumentError(config.Identity.UnmarshalBinary([]byte(identityText)))
	}
	return &methods.Dispatcher{Table: table, Configure: configure}
}
