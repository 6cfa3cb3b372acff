package punch_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A mode is one way in which a guest reaches a host.
type mode struct {
	name string
	// noServer opens both endpoints with punch.NoServer.
	noServer bool
	// dedicated hosts with Listen. The guest dials the address, or the code if byCode is set.
	dedicated, byCode     bool
	udpBlocked, relayOnly bool
}

var modes = []mode{
	{name: "rendezvous"},
	{name: "relayed", relayOnly: true},
	{name: "rendezvous over TCP", udpBlocked: true},
	{name: "dedicated without a server", dedicated: true, noServer: true},
	{name: "dedicated over TCP", dedicated: true, noServer: true, udpBlocked: true},
	{name: "dedicated with a server", dedicated: true},
	{name: "dedicated by code", dedicated: true, byCode: true},
}

// sweepStep is half of the one-way delay, so a sweep hits each packet's arrival and each interval between two.
const sweepStep = testnet.RTT / 4

// cleanupTimeout is how soon the other side must have released an abandoned join or connection.
const cleanupTimeout = time.Second

// A peer is an endpoint with the machine that it runs on.
type peer struct {
	*punch.Endpoint
	machine *natsim.Host
}

func (m mode) openPeer(w world, machine *natsim.Host, config punch.Config) peer {
	if m.noServer {
		return peer{w.openWithoutServer(machine, config), machine}
	}
	return peer{w.openEndpoint(machine, config), machine}
}

func (m mode) openGuest(w world) peer {
	machine := w.Home(natsim.PortRestricted)
	machine.Site().BlockUDP(m.udpBlocked)
	return m.openPeer(w, machine, punch.Config{RelayOnly: m.relayOnly})
}

// startListening starts a listener with one slot, so that a slot that is not released refuses the next guest.
func (m mode) startListening(ctx context.Context, host peer) (*punch.Listener, error) {
	switch {
	case m.byCode:
		return host.Listen(ctx, punch.ListenOptions{MaxPlayers: 1, Name: "listed"})
	case m.dedicated:
		return host.Listen(ctx, punch.ListenOptions{MaxPlayers: 1})
	default:
		return host.HostWith(ctx, punch.HostOptions{MaxPlayers: 1})
	}
}

// startHost returns a host, its listener and the code or address to dial.
func (m mode) startHost(w world, config punch.Config) (host peer, listener *punch.Listener, target string) {
	host = m.openPeer(w, w.Home(), config)
	listener = must(m.startListening(w.T.Context(), host))
	if m.dedicated && !m.byCode {
		return host, listener, listener.Address()
	}
	time.Sleep(4 * testnet.RTT)
	return host, listener, listener.Code()
}

// closeAndCheck closes p and fails the test if a socket stays open.
func (p peer) closeAndCheck(t *testing.T) {
	t.Helper()
	p.Close()
	time.Sleep(testnet.RTT)
	if count := p.machine.OpenSockets(); count != 0 {
		t.Errorf("%d sockets are open after Close", count)
	}
}

// An interruption ends a blocking call on an endpoint after a delay.
type interruption struct {
	name     string
	expected error
	// arm returns the context for the call.
	arm func(t *testing.T, endpoint *punch.Endpoint, delay time.Duration) context.Context
}

// runAfter runs action after delay, or before it returns if delay is negative.
func runAfter(delay time.Duration, action func()) {
	if delay < 0 {
		action()
		return
	}
	time.AfterFunc(delay, action)
}

var interruptions = []interruption{
	{"cancel", context.Canceled, func(t *testing.T, _ *punch.Endpoint, delay time.Duration) context.Context {
		ctx, cancel := context.WithCancel(t.Context())
		runAfter(delay, cancel)
		return ctx
	}},
	{"deadline", context.DeadlineExceeded, func(t *testing.T, _ *punch.Endpoint, delay time.Duration) context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), delay)
		t.Cleanup(cancel)
		return ctx
	}},
	{"close", punch.ErrClosed, func(t *testing.T, endpoint *punch.Endpoint, delay time.Duration) context.Context {
		runAfter(delay, func() { endpoint.Close() })
		return t.Context()
	}},
}

