package daemon

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// runWhileServing starts a daemon that setup has configured, calls check, and stops the daemon.
func runWhileServing(t *testing.T, setup func(*Process), check func(admin AdminClient)) {
	t.Helper()
	serveWithStateDir(t, t.TempDir(), setup, check)
}

func serveWithStateDir(t *testing.T, stateDir string, setup func(*Process), check func(admin AdminClient)) {
	t.Helper()
	command := &testCommand{AdminHost: []Host{"monitor.test"}, run: func(ctx context.Context, p *Process) error {
		p.LoadAdminToken(stateDir)
		setup(p)
		return p.Serve(ctx, func() error { return nil }, func() error {
			token, _ := ReadAdminToken(stateDir) // some tests have none
			check(AdminClient{Admin: p.admin.Addr().String(), Token: token})
			return nil
		})
	}}
	if err := (Program{Admin: "127.0.0.1:0"}).runCommand(t.Context(), command, zap.NewNop(), nil); err != nil {
		t.Fatal(err)
	}
}

// fetchStatusCode sends request and returns the response's status, or 0 after reporting an error.
func fetchStatusCode(t *testing.T, request *http.Request) int {
	t.Helper()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Error(err)
		return 0
	}
	response.Body.Close()
	return response.StatusCode
}

func TestAdminServerRejectsCrossOriginAndRebindingRequests(t *testing.T) {
	mount := func(p *Process) { p.Admin.HandleFunc("/ban", func(http.ResponseWriter, *http.Request) {}) }
	runWhileServing(t, mount, func(admin AdminClient) {
		for _, test := range []struct {
			method, host, path, header, value string
			status                            int
		}{
			{"POST", "127.0.0.1:9", "/ban", "User-Agent", "curl", http.StatusOK},
			{"POST", "[::1]", "/ban", "Origin", "http://[::1]", http.StatusOK},
			{"POST", "LocalHost.:9", "/ban", "Sec-Fetch-Site", "same-origin", http.StatusOK},
			{"POST", "monitor.test", "/ban", "User-Agent", "curl", http.StatusOK},
			{"POST", "localhost:9", "/ban", "Origin", "http://localhost:8", http.StatusForbidden},
			{"POST", "localhost:9", "/ban", "Origin", "null", http.StatusForbidden},
			{"DELETE", "localhost:9", "/ban", "Sec-Fetch-Site", "same-site", http.StatusForbidden},
			{"POST", "rebound.test:9", "/ban", "Sec-Fetch-Site", "same-origin", http.StatusMisdirectedRequest},
			{"GET", "127.0.0.1.rebound.test", "/metrics", "User-Agent", "curl", http.StatusMisdirectedRequest},
			{"GET", "localhost.rebound.test", "/metrics", "User-Agent", "curl", http.StatusMisdirectedRequest},
			{"GET", "balancer.test", "/healthz", "User-Agent", "curl", http.StatusOK},
		} {
			request, _ := http.NewRequest(test.method, "http://"+admin.Admin+test.path, nil)
			request.Host, request.Header[test.header] = test.host, []string{test.value}
			request.Header.Set("Authorization", "Bearer "+admin.Token)
			if status := fetchStatusCode(t, request); status != test.status {
				t.Errorf("%+v: status %d", test, status)
			}
		}
	})
}

func TestOnlyAFatalWarningFailsHealth(t *testing.T) {
	var fatal atomic.Bool
	watch := func(p *Process) {
		p.AddCheck(func(time.Time) []Warning {
			return []Warning{{Kind: "key", Text: "renew it", Fatal: fatal.Load()}, {Kind: "key"}}
		})
	}
	runWhileServing(t, watch, func(admin AdminClient) {
		if metrics, err := admin.SendRequest(t.Context(), http.MethodGet, "/metrics", nil); !strings.Contains(metrics, `daemon_warning{kind="key"} 1`) {
			t.Errorf("no such metric: %v", err)
		}
		if _, err := admin.SendRequest(t.Context(), http.MethodGet, "/healthz", nil); err != nil {
			t.Error(err)
		}
		fatal.Store(true)
		_, err := admin.SendRequest(t.Context(), http.MethodGet, "/healthz", nil)
		expectError(t, err, `503 "renew it"`)
	})
}

func TestAdminClientReturnsWholeBodyAndEscapesErrors(t *testing.T) {
	long := strings.Repeat("a rule\n", 1<<20)
	mount := func(p *Process) {
		p.Admin.HandleFunc("/long", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, long) })
		p.Admin.HandleFunc("/bad", func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.FormValue("why"), http.StatusBadRequest) })
	}
	runWhileServing(t, mount, func(admin AdminClient) {
		if responseBody, err := admin.SendRequest(t.Context(), http.MethodGet, "/long", nil); responseBody != long {
			t.Errorf("got %d bytes, %v", len(responseBody), err)
		}
		for why, expected := range map[string]string{`"Bob" is wrong`: `"Bob" is wrong`, "\x1b[2J": `400 "\x1b[2J"`} {
			_, err := admin.SendRequest(t.Context(), http.MethodGet, "/bad?why="+url.QueryEscape(why), nil)
			expectError(t, err, expected)
		}
	})
}

func TestWarningIsLoggedOncePerDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.WarnLevel)
		p, source := &Process{Log: zap.New(core)}, time.Now().Add(time.Hour)
		p.AddCheck(func(now time.Time) []Warning {
			if now.Before(source) {
				return nil
			}
			return []Warning{{Kind: "new"}, {Kind: "known", Logged: true}}
		})
		go p.logWarnings(t.Context())
		for expected, wait := range []time.Duration{59 * time.Minute, 2 * time.Minute, 24 * time.Hour} {
			time.Sleep(wait)
			if logs.Len() != expected {
				t.Errorf("%d lines, expected %d", logs.Len(), expected)
			}
		}
	})
}

type stubListener struct {
	net.Listener
	ip string
}

func (l stubListener) Addr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(l.ip)} }

func TestNonLoopbackAdminAddressWarns(t *testing.T) {
	for ip, expected := range map[string]int{"127.0.0.1": 0, "::1": 0, "::": 1, "10.0.0.1": 1} {
		if actual := (&Process{admin: stubListener{ip: ip}}).checkAdmin(time.Now()); len(actual) != expected {
			t.Errorf("%s: %v", ip, actual)
		}
	}
}
