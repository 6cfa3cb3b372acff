package punchnet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchnet"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

func openPlayer(w *punchtest.World, nat natsim.Kind) *punch.Endpoint {
	return w.Endpoint(w.Home(nat), punch.Config{})
}

// A pair is one connection, seen from both ends.
type pair struct {
	host, guest     *punch.Endpoint
	atHost, atGuest *punch.Conn
}

func connectPair(ctx context.Context, w *punchtest.World) pair {
	p := pair{host: openPlayer(w, natsim.PortRestricted), guest: openPlayer(w, natsim.PortRestricted)}
	listener := orPanic(p.host.Host(ctx))
	p.atGuest = orPanic(p.guest.Dial(ctx, listener.Code()))
	p.atHost = orPanic(listener.Accept(ctx))
	return p
}

func (p pair) newStreams() (atHost, atGuest *punchnet.Conn) {
	return punchnet.NewConn(p.atHost), punchnet.NewConn(p.atGuest)
}

func expectError(t *testing.T, what string, err, expected error) {
	t.Helper()
	if _, isOp := errors.AsType[*net.OpError](err); !isOp || !errors.Is(err, expected) {
		t.Errorf("%s: got %v, expected a *net.OpError for %v", what, err, expected)
	}
}

// runConformanceTests runs nettest, whose subtests rule out fake time.
func runConformanceTests(t *testing.T, wrap func(pair) (net.Conn, net.Conn)) {
	t.Parallel()
	nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
		w := punchtest.NewWorld(1)
		w.SetConditions(natsim.Conditions{})
		a, b = wrap(connectPair(t.Context(), w))
		return a, b, func() {
			a.Close()
			b.Close()
			w.Close()
		}, nil
	})
}

func TestConnConforms(t *testing.T) {
	runConformanceTests(t, func(p pair) (net.Conn, net.Conn) { return p.newStreams() })
}

// connected makes a PacketConn the stream that nettest expects. An empty datagram ends it.
type connected struct {
	*punchnet.PacketConn
	peer net.Addr
}

func (c connected) RemoteAddr() net.Addr        { return c.peer }
func (c connected) Write(b []byte) (int, error) { return c.WriteTo(b, c.peer) }

func (c connected) Read(b []byte) (int, error) {
	n, _, err := c.ReadFrom(b)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (c connected) Close() error {
	_ = c.SetWriteDeadline(time.Now().Add(time.Second))
	_, _ = c.Write(nil) // the peer may have gone first
	return c.PacketConn.Close()
}

func TestPacketConnConforms(t *testing.T) {
	runConformanceTests(t, func(p pair) (net.Conn, net.Conn) {
		a, b := punchnet.NewPacketConn(p.host, punch.Reliable), punchnet.NewPacketConn(p.guest, punch.Reliable)
		return connected{a, a.Add(p.atHost)}, connected{b, b.Add(p.atGuest)}
	})
}

func TestHTTPSurvivesPathFailure(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		w.SetConditions(natsim.Conditions{Delay: 20 * time.Millisecond, Loss: 0.02})
		here, there := w.Home(natsim.PortRestricted), w.Home(natsim.Leaky)
		host, guest := w.Endpoint(here, punch.Config{}), w.Endpoint(there, punch.Config{})
		listener := orPanic(punchnet.Listen(t.Context(), host))
		server := http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			body := orPanic(io.ReadAll(r.Body))
			w.Partition(here.Site(), there.Site())
			fmt.Fprintf(out, "%s %s", r.RemoteAddr, body)
		})}
		go func() { _ = server.Serve(listener) }()
		defer server.Close()

		client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return punchnet.Dial(ctx, guest, listener.Code())
		}}}
		defer client.CloseIdleConnections()
		var requests sync.WaitGroup
		for i := range byte(4) {
			requests.Go(func() {
				sent := make([]byte, 200_000)
				orPanic(rand.NewChaCha8([32]byte{i}).Read(sent))
				response, err := client.Post("http://host/", "", bytes.NewReader(sent))
				if err != nil {
					t.Error(err)
					return
				}
				defer response.Body.Close()
				if got, err := io.ReadAll(response.Body); err != nil || string(got) != guest.Key().String()+" "+string(sent) {
					t.Errorf("request %d got %d wrong bytes (%v)", i, len(got), err)
				}
			})
		}
		requests.Wait()
	})
}

