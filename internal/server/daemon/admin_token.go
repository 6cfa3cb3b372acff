package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
)

const (
	adminTokenFile = "admin.token"
	// readOnlyPrefix, followed by a key from [deriveReadOnlyKey], authorizes GET requests for the rest of a path.
	readOnlyPrefix = "/view/"
)

// adminTokenPattern is the syntax of a bearer token (RFC 6750 §2.1), at least as long as [rand.Text].
var adminTokenPattern = regexp.MustCompile(`^[A-Za-z0-9._~+/=-]{26,256}$`)

// ReadAdminToken returns the admin token in stateDir. Its errors never quote the file's content.
func ReadAdminToken(stateDir string) (string, error) {
	path := filepath.Join(stateDir, adminTokenFile)
	text, err := files.ReadText(path, maxSecretFile)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(text)
	if !adminTokenPattern.MatchString(token) {
		return "", fmt.Errorf("%q does not hold one token of 26 to 256 letters and digits; remove it and restart the daemon", path)
	}
	return token, nil
}

// ReadOnlyPath returns the path of the admin server's root for a browser. It
// authorizes GET requests only, and token cannot be derived from it.
func ReadOnlyPath(token string) string { return readOnlyPrefix + deriveReadOnlyKey(token) + "/" }

func deriveReadOnlyKey(token string) string {
	return computeMAC(token, "punchthrough admin read-only key")
}

// ensureAdminToken returns the token in stateDir. It first writes a new one, with
// mode 0600, if the file is missing or every local user has access to it.
func ensureAdminToken(stateDir string) (string, error) {
	path := filepath.Join(stateDir, adminTokenFile)
	info, err := os.Stat(path)
	// Windows has no permission bits, and reports 0666.
	exposed := err == nil && info.Mode().Perm()&0o006 != 0 && runtime.GOOS != "windows"
	if exposed || errors.Is(err, fs.ErrNotExist) {
		if err := files.Replace(path, []byte(rand.Text()+"\n")); err != nil {
			return "", fmt.Errorf("write %q with mode 0600: %w", path, err)
		}
	}
	return ReadAdminToken(stateDir)
}

// An adminToken is the credential that the admin server requires. The zero
// value has no token, which authorizes no request.
type adminToken struct {
	mu    sync.Mutex
	value string
	err   error
}

func (t *adminToken) currentToken() (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.value, t.err
}

// loadToken calls [ensureAdminToken] for stateDir, and reports whether it succeeded.
func (t *adminToken) loadToken(stateDir string) bool {
	value, err := ensureAdminToken(stateDir)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.value, t.err = value, err
	return err == nil
}

// retryLoad calls load every checkInterval until it succeeds or ctx ends.
func (t *adminToken) retryLoad(ctx context.Context, stateDir string) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkInterval):
		}
		if t.loadToken(stateDir) {
			return
		}
	}
}

func (t *adminToken) checkLoaded(time.Time) []Warning {
	_, err := t.currentToken()
	if err == nil {
		return nil
	}
	return []Warning{{Kind: "admin_closed", Text: "the admin commands and the status page are unavailable without an admin token: " + err.Error()}}
}

// LoadAdminToken reads or creates the admin token in stateDir. If that fails the
// daemon warns, retries, and serves only /metrics and /healthz on the admin
// address meanwhile. It must be called before [Process.Serve].
func (p *Process) LoadAdminToken(stateDir string) {
	if p.admin == nil || p.adminToken.loadToken(stateDir) {
		return
	}
	p.AddCheck(p.adminToken.checkLoaded)
	p.background = append(p.background, func(ctx context.Context) { p.adminToken.retryLoad(ctx, stateDir) })
}
