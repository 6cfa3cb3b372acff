package sidecar

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
)

// A pipeListener accepts connections in memory, which have no buffer and work on fake time.
type pipeListener struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

// A fixture is a sidecar whose method "count" counts its calls.
type fixture struct {
	*testing.T
	listener  *pipeListener
	callCount atomic.Int64
}

func runFixture(t *testing.T, scenario func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, listener: &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}}
		table := methods.Table{"count": func(*methods.Params) methods.Action {
			return func() (any, error) { return f.callCount.Add(1), nil }
		}}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go Serve(ctx, f.listener, Config{Secret: "right", Table: table, Warn: func(err error) { t.Error(err) }})
		scenario(f)
	})
}

// connect sends text on a new connection.
func (f *fixture) connect(text string) net.Conn {
	client, server := net.Pipe()
	f.listener.conns <- server
	if text != "" {
		go func() { _, _ = io.WriteString(client, text) }()
	}
	return client
}

// readUntilIdle returns what arrives on conn without any time passing, and whether conn is then closed.
func readUntilIdle(conn net.Conn) (text string, isClosed bool) {
	_ = conn.SetReadDeadline(time.Now().Add(time.Nanosecond))
	received, err := io.ReadAll(conn)
	return string(received), !errors.Is(err, os.ErrDeadlineExceeded)
}

func formatAuthentication(secret string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":0,"method":"authenticate","params":{"secret":%q}}`+"\n", secret)
}

const countRequest = `{"jsonrpc":"2.0","id":1,"method":"count"}` + "\n"

func TestConnectionWithoutSecretIsClosedAtOnceAndCallsNothing(t *testing.T) {
	runFixture(t, func(f *fixture) {
		valid := formatAuthentication("right") + countRequest
		for name, text := range map[string]string{
			"no authentication": countRequest + valid,
			"a wrong secret":    formatAuthentication("wrong") + valid,
			"an empty secret":   formatAuthentication("") + valid,
			"an HTTP request":   "POST / HTTP/1.1\r\nContent-Type: text/plain\r\n\r\n" + valid,
			"a TLS record":      "\x16\x03\x01",
			"an oversized line": "{" + strings.Repeat(" ", maxFirstLineSize),
		} {
			if response, isClosed := readUntilIdle(f.connect(text)); !isClosed || !strings.Contains(response, "unauthenticated") || f.callCount.Load() != 0 {
				f.Errorf("after %s the response is %q, closed is %v and there were %d calls", name, response, isClosed, f.callCount.Load())
			}
		}
	})
}

func TestFirstRequestMayHaveByteOrderMarkAndWhitespace(t *testing.T) {
	runFixture(t, func(f *fixture) {
		valid := formatAuthentication("right")
		for _, text := range []string{"\ufeff" + valid, "\r\n \t" + valid, strings.ReplaceAll(valid, "\n", "\r\n"), formatAuthentication("right\r\n")} {
			if response, isClosed := readUntilIdle(f.connect(text + countRequest)); isClosed || !strings.Contains(response, `"id":1,"result":`) {
				f.Errorf("after %q the response is %q; expected the result of the call", text, response)
			}
		}
	})
}

func TestRefusalOfFirstRequestNamesCause(t *testing.T) {
	runFixture(t, func(f *fixture) {
		for expected, text := range map[string]string{
			"secret is wrong": formatAuthentication("wrong"),
			"method is":       countRequest,
			"is not JSON":     "{'method': 'authenticate'}\n",
			"2.0":             strings.Replace(formatAuthentication("right"), `"jsonrpc":"2.0",`, "", 1),
			"4096 bytes":      "{" + strings.Repeat(" ", maxFirstLineSize),
		} {
			response, _ := readUntilIdle(f.connect(text))
			if _, message, _ := strings.Cut(response, `"message"`); !strings.Contains(message, expected) {
				f.Errorf("after %.80q the response is %q; expected a message with %q", text, response, expected)
			}
		}
	})
}

func TestIdleConnectionsTimeOutAndDoNotLockOutGame(t *testing.T) {
	runFixture(t, func(f *fixture) {
		var idle []net.Conn
		for range 2 * maxPendingConnections {
			idle = append(idle, f.connect(""))
		}
		game := f.connect(formatAuthentication("right") + countRequest)
		if response, _ := readUntilIdle(game); !strings.Contains(response, `"id":1,"result":1`) {
			f.Errorf("the game received %q; expected the result of its call", response)
		}
		if _, isClosed := readUntilIdle(idle[maxPendingConnections]); !isClosed {
			f.Errorf("more than %d connections are pending", maxPendingConnections)
		}
		time.Sleep(authenticationTimeout)
		_, isIdleClosed := readUntilIdle(idle[len(idle)-1])
		_, isGameClosed := readUntilIdle(game)
		if !isIdleClosed || isGameClosed {
			f.Errorf("after the timeout, closed is %v for an idle connection and %v for the game's", isIdleClosed, isGameClosed)
		}
	})
}

func TestConnectionOverLimitIsRefusedUntilAnotherCloses(t *testing.T) {
	runFixture(t, func(f *fixture) {
		var last net.Conn
		for range maxConnections {
			last = f.connect(formatAuthentication("right"))
			readUntilIdle(last)
		}
		if response, isClosed := readUntilIdle(f.connect(formatAuthentication("right"))); !isClosed || !strings.Contains(response, "limit") {
			f.Errorf("a connection over the limit received %q, and closed is %v", response, isClosed)
		}
		last.Close()
		synctest.Wait()
		if response, isClosed := readUntilIdle(f.connect(formatAuthentication("right"))); isClosed {
			f.Errorf("a connection within the limit was refused with %q", response)
		}
	})
}

func TestClientThatDoesNotReadStopsItsOwnRequests(t *testing.T) {
	runFixture(t, func(f *fixture) {
		const requestCount = 1000
		responses := bufio.NewScanner(f.connect(formatAuthentication("right") + strings.Repeat(countRequest, requestCount)))
		responses.Scan()
		time.Sleep(time.Hour)
		if actual := f.callCount.Load(); actual != 1 {
			f.Errorf("%d requests ran while no response was read; expected 1", actual)
		}
		for index := 1; index <= requestCount; index++ {
			if !responses.Scan() || !strings.HasSuffix(responses.Text(), fmt.Sprintf(`"result":%d}`, index)) {
				f.Fatalf("response %d is %q", index, responses.Text())
			}
		}
	})
}
