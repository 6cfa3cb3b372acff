//go:build unix

package daemon

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func mountSecretPage(p *Process) {
	p.Admin.HandleFunc("/secret", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "secret") })
}

func TestAdminTokenIsCreatedOnceAndPrivate(t *testing.T) {
	stateDir := filepath.Join(t.TempDir(), "new")
	path := filepath.Join(stateDir, adminTokenFile)
	loadToken := func() string {
		t.Helper()
		token, err := ensureAdminToken(stateDir)
		info, statErr := os.Stat(path)
		if err != nil || statErr != nil || info.Mode().Perm() != 0o600 {
			t.Fatalf("%v, %v; the file is %+v", err, statErr, info)
		}
		return token
	}
	first := loadToken()
	if err := os.WriteFile(path, []byte("\ufeff "+first+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if loadToken() != first {
		t.Error("the token changed at a restart")
	}
	if err := os.Chmod(path, 0o644); err != nil {
		t.Fatal(err)
	}
	if loadToken() == first {
		t.Error("a world-readable token was kept")
	}
}

func TestAdminHandlersRequireTheExactToken(t *testing.T) {
	runWhileServing(t, mountSecretPage, func(admin AdminClient) {
		if body, err := admin.SendRequest(t.Context(), http.MethodPost, "/secret", nil); body != "secret" {
			t.Errorf("with the token: %q, %v", body, err)
		}
		for _, token := range []string{"", admin.Token[1:], admin.Token + "A", deriveReadOnlyKey(admin.Token)} {
			request, _ := http.NewRequest(http.MethodGet, "http://"+admin.Admin+"/secret", nil)
			request.Header.Set("Authorization", "Bearer "+token)
			if status := fetchStatusCode(t, request); status != http.StatusUnauthorized {
				t.Errorf("with the token %q the status is %d; expected 401", token, status)
			}
		}
	})
}

func TestAdminAPIIsClosedWithoutAUsableToken(t *testing.T) {
	emptyToken := t.TempDir()
	if err := os.WriteFile(filepath.Join(emptyToken, adminTokenFile), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	unwritable := filepath.Join(emptyToken, adminTokenFile, "below-a-file") // even for root
	for _, stateDir := range []string{emptyToken, unwritable} {
		serveWithStateDir(t, stateDir, mountSecretPage, func(admin AdminClient) {
			for _, path := range []string{"/secret", ReadOnlyPath("") + "secret"} {
				_, err := admin.SendRequest(t.Context(), http.MethodGet, path, nil)
				expectError(t, err, "admin API is closed")
			}
			if _, err := admin.SendRequest(t.Context(), http.MethodGet, "/healthz", nil); err != nil {
				t.Error(err)
			}
			if metrics, err := admin.SendRequest(t.Context(), http.MethodGet, "/metrics", nil); !strings.Contains(metrics, `daemon_warning{kind="admin_closed"} 1`) {
				t.Errorf("no admin_closed warning: %v", err)
			}
		})
	}
}

func TestAdminTokenIsCreatedOnceTheStateDirectoryIsWritable(t *testing.T) {
	stateDir := filepath.Join(t.TempDir(), "state")
	if err := os.WriteFile(stateDir, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		p := &Process{admin: stubListener{}}
		p.LoadAdminToken(stateDir)
		go p.background[0](t.Context())
		time.Sleep(3 * checkInterval / 2)
		if len(p.Warnings()) != 1 || os.Remove(stateDir) != nil {
			t.Fatalf("warnings: %v", p.Warnings())
		}
		time.Sleep(checkInterval)
		if token, _ := p.adminToken.currentToken(); token == "" || len(p.Warnings()) != 0 {
			t.Errorf("warnings: %v", p.Warnings())
		}
	})
}

// sendUnfinishedRequest connects to admin, and sends a request line and header with no terminating blank line.
func sendUnfinishedRequest(t *testing.T, admin AdminClient, header string) net.Conn {
	conn, err := net.Dial("tcp", admin.Admin)
	if err != nil {
		panic(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(adminHeaderTimeout - time.Second))
	_, _ = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n"+header) // the server may have closed conn
	return conn
}

func isClosedByServer(conn net.Conn) bool {
	_, err := io.ReadAll(conn)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestAdminServerRejectsOversizedHeaders(t *testing.T) {
	runWhileServing(t, mountSecretPage, func(admin AdminClient) {
		for name, header := range map[string]string{"900 KB": "A: " + strings.Repeat("a", 900_000), "200 fields": strings.Repeat("A: a\r\n", 200)} {
			if !isClosedByServer(sendUnfinishedRequest(t, admin, header)) {
				t.Errorf("the server still holds a header of %s", name)
			}
		}
	})
}

func TestAdminServerEvictsOldestConnectionAtItsLimit(t *testing.T) {
	runWhileServing(t, mountSecretPage, func(admin AdminClient) {
		oldest := sendUnfinishedRequest(t, admin, "")
		for range maxAdminConns {
			sendUnfinishedRequest(t, admin, "")
		}
		if _, err := admin.SendRequest(t.Context(), http.MethodGet, "/healthz", nil); err != nil {
			t.Error(err)
		}
		if !isClosedByServer(oldest) {
			t.Error("the oldest connection is still open")
		}
	})
}