// checkResult fails the test unless a call that started at started and was interrupted after delay returned promptly with the expected error.
func (i interruption) checkResult(t *testing.T, err error, started time.Time, delay time.Duration) {
	t.Helper()
	if elapsed := time.Since(started); !errors.Is(err, i.expected) || elapsed > max(delay, 0)+cleanupTimeout {
		t.Errorf("interrupted after %v: returned %v after %v; expected %v", delay, err, elapsed, i.expected)
	}
}

func forEachMode(t *testing.T, scenario func(t *testing.T, w world, m mode)) {
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) { scenario(t, w, m) })
		})
	}
}

func forEachModeAndInterruption(t *testing.T, scenario func(t *testing.T, w world, m mode, i interruption)) {
	for _, i := range interruptions {
		t.Run(i.name, func(t *testing.T) {
			forEachMode(t, func(t *testing.T, w world, m mode) { scenario(t, w, m, i) })
		})
	}
}

// sweepDelays calls attempt with growing delays, from before the call until attempt has reported three times that the call finished first.
func sweepDelays(t *testing.T, attempt func(delay time.Duration) (finished bool)) {
	t.Helper()
	finishedCount := 0
	for delay := -sweepStep; finishedCount < 3 && !t.Failed(); delay += sweepStep {
		if delay > time.Second {
			t.Fatal("the call did not finish within 1 s")
		}
		if attempt(delay) {
			finishedCount++
		}
	}
}

// expectSlotReleased checks that the host holds nothing of a guest that has gone, by filling its only slot.
func (m mode) expectSlotReleased(w world, listener *punch.Listener, target string, delay time.Duration) {
	w.T.Helper()
	time.Sleep(cleanupTimeout)
	if conn, ok := listener.Poll(); ok && conn.Err() == nil {
		w.T.Errorf("interrupted after %v: the host still has the connection", delay)
	}
	next := m.openGuest(w)
	defer next.Close()
	if _, err := next.Dial(w.T.Context(), target); err != nil {
		w.T.Errorf("interrupted after %v: the next guest got %v", delay, err)
	}
}

func TestDialIsInterruptibleAtEveryStep(t *testing.T) {
	forEachModeAndInterruption(t, func(t *testing.T, w world, m mode, i interruption) {
		sweepDelays(t, func(delay time.Duration) bool {
			host, listener, target := m.startHost(w, punch.Config{})
			defer host.closeAndCheck(t)
			guest, started := m.openGuest(w), time.Now()
			defer guest.closeAndCheck(t)
			conn, err := guest.Dial(i.arm(t, guest.Endpoint, delay), target)
			if err == nil {
				conn.Close()
			} else {
				i.checkResult(t, err, started, delay)
			}
			m.expectSlotReleased(w, listener, target, delay)
			return err == nil
		})
	})
}

func TestConnCloseAbandonsStartDialAtEveryStep(t *testing.T) {
	forEachMode(t, func(t *testing.T, w world, m mode) {
		sweepDelays(t, func(delay time.Duration) bool {
			host, listener, target := m.startHost(w, punch.Config{})
			defer host.closeAndCheck(t)
			guest := m.openGuest(w)
			defer guest.closeAndCheck(t)
			conn := guest.StartDial(target)
			time.Sleep(delay)
			connected := conn.Path() != punch.NoPath
			conn.Close()
			m.expectSlotReleased(w, listener, target, delay)
			expectError(t, conn.Err(), punch.ErrClosed)
			return connected
		})
	})
}

func TestDialEndsWhenListenerClosesAtEveryStep(t *testing.T) {
	forEachMode(t, func(t *testing.T, w world, m mode) {
		sweepDelays(t, func(delay time.Duration) bool {
			host, listener, target := m.startHost(w, punch.Config{})
			defer host.closeAndCheck(t)
			guest := m.openGuest(w)
			defer guest.closeAndCheck(t)
			conn := guest.StartDial(target)
			time.Sleep(delay)
			connected := conn.Path() != punch.NoPath
			listener.Close()
			time.Sleep(cleanupTimeout)
			if err := conn.Err(); !matchesAny(err, punch.ErrUnknownCode, punch.ErrRefused, punch.ErrClosed) {
				t.Errorf("listener closed after %v: the guest has the error %v", delay, err)
			}
			return connected
		})
	})
}