func TestCloseWriteLeavesReadingOpen(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		p := connectPair(t.Context(), w)
		a, b := p.newStreams()
		orPanic(a.Write(nil))
		if err := p.atHost.TrySend([]byte("not of the stream"), punch.Reliable.Numbered(1)); err != nil {
			t.Fatal(err)
		}
		orPanic(io.WriteString(a, "question"))
		if err := errors.Join(a.CloseWrite(), a.CloseWrite()); err != nil {
			t.Fatal(err)
		}
		if _, err := io.WriteString(a, "more"); err == nil {
			t.Error("wrote after CloseWrite")
		}
		orPanic(fmt.Fprintf(b, "answer to %s", orPanic(io.ReadAll(b))))
		b.Close()
		if got := string(orPanic(io.ReadAll(a))); got != "answer to question" {
			t.Errorf("got %q", got)
		}
	})
}

func TestOnlyCloseWithoutReasonIsEOF(t *testing.T) {
	for name, c := range map[string]struct {
		end      func(*punchtest.World, pair)
		expected error
	}{
		"a reason":     {func(_ *punchtest.World, p pair) { p.atGuest.CloseWithReason("kicked") }, punch.ErrClosed},
		"a lost peer":  {func(w *punchtest.World, _ pair) { w.SetConditions(natsim.Conditions{Loss: 1}) }, punch.ErrPeerLost},
		"our endpoint": {func(_ *punchtest.World, p pair) { p.host.Close() }, net.ErrClosed},
	} {
		punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
			p := connectPair(t.Context(), w)
			conn, _ := p.newStreams()
			c.end(w, p)
			_, err := io.ReadAll(conn)
			expectError(t, name, err, c.expected)
		})
	}
}

func TestSimultaneousCloseWithFullBuffers(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		p := connectPair(t.Context(), w)
		a, b := p.newStreams()
		for _, conn := range []net.Conn{a, b} {
			_ = conn.SetWriteDeadline(time.Now().Add(10 * time.Second))
			n, err := conn.Write(make([]byte, 8<<20))
			expectError(t, "a write that nobody reads", err, os.ErrDeadlineExceeded)
			if n == 0 || n > 5<<20 {
				t.Errorf("it queued %d bytes", n)
			}
		}
		start := time.Now()
		a.Close()
		b.Close()
		<-p.atHost.Done()
		<-p.atGuest.Done()
		if took := time.Since(start); took > 5*time.Second {
			t.Errorf("closing took %v", took)
		}
		expectError(t, "a second close", a.Close(), net.ErrClosed)
		expectError(t, "a deadline after it", a.SetDeadline(time.Time{}), net.ErrClosed)
	})
}

func TestListenerKeepsItsDeadlineAndCloses(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		listener := orPanic(punchnet.Listen(t.Context(), openPlayer(w, natsim.Random)))
		start := time.Now()
		_ = listener.SetDeadline(start.Add(time.Second))
		time.AfterFunc(time.Second/2, func() { _ = listener.SetDeadline(start.Add(time.Minute)) })
		_, err := listener.Accept()
		expectError(t, "accept", err, os.ErrDeadlineExceeded)
		if time.Since(start) != time.Minute {
			t.Errorf("it waited %v", time.Since(start))
		}

		_ = listener.SetDeadline(time.Time{})
		time.AfterFunc(time.Second, func() { listener.Close() })
		_, err = listener.Accept()
		expectError(t, "accept", err, net.ErrClosed)
		_, err = punchnet.Dial(t.Context(), openPlayer(w, natsim.Public), listener.Code())
		expectError(t, "dial", err, punch.ErrUnknownCode)
	})
}

