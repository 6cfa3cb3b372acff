package punchnet_test

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchnet"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

// A mode is one way in which a guest reaches a host.
type mode struct{ dedicated, udpBlocked, relayOnly bool }

func forEachMode(t *testing.T, scenario func(t *testing.T, w *punchtest.World, m mode)) {
	for name, m := range map[string]mode{
		"rendezvous": {}, "relayed": {relayOnly: true}, "rendezvous over TCP": {udpBlocked: true},
		"dedicated": {dedicated: true}, "dedicated over TCP": {dedicated: true, udpBlocked: true},
	} {
		t.Run(name, func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) { scenario(t, w, m) })
		})
	}
}

func (m mode) openEndpoint(t *testing.T, w *punchtest.World, machine *natsim.Host) *punch.Endpoint {
	if !m.dedicated {
		return w.Endpoint(machine, punch.Config{RelayOnly: m.relayOnly})
	}
	endpoint := orPanic(punch.Open(punch.NoServer, punch.Config{Network: machine}))
	t.Cleanup(func() { endpoint.Close() })
	return endpoint
}

func (m mode) openGuest(t *testing.T, w *punchtest.World) *punch.Endpoint {
	machine := w.Home(natsim.PortRestricted)
	machine.Site().BlockUDP(m.udpBlocked)
	return m.openEndpoint(t, w, machine)
}

// startHost returns a host, its listener with one slot, and the code or address to dial.
func (m mode) startHost(t *testing.T, w *punchtest.World) (*punch.Endpoint, *punch.Listener, string) {
	host := m.openEndpoint(t, w, w.Home())
	if m.dedicated {
		listener := orPanic(host.Listen(t.Context(), punch.ListenOptions{MaxPlayers: 1}))
		return host, listener, listener.Address()
	}
	listener := orPanic(host.HostWith(t.Context(), punch.HostOptions{MaxPlayers: 1}))
	return host, listener, listener.Code()
}

// sweepCall interrupts call after growing delays, by each of cancellation, a deadline and
// closing the endpoint, until the call finishes first.
func sweepCall(t *testing.T, open func() *punch.Endpoint, call func(context.Context, *punch.Endpoint) error) {
	for _, expected := range []error{context.Canceled, context.DeadlineExceeded, net.ErrClosed} {
		for delay, finished := time.Duration(0), false; !finished && !t.Failed(); delay += 20 * time.Millisecond {
			endpoint := open()
			ctx, cancel := context.WithCancel(t.Context())
			switch {
			case errors.Is(expected, context.Canceled):
				time.AfterFunc(delay, cancel)
			case errors.Is(expected, net.ErrClosed):
				time.AfterFunc(delay, func() { endpoint.Close() })
			default:
				var stop context.CancelFunc
				ctx, stop = context.WithTimeout(ctx, delay)
				t.Cleanup(stop)
			}
			err := call(ctx, endpoint)
			finished = err == nil
			if !finished {
				expectError(t, "interrupted after "+delay.String(), err, expected)
			}
			cancel()
			endpoint.Close()
		}
	}
}

func TestDialAndListenAreInterruptibleAtEveryStep(t *testing.T) {
	forEachMode(t, func(t *testing.T, w *punchtest.World, m mode) {
		// A slot that an interrupted dial kept would make the next fail with ErrSessionFull.
		_, _, target := m.startHost(t, w)
		openGuest := func() *punch.Endpoint {
			time.Sleep(time.Second)
			return m.openGuest(t, w)
		}
		sweepCall(t, openGuest, func(ctx context.Context, endpoint *punch.Endpoint) error {
			_, err := punchnet.Dial(ctx, endpoint, target)
			return err
		})
		if m.dedicated {
			return
		}
		sweepCall(t, openGuest, func(ctx context.Context, endpoint *punch.Endpoint) error {
			_, err := punchnet.Listen(ctx, endpoint)
			return err
		})
	})
}

// A blockingCall blocks in run until one of its other fields, or closing the endpoint, interrupts it.
type blockingCall struct {
	run         func() error
	setDeadline func(time.Time) error
	close       func() error
}

// repeatUntilError returns a function that calls write until the peer's buffers are full and it fails.
func repeatUntilError(write func([]byte) (int, error)) func() error {
	return func() (err error) {
		for data := make([]byte, 64<<10); err == nil; {
			_, err = write(data)
		}
		return err
	}
}

var blockingCalls = map[string]func(*punch.Conn, *punch.Listener) blockingCall{
	"Accept": func(conn *punch.Conn, listener *punch.Listener) blockingCall {
		l := punchnet.NewListener(conn.Endpoint(), listener)
		return blockingCall{func() error { _, err := l.Accept(); return err }, l.SetDeadline, l.Close}
	},
	"Read": func(conn *punch.Conn, _ *punch.Listener) blockingCall {
		c := punchnet.NewConn(conn)
		return blockingCall{func() error { _, err := c.Read(make([]byte, 1)); return err }, c.SetDeadline, c.Close}
	},
	"Write": func(conn *punch.Conn, _ *punch.Listener) blockingCall {
		c := punchnet.NewConn(conn)
		return blockingCall{repeatUntilError(c.Write), c.SetDeadline, c.Close}
	},
	"ReadFrom": func(conn *punch.Conn, listener *punch.Listener) blockingCall {
		p := punchnet.NewPacketConn(conn.Endpoint(), punch.Reliable)
		p.Add(conn)
		p.AddListener(listener)
		return blockingCall{func() error { _, _, err := p.ReadFrom(make([]byte, 1)); return err }, p.SetDeadline, p.Close}
	},
	"WriteTo": func(conn *punch.Conn, _ *punch.Listener) blockingCall {
		p := punchnet.NewPacketConn(conn.Endpoint(), punch.Reliable)
		addr := p.Add(conn)
		return blockingCall{repeatUntilError(func(data []byte) (int, error) { return p.WriteTo(data, addr) }), p.SetDeadline, p.Close}
	},
}

func TestBlockedCallsEndOnDeadlineAndClose(t *testing.T) {
	const delay = 100 * time.Millisecond
	forEachMode(t, func(t *testing.T, w *punchtest.World, m mode) {
		for name, newCall := range blockingCalls {
			for _, cause := range []string{"deadline", "Close", "Endpoint.Close"} {
				host, listener, target := m.startHost(t, w)
				guest := m.openGuest(t, w)
				orPanic(guest.Dial(t.Context(), target))
				call := newCall(orPanic(listener.Accept(t.Context())), listener)
				expected := net.ErrClosed
				switch cause {
				case "deadline":
					expected = os.ErrDeadlineExceeded
					time.AfterFunc(delay, func() { _ = call.setDeadline(time.Now()) })
				case "Close":
					time.AfterFunc(delay, func() { _ = call.close() })
				default:
					time.AfterFunc(delay, func() { host.Close() })
				}
				// The safety net turns a hang into a wrong error.
				timer := time.AfterFunc(time.Second, func() { _ = call.setDeadline(time.Now()) })
				started := time.Now()
				expectError(t, name+" ended by "+cause, call.run(), expected)
				if elapsed := time.Since(started); elapsed > delay+100*time.Millisecond {
					t.Errorf("%s ended by %s returned after %v; expected %v", name, cause, elapsed, delay)
				}
				timer.Stop()
				_ = call.close()
				host.Close()
				guest.Close()
			}
		}
	})
}