func TestDialEndsWhenHostEndpointClosesAtEveryStep(t *testing.T) {
	forEachMode(t, func(t *testing.T, w world, m mode) {
		sweepDelays(t, func(delay time.Duration) bool {
			host, _, target := m.startHost(w, punch.Config{})
			guest := m.openGuest(w)
			defer guest.closeAndCheck(t)
			conn := guest.StartDial(target)
			time.Sleep(delay)
			connected := conn.Path() != punch.NoPath
			host.closeAndCheck(t)
			<-conn.Done()
			// A host that has exited cannot answer, so a dial may time out. One that has succeeded must see the close.
			if err := conn.Err(); !matchesAny(err, punch.ErrUnknownCode, punch.ErrRefused, punch.ErrClosed, punch.ErrServerUnreachable, punch.ErrHostSilent) {
				t.Errorf("host closed after %v: the guest has the error %v", delay, err)
			}
			return connected
		})
	})
}

func matchesAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

func TestHostAndListenAreInterruptibleAtEveryStep(t *testing.T) {
	forEachModeAndInterruption(t, func(t *testing.T, w world, m mode, i interruption) {
		sweepDelays(t, func(delay time.Duration) bool {
			machine := w.Home()
			machine.Site().BlockUDP(m.udpBlocked)
			host, started := m.openPeer(w, machine, punch.Config{RelayOnly: m.relayOnly}), time.Now()
			defer host.closeAndCheck(t)
			listener, err := m.startListening(i.arm(t, host.Endpoint, delay), host)
			if err == nil {
				listener.Close()
			} else {
				i.checkResult(t, err, started, delay)
			}
			time.Sleep(cleanupTimeout)
			if count := w.Metric("rendezvous_sessions"); count != 0 {
				t.Errorf("interrupted after %v: the server has %v sessions", delay, count)
			}
			return err == nil
		})
	})
}

func TestCallsAreInterruptibleWhileNobodyAnswers(t *testing.T) {
	forEachModeAndInterruption(t, func(t *testing.T, w world, m mode, i interruption) {
		host, _, target := m.startHost(w, punch.Config{})
		host.Close()
		w.StopServer()
		for _, delay := range []time.Duration{-1, 0, 200 * time.Millisecond, 400 * time.Millisecond, 4 * time.Second} {
			guest, started := m.openGuest(w), time.Now()
			_, err := guest.Dial(i.arm(t, guest.Endpoint, delay), target)
			i.checkResult(t, err, started, delay)
			// The diagnosis names the server that was dialled.
			if errors.Is(err, context.DeadlineExceeded) && strings.Contains(target, "/") {
				expectError(t, err, punch.ErrServerUnreachable, "at "+host.machine.Addr().String())
			}
			guest.closeAndCheck(t)

			guest, started = m.openGuest(w), time.Now()
			_, err = guest.Host(i.arm(t, guest.Endpoint, delay))
			if m.noServer && err == nil {
				t.Error("Host succeeded without a server")
			} else if !m.noServer {
				i.checkResult(t, err, started, delay)
			}
			guest.closeAndCheck(t)
		}
	})
}

func TestAcceptReceiveAndSendAreInterruptible(t *testing.T) {
	forEachModeAndInterruption(t, func(t *testing.T, w world, m mode, i interruption) {
		for _, delay := range []time.Duration{-1, 0, testnet.RTT, time.Second} {
			host, listener, target := m.startHost(w, punch.Config{})
			guest := m.openGuest(w)
			guestConn := must(guest.Dial(t.Context(), target))
			hostConn := must(listener.Accept(t.Context()))

			started := time.Now()
			_, err := guestConn.Receive(i.arm(t, guest.Endpoint, delay))
			i.checkResult(t, err, started, delay)
			guest.closeAndCheck(t)
			expectError(t, hostConn.Err(), punch.ErrClosed)

			started = time.Now()
			_, err = listener.Accept(i.arm(t, host.Endpoint, delay))
			i.checkResult(t, err, started, delay)
			host.closeAndCheck(t)
		}

		// Send blocks on a full channel, since the host has become unreachable.
		host, listener, target := m.startHost(w, punch.Config{})
		guest := m.openGuest(w)
		conn := must(guest.Dial(t.Context(), target))
		must(listener.Accept(t.Context()))
		host.machine.Site().SetConditions(natsim.Conditions{Loss: 1})
		message := make([]byte, punch.MaxReliable)
		ctx, started := i.arm(t, guest.Endpoint, time.Second), time.Now()
		var err error
		for err == nil {
			err = conn.Send(ctx, message, punch.Reliable)
		}
		i.checkResult(t, err, started, time.Second)
		guest.closeAndCheck(t)
	})
}

