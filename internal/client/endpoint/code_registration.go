package endpoint

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// StartHost returns a listener that registers request, whose ID it sets, for a code. It takes the lock itself.
func (e *Endpoint) StartHost(request wire.RegisterRequest) *Listener {
	return e.StartListener(func(now time.Time, l *Listener) error {
		switch {
		case !e.HasServer():
			return Invalidf("only a rendezvous server gives codes, and %w; use Listen", ErrNoServer)
		case request.StableCode && e.config.IsIdentityEphemeral:
			return Invalidf("StableCode needs a saved identity, but Config.Identity is not set")
		case request.Name == "" && len(request.Properties) > 0:
			return ErrUnlistedProperties
		}
		if status := lobby.CheckHost(&request); status != lobby.Allowed {
			return Invalidf("%s", status.Detail)
		}
		l.SetRegistration(codeRegistration{l})
		l.Register(now, request)
		return e.rendezvous.fatalHandshakeError()
	})
}

// A codeRegistration is the [Registration] of a listener that is reached only by its code.
type codeRegistration struct{ listener *Listener }

func (codeRegistration) Address() string { return "" }

func (r codeRegistration) Diagnose() error {
	return r.listener.endpoint.rendezvous.diagnoseServer()
}

// ReserveSlot allows every connection, because the server counts the slots.
func (codeRegistration) ReserveSlot(*Conn) wire.Status { return lobby.Allowed }

func (codeRegistration) OnRegistered(*wire.RegisterResponse) {}

func (r codeRegistration) OnRegistrationRefused(now time.Time, err error) { r.listener.End(now, err) }

// OnServerRejected ends only a listener that has never had a code.
func (r codeRegistration) OnServerRejected(now time.Time, err error) {
	if r.listener.code == "" {
		r.listener.End(now, err)
	}
}
