package facade

import (
	"cmp"
	"fmt"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A Listener is the source for one [punch.Listener].
type Listener struct {
	SDK      *punch.Listener
	Endpoint *Endpoint
	// startErr is set if the listener failed before anything was sent.
	startErr error

	// The root's lock guards these. code and address are the last ones announced.
	code, address string
	tunnel        ListenerTunnel
}

// A ListenerTunnel accepts a listener's connections in its place.
type ListenerTunnel interface {
	// NextEvent announces a new connection, or returns false if there is none.
	NextEvent(*Event) bool
}

// A TunnelStarter starts a tunnel on a listener. It runs with the root's lock held.
type TunnelStarter func(*Listener) (ListenerTunnel, error)

// Host starts to host with options, and returns the listener's handle. startTunnel may be nil.
func (e *Endpoint) Host(options punch.HostOptions, startTunnel TunnelStarter) (Handle, error) {
	return e.StartSource(func() (Source, error) { return e.wrapListener(e.SDK.StartHostWith(options), startTunnel) })
}

// Listen starts a dedicated server with options, and returns the listener's handle. startTunnel may be nil.
func (e *Endpoint) Listen(options punch.ListenOptions, startTunnel TunnelStarter) (Handle, error) {
	return e.StartSource(func() (Source, error) { return e.wrapListener(e.SDK.StartListen(options), startTunnel) })
}

func (e *Endpoint) wrapListener(sdk *punch.Listener, startTunnel TunnelStarter) (_ Source, err error) {
	l := &Listener{SDK: sdk, Endpoint: e, startErr: AsArgumentError(sdk.Err())}
	if startTunnel != nil {
		l.tunnel, err = startTunnel(l)
	}
	if err != nil {
		sdk.Close()
	}
	return l, err
}

// StartTunnel gives l the tunnel that start returns, unless it has one.
func (l *Listener) StartTunnel(start TunnelStarter) error {
	l.Endpoint.mu.Lock()
	defer l.Endpoint.mu.Unlock()
	if l.tunnel != nil {
		return fmt.Errorf("%w: the listener already has a tunnel", punch.ErrInvalid)
	}
	tunnel, err := start(l)
	if err == nil {
		l.tunnel = tunnel
	}
	return err
}

// Tunnel returns l's tunnel, or nil.
func (l *Listener) Tunnel() ListenerTunnel {
	l.Endpoint.mu.Lock()
	defer l.Endpoint.mu.Unlock()
	return l.tunnel
}

func (l *Listener) String() string { return "a listener" }

// Release implements [Source].
func (l *Listener) Release(string) { l.SDK.Close() }

// NextEvent implements [Source].
func (l *Listener) NextEvent(e *Event) bool {
	switch err, address, code := l.SDK.Err(), l.SDK.Address(), l.SDK.Code(); {
	case err != nil:
		*e = NewEndedEvent(cmp.Or(l.startErr, err))
	case address != l.address:
		l.address = address
		*e = NewTextEvent(EventListening, address)
	case code != l.code:
		l.code = code
		*e = NewTextEvent(EventHosting, code)
	case l.tunnel != nil:
		return l.tunnel.NextEvent(e)
	default:
		conn, ok := l.SDK.Poll()
		if !ok {
			return false
		}
		e.NewChild = func(parent Handle) Source { return &Connection{SDK: conn, root: l.Endpoint.Root, listener: parent} }
	}
	return true
}