func TestPacketConnServesEveryKindOfNAT(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host := openPlayer(w, natsim.Random)
		listener, server := orPanic(host.Host(t.Context())), punchnet.NewPacketConn(host, punch.Unreliable)
		server.AddListener(listener)
		go func() {
			for datagram := make([]byte, punch.MaxUnreliable); ; {
				n, from, err := server.ReadFrom(datagram)
				if err != nil {
					return
				}
				orPanic(server.WriteTo(datagram[:n], from))
			}
		}()
		var conns []*punch.Conn
		for _, nat := range natsim.Kinds() {
			guest := openPlayer(w, nat)
			client, conn := punchnet.NewPacketConn(guest, punch.Unreliable), orPanic(guest.Dial(t.Context(), listener.Code()))
			to, room := client.Add(conn), make([]byte, 2000)
			for _, size := range []int{0, 1200, punch.MaxUnreliable} {
				sent := bytes.Repeat([]byte{byte(nat)}, size)
				orPanic(client.WriteTo(sent, to))
				if n, from, err := client.ReadFrom(room); err != nil || from != server.LocalAddr() || !bytes.Equal(room[:n], sent[:min(size, len(room))]) {
					t.Errorf("%v, %d bytes: got %d from %v (%v)", nat, size, n, from, err)
				}
			}
			_, err := client.WriteTo(make([]byte, punch.MaxUnreliable+1), to)
			expectError(t, "a long datagram", err, punch.ErrTooLarge)
			conns = append(conns, conn)
		}
		server.Close()
		for _, conn := range conns {
			<-conn.Done()
			if !errors.Is(conn.Err(), punch.ErrClosed) {
				t.Errorf("a guest saw %v", conn.Err())
			}
		}
		if listener.Err() == nil {
			t.Error("the listener is still open")
		}
	})
}

func TestPacketConnTracksPeerConnections(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host, guest := openPlayer(w, natsim.Public), openPlayer(w, natsim.Leaky)
		listener, server := orPanic(host.Host(t.Context())), punchnet.NewPacketConn(host, punch.Unreliable)
		defer server.Close()
		server.AddListener(listener)
		older, newer := orPanic(guest.Dial(t.Context(), listener.Code())), orPanic(guest.Dial(t.Context(), listener.Code()))
		for _, conn := range []*punch.Conn{newer, older} {
			time.Sleep(time.Second)
			orPanic(server.WriteTo([]byte("hello"), punchnet.Addr(guest.Key())))
			orPanic(conn.Receive(t.Context()))
			conn.Close()
		}
		time.Sleep(time.Second)
		_, err := server.WriteTo(nil, punchnet.Addr(guest.Key()))
		expectError(t, "to a peer that has left", err, punchnet.ErrUnknownPeer)
		if _, err := server.WriteTo(nil, &net.UDPAddr{}); err == nil {
			t.Error("wrote to a UDP address")
		}
	})
}

func TestFloodFromOnePeerDelaysNoOther(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host := openPlayer(w, natsim.Public)
		listener, server := orPanic(host.Host(t.Context())), punchnet.NewPacketConn(host, punch.Unreliable)
		defer server.Close()
		server.AddListener(listener)
		for _, count := range []int{1000, 1} {
			conn := orPanic(openPlayer(w, natsim.Public).Dial(t.Context(), listener.Code()))
			for range count {
				_ = conn.TrySend(fmt.Append(nil, count), punch.Reliable)
			}
		}
		time.Sleep(time.Second)
		var got []string
		for room := make([]byte, 10); len(got) < 2; {
			n, _, _ := server.ReadFrom(room)
			got = append(got, string(room[:n]))
		}
		if got[0] == got[1] {
			t.Errorf("the first datagrams are %q", got)
		}
	})
}

func TestStreamToDedicatedServer(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		server := openPlayer(w, natsim.Public)
		dedicated := orPanic(server.Listen(t.Context(), punch.ListenOptions{}))
		conn := orPanic(punchnet.Dial(t.Context(), openPlayer(w, natsim.Random), dedicated.Address()))
		const size = 5 << 20
		go func() {
			defer conn.Close()
			orPanic(conn.Write(make([]byte, size)))
		}()
		accepted := orPanic(punchnet.NewListener(server, dedicated).Accept())
		if n, err := io.Copy(io.Discard, accepted); n != size || err != nil || conn.RemoteAddr() != accepted.LocalAddr() {
			t.Errorf("%d bytes reached %v (%v)", n, conn.RemoteAddr(), err)
		}
	})
}
