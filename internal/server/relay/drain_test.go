package relay

import (
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A writeDelay delays writes, as a busy machine does, and counts the completed ones.
type writeDelay struct{ delay, writes atomic.Int64 }

func (l *writeDelay) delayWrite(send func()) {
	time.Sleep(time.Duration(l.delay.Load()))
	send()
	l.writes.Add(1)
}

type delayedUDP struct {
	socket.Conn
	*writeDelay
}

func (c delayedUDP) Write(batch []socket.Packet) (err error) {
	c.delayWrite(func() { err = c.Conn.Write(batch) })
	return err
}

type delayedTCP struct {
	net.Conn
	*writeDelay
}

func (c delayedTCP) Write(data []byte) (n int, err error) {
	c.delayWrite(func() { n, err = c.Conn.Write(data) })
	return n, err
}

type delayedListener struct {
	net.Listener
	*writeDelay
}

func (l delayedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return delayedTCP{conn, l.writeDelay}, err
}

func TestDrainWaitsForFinalResponse(t *testing.T) {
	for name, c := range map[string]struct {
		delay   time.Duration
		connect func(*testEnv, netip.AddrPort, *writeDelay) *testClient
	}{
		"UDP": {10 * finalResponseDelay, func(w *testEnv, at netip.AddrPort, l *writeDelay) *testClient {
			conn := delayedUDP{must(w.machine.ListenUDP(at)), l}
			w.goServe(func() error { return w.server.ServeUDP(conn, nil) })
			return w.dialUDPFrom(w.newPublicHost(), at)
		}},
		"TCP": {finalResponseDelay / 2, func(w *testEnv, at netip.AddrPort, l *writeDelay) *testClient {
			listener := delayedListener{must(w.machine.ListenTCP(at)), l}
			w.goServe(func() error { return w.server.ServeStreams(listener, nil) })
			return w.dialTCPFrom(w.newPublicHost(), at)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			runSimulation(t, Config{}, func(w *testEnv) {
				var l writeDelay
				client := c.connect(w, netip.AddrPortFrom(w.machine.Addr(), 443), &l).mustAllocate()
				before := l.writes.Load()
				l.delay.Store(int64(c.delay))
				time.AfterFunc(time.Second, func() { client.writePacket(client.buildRequest(stun.MethodRefresh, lifetimeAttribute(0)).Raw) })
				w.server.Drain(w.Context())
				assertEqual(w, "answers sent when the drain ends", l.writes.Load()-before, 1)
			})
		})
	}
}

// A slowCloser fails its reads well before it releases its port.
type slowCloser struct {
	socket.Conn
	closed *atomic.Bool
}

func (c slowCloser) Close() error {
	err := c.Conn.Close()
	for range 1000 {
		runtime.Gosched() // fake time would stand still for a caller that waits on a mutex
	}
	c.closed.Store(true)
	return err
}

func TestCloseWaitsForItsSockets(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		conn := slowCloser{must(w.machine.ListenUDP(netip.AddrPortFrom(w.machine.Addr(), 443))), new(atomic.Bool)}
		w.goServe(func() error { return w.server.ServeUDP(conn, nil) })
		synctest.Wait()
		w.server.Close()
		assertEqual(w, "closed", conn.closed.Load(), true)
	})
}