func TestShutdownIsInterruptibleAtEveryStep(t *testing.T) {
	forEachMode(t, func(t *testing.T, w world, m mode) {
		sweepDelays(t, func(delay time.Duration) bool {
			host, listener, target := m.startHost(w, punch.Config{})
			defer host.closeAndCheck(t)
			guest := m.openGuest(w)
			defer guest.closeAndCheck(t)
			conn := must(guest.Dial(t.Context(), target))
			hostConn := must(listener.Accept(t.Context()))
			if err := conn.TrySend([]byte("last"), punch.Reliable); err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), delay)
			defer cancel()
			started := time.Now()
			err := guest.Shutdown(ctx)
			if elapsed := time.Since(started); elapsed > max(delay, 0) {
				t.Errorf("Shutdown with %v took %v", delay, elapsed)
			}
			if _, delivered := hostConn.Poll(); err == nil && !delivered {
				t.Errorf("Shutdown with %v returned nil, but the host lacks the message", delay)
			}
			expectError(t, conn.Err(), punch.ErrClosed)
			return err == nil
		})
	})
}

// callConnMethods calls every method of conn, closes it, and calls them again.
func callConnMethods(t *testing.T, conn *punch.Conn) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 2 {
		_, _, _, _ = conn.Peer(), conn.Subject(), conn.Path().String(), conn.Stats()
		_, _, _ = conn.Changes(), conn.Done(), conn.Err()
		conn.Poll()
		_, receiveErr := conn.Receive(ctx)
		conn.Endpoint().Batch(func() {
			for _, err := range []error{receiveErr, conn.TrySend(nil, punch.Reliable), conn.Send(ctx, nil, punch.Unreliable)} {
				if err != nil && !matchesAny(err, context.Canceled, punch.ErrBusy, punch.ErrClosed, conn.Err()) {
					t.Errorf("unexpected error %v", err)
				}
			}
		})
		conn.CloseWithReason("done")
		conn.Close()
	}
	if conn.TrySend(nil, punch.Reliable) == nil {
		t.Error("TrySend succeeded after Close")
	}
}

// callListenerMethods calls every method of listener, closes it, and calls them again.
func callListenerMethods(t *testing.T, listener *punch.Listener) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 2 {
		_, _ = listener.Code(), listener.Address()
		listener.Poll()
		if _, err := listener.Accept(ctx); !matchesAny(err, context.Canceled, listener.Err()) {
			t.Errorf("Accept returned %v", err)
		}
		listener.Close()
	}
	if listener.Err() == nil {
		t.Error("Err is nil after Close")
	}
}

func TestEveryMethodIsSafeInEveryState(t *testing.T) {
	forEachMode(t, func(t *testing.T, w world, m mode) {
		for _, state := range []string{"just opened", "connected", "closing", "closed"} {
			host, listener, target := m.startHost(w, punch.Config{})
			guest := m.openGuest(w)
			conn := guest.StartDial(target)
			if state != "just opened" {
				time.Sleep(time.Second)
				defer callConnMethods(t, must(listener.Accept(t.Context())))
			}
			switch state {
			case "closing":
				go guest.Close()
				time.Sleep(sweepStep)
			case "closed":
				guest.Close()
			}
			callConnMethods(t, conn)
			for _, code := range []string{target, "", "K7QD-4MZX", "punch://bad/direct"} {
				callConnMethods(t, guest.StartDial(code))
			}
			callListenerMethods(t, guest.StartHost())
			callListenerMethods(t, guest.StartListen(punch.ListenOptions{PublicHost: "game.test"}))
			callListenerMethods(t, guest.StartListen(punch.ListenOptions{}))
			_, _ = guest.Key(), guest.Dropped()
			if err := guest.SetToken("token"); errors.Is(err, punch.ErrClosed) != (state == "closed") {
				t.Errorf("%s: SetToken returned %v", state, err)
			}
			guest.closeAndCheck(t)
			host.closeAndCheck(t)
			callListenerMethods(t, listener)
		}
	})
}
