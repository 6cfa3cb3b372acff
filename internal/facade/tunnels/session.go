package tunnels

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A SessionTunnel is the tunnel that a session carries. It has no handle: its events are the session's.
type SessionTunnel struct{ SDK *tunnel.SessionTunnel }

// Attach gives s a tunnel.
func Attach(s *facade.Session) error {
	return s.StartTunnel(func() (facade.SessionTunnel, error) {
		sdk, err := tunnel.Attach(s.SDK)
		return SessionTunnel{sdk}, err
	})
}

// FindSessionTunnel returns the latest tunnel of the session with handle.
func FindSessionTunnel(r *facade.Registry, handle facade.Handle) (SessionTunnel, error) {
	s, err := facade.Find[*facade.Session](r, handle)
	if err != nil {
		return SessionTunnel{}, err
	}
	t, ok := s.Tunnel().(SessionTunnel)
	if !ok {
		err = fmt.Errorf("%w: the session has no tunnel", punch.ErrInvalid)
	}
	return t, err
}

// ConvertEvent implements [facade.SessionTunnel].
func (SessionTunnel) ConvertEvent(received session.Event) (e facade.Event) {
	switch received := received.(type) {
	case tunnel.StartServer:
		e = facade.Event{Type: facade.EventStartServer, Value: int64(received.Address.Port()), Data: received.State}
	case tunnel.JoinServer:
		e = facade.Event{Type: facade.EventJoinServer, Member: uint32(received.Host)}
	case tunnel.Disconnected:
		e = facade.NewErrorEvent(facade.EventDisconnected, received.Err)
	case tunnel.Diagnostic:
		e = convertDiagnostic(received.Kind, received.Err)
		e.Member = uint32(received.Member)
	}
	return e
}

// Serve says that the game's server listens on port for protocols, or for UDP if there are none.
func (t SessionTunnel) Serve(port uint32, protocols ...tunnel.Protocol) error {
	checked, err := facade.ParsePort(port)
	if err != nil {
		return err
	}
	return facade.AsArgumentError(t.SDK.Serve(checked, protocols...))
}

// Connect returns the port on 127.0.0.1 that leads to the host's game, or [facade.ErrNotFound] if that does not listen.
func (t SessionTunnel) Connect() (uint16, error) {
	address, err := t.SDK.Connect()
	if errors.Is(err, tunnel.ErrNoServer) {
		err = endpoint.Classify(facade.ErrNotFound, err)
	}
	return address.Port(), err
}

// FindMember returns the member whose data of protocol the game's server has received from the IP address in text and port.
func (t SessionTunnel) FindMember(protocol tunnel.Protocol, text string, port uint32) (uint32, error) {
	address, addressErr := netip.ParseAddr(strings.Trim(text, " \t\r\n[]"))
	checked, portErr := facade.ParsePort(port)
	if err := errors.Join(addressErr, portErr); err != nil {
		return 0, facade.AsArgumentError(err)
	}
	source := netip.AddrPortFrom(address, checked)
	id, ok := t.SDK.FindMember(protocol, source)
	if !ok {
		return 0, fmt.Errorf("%w: no member sends from %v", facade.ErrNotFound, source)
	}
	return uint32(id), nil
}
