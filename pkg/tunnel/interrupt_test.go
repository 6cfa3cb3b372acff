package tunnel_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A mode is one way in which a guest reaches a host.
type mode struct{ dedicated, udpBlocked, relayOnly bool }

var modes = map[string]mode{
	"rendezvous": {}, "relayed": {relayOnly: true}, "rendezvous over TCP": {udpBlocked: true},
	"dedicated": {dedicated: true}, "dedicated over TCP": {dedicated: true, udpBlocked: true},
}

func (m mode) openEndpoint(t *testing.T, w *punchtest.World, machine *natsim.Host) *punch.Endpoint {
	if !m.dedicated {
		return w.Endpoint(machine, punch.Config{RelayOnly: m.relayOnly})
	}
	endpoint := must(punch.Open(punch.NoServer, punch.Config{Network: machine}))
	t.Cleanup(func() { endpoint.Close() })
	return endpoint
}

// startJoin returns a new host's listener, and a connection to it that has only been started.
func (m mode) startJoin(t *testing.T, w *punchtest.World) (*punch.Endpoint, *punch.Listener, *punch.Conn) {
	host, machine := m.openEndpoint(t, w, w.Home()), w.Home(natsim.PortRestricted)
	machine.Site().BlockUDP(m.udpBlocked)
	if m.dedicated {
		listener := must(host.Listen(t.Context(), punch.ListenOptions{}))
		return host, listener, m.openEndpoint(t, w, machine).StartDial(listener.Address())
	}
	listener := must(host.Host(t.Context()))
	return host, listener, m.openEndpoint(t, w, machine).StartDial(listener.Code())
}

// interruptAfter returns a context, and after delay ends it or closes endpoint, so that a call fails with expected.
func interruptAfter(t *testing.T, delay time.Duration, expected error, endpoint *punch.Endpoint) context.Context {
	timeout := time.Minute
	if errors.Is(expected, context.DeadlineExceeded) {
		timeout = delay
	}
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	if errors.Is(expected, context.Canceled) {
		time.AfterFunc(delay, cancel)
	} else if errors.Is(expected, punch.ErrClosed) {
		time.AfterFunc(delay, func() { endpoint.Close() })
	}
	return ctx
}

var interruptionErrors = []error{context.Canceled, context.DeadlineExceeded, punch.ErrClosed}

// The guest sends no datagram, so Host opens no real socket and can run on fake time.
func TestHostIsInterruptibleAtEveryStepOfAJoin(t *testing.T) {
	for name, m := range modes {
		t.Run(name, func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
				for _, expected := range interruptionErrors {
					for delay := time.Duration(0); delay < 700*time.Millisecond; delay += 35 * time.Millisecond {
						host, listener, conn := m.startJoin(t, w)
						err := tunnel.Host(interruptAfter(t, delay, expected, host), listener, netip.MustParseAddrPort("127.0.0.1:9"), nil)
						if !errors.Is(err, expected) {
							t.Errorf("interrupted after %v: Host returned %v; expected %v", delay, err, expected)
						}
						listener.Close()
						time.Sleep(time.Minute)
						if conn.Err() == nil {
							t.Errorf("interrupted after %v by %v: the guest is still connected", delay, expected)
						}
						host.Close()
						conn.Endpoint().Close()
					}
				}
			})
		})
	}
}

// Join reads a real socket, so this runs on real time.
func TestJoinIsInterruptibleBeforeAndAfterConnecting(t *testing.T) {
	for name, m := range modes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := punchtest.NewWorld(1)
			w.SetConditions(natsim.Conditions{Delay: time.Millisecond})
			t.Cleanup(w.Close)
			for _, expected := range interruptionErrors {
				for _, connected := range []bool{false, true} {
					_, listener, conn := m.startJoin(t, w)
					var hostConn *punch.Conn
					if connected {
						hostConn = must(listener.Accept(t.Context()))
					}
					local := listenUDP(t, netip.MustParseAddrPort("127.0.0.1:0"))
					err := tunnel.Join(interruptAfter(t, time.Millisecond, expected, conn.Endpoint()), conn, local.UDPConn, nil)
					if !errors.Is(err, expected) {
						t.Errorf("connected %v: Join returned %v; expected %v", connected, err, expected)
					}
					if err := local.SetDeadline(time.Time{}); !errors.Is(err, net.ErrClosed) {
						t.Errorf("connected %v: the local socket is open after %v", connected, expected)
					}
					if !connected {
						continue
					}
					<-hostConn.Done()
					if err := hostConn.Err(); !errors.Is(err, punch.ErrClosed) {
						t.Errorf("after %v the host's connection ended with %v", expected, err)
					}
				}
			}
		})
	}
}
