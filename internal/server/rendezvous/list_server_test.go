package rendezvous_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A browser reads the server's list over HTTP.
type browser struct {
	*testnet.World
	machine *natsim.Host
	client  *http.Client
}

func runWithListServer(t *testing.T, scenario func(t *testing.T, b browser)) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.Config.ListenHTTP = netip.MustParseAddrPort("[::]:80")
		w.StartServer()
		scenario(w.T, newBrowser(w))
	})
}

func newBrowser(w *testnet.World) browser {
	b := browser{w, w.Home(), &http.Client{}}
	b.client.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return b.dialServer(), nil }}
	w.T.Cleanup(b.client.CloseIdleConnections)
	return b
}

func (b browser) dialServer() net.Conn {
	conn, err := b.machine.DialTCP(b.T.Context(), netip.AddrPortFrom(b.Machine.Addr(), 80))
	if err != nil {
		panic(err)
	}
	return conn
}

func (b browser) sendRequest(method, target string) (status int, body string) {
	b.T.Helper()
	request, _ := http.NewRequest(method, "http://server.test"+target, nil)
	response, err := b.client.Do(request)
	if err != nil {
		b.T.Fatal(err)
	}
	defer response.Body.Close()
	for name, expected := range map[string]string{"Content-Type": "application/json", "X-Content-Type-Options": "nosniff", "Access-Control-Allow-Origin": "*"} {
		if actual := response.Header.Get(name); actual != expected {
			b.T.Errorf("%s: %s is %q", target, name, actual)
		}
	}
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (b browser) hostPublicSession(game, name, level string) (code string) {
	endpoint, err := punch.Open(b.URL, punch.Config{Network: b.Home(), Game: game})
	if err != nil {
		b.T.Fatal(err)
	}
	b.T.Cleanup(func() { endpoint.Close() })
	listener, err := endpoint.HostWith(b.T.Context(), punch.HostOptions{Name: name, Properties: map[string]string{"level": level}})
	if err != nil {
		b.T.Fatal(err)
	}
	return listener.Code()
}

func TestHTTPListFiltersSortsAndEscapesSessions(t *testing.T) {
	runWithListServer(t, func(t *testing.T, b browser) {
		code := b.hostPublicSession("chess", "<b>é\x1b", "1")
		expected := `{"total":1,"sessions":[{"code":"` + code + `","name":"\u003cb\u003eé\u001b","players":0,"max_players":0,"password":false,` +
			`"joinable":true,"listener":true,"phase":"playing","properties":{"level":"1"},"created":"2000-01-01T00:00:00.`
		if _, body := b.sendRequest("GET", "/sessions?game=chess"); !strings.HasPrefix(body, expected) || len(body) > len(expected+"000Z\"}]}\n") {
			t.Errorf("got %s, expected %s", body, expected)
		}
		if _, body := b.sendRequest("GET", "/sessions?game=chess&version=2"); body != `{"total":0,"sessions":[]}`+"\n" {
			t.Errorf("an empty list is %s", body)
		}

		for name, level := range map[string]string{"Ash": "10", "Birch": "9", "Cedar": "2"} {
			b.hostPublicSession(wire.TunnelGame, name, level)
		}
		for query, expected := range map[string]string{
			"order=name":                               "Ash Birch Cedar ",
			"order=property:level&joinable":            "Cedar Birch Ash ",
			"name=BIR":                                 "Birch ",
			"filter=level>2&filter=level%21%3D10":      "Birch ",
			"order=name&reverse=true&offset=1&limit=1": "Birch ",
		} {
			var page struct{ Sessions []struct{ Name string } }
			_, body := b.sendRequest("GET", "/sessions?"+query)
			actual, err := "", json.Unmarshal([]byte(body), &page)
			for _, s := range page.Sessions {
				actual += s.Name + " "
			}
			if err != nil || actual != expected {
				t.Errorf("%s gave %s, expected %s", query, body, expected)
			}
		}
	})
}

func TestBadHTTPRequestsAreExplained(t *testing.T) {
	runWithListServer(t, func(t *testing.T, b browser) {
		for _, c := range []struct {
			method, target string
			status         int
			substring      string
		}{
			{"GET", "/sessions?limit=51", 400, "expected 0 to 50"},
			{"GET", "/sessions?offset=-1", 400, "offset: "},
			{"GET", "/sessions?order=size", 400, "players, name, age"},
			{"GET", "/sessions?order=ping", 400, "no estimated ping"},
			{"GET", "/sessions?filter=map", 400, "map=dust"},
			{"GET", "/sessions?joinable=maybe", 400, "true nor false"},
			{"GET", "/sessions?colour=red", 400, "colour: no such parameter"},
			{"GET", "/sessions?name=%zz", 400, "escape"},
			{"GET", "/sessions?name=%ff", 400, "UTF-8"},
			{"GET", "/sessions?game=" + strings.Repeat("g", 65), 400, "limit is 64"},
			{"GET", "/metrics", 404, "/sessions"},
			{"POST", "/sessions", 405, "GET"},
			{"OPTIONS", "/sessions", 204, ""},
		} {
			if status, body := b.sendRequest(c.method, c.target); status != c.status || !strings.Contains(body, c.substring) {
				t.Errorf("%s %s: %d %s", c.method, c.target, status, body)
			}
		}
	})
}

func TestHTTPRequestWithTooManyHeaderFieldsIsRejected(t *testing.T) {
	runWithListServer(t, func(t *testing.T, b browser) {
		conn := b.dialServer()
		defer conn.Close()
		must(io.WriteString(conn, "GET /sessions HTTP/1.1\r\nHost: a\r\n"+strings.Repeat("A: a\r\n", 100)+"\r\n"))
		if response, _ := io.ReadAll(conn); !strings.HasPrefix(string(response), "HTTP/1.1 431") {
			t.Errorf("the response is %.40q, expected status 431", response)
		}
	})
}

func TestHTTPIsLimitedByAddress(t *testing.T) {
	runWithListServer(t, func(t *testing.T, b browser) {
		b.SetConditions(natsim.Conditions{})
		served := 0
		for status := http.StatusOK; status != http.StatusTooManyRequests && served < 1000; served++ {
			status, _ = b.sendRequest("GET", "/sessions")
		}
		if served < 400 || served > 450 {
			t.Errorf("refused after %d requests, expected about 400", served)
		}

		b.client.CloseIdleConnections()
		time.Sleep(time.Second)
		idle := make([]net.Conn, 257)
		for i := range idle {
			idle[i] = b.dialServer()
			defer idle[i].Close()
		}
		open := func() (count int) {
			for _, conn := range idle {
				_ = conn.SetReadDeadline(time.Now().Add(time.Millisecond))
				if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
					count++
				}
			}
			return count
		}
		if count := open(); count != 256 {
			t.Errorf("one address holds %d connections", count)
		}
		if status, _ := newBrowser(b.World).sendRequest("GET", "/sessions"); status != http.StatusOK {
			t.Errorf("another address got %d", status)
		}
		time.Sleep(10 * time.Second)
		if open() != 0 {
			t.Error("silent connections outlast the time-out")
		}
		if status, _ := b.sendRequest("GET", "/sessions"); status != http.StatusOK {
			t.Errorf("after a pause the first address got %d", status)
		}
	})
}
