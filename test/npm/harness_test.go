//go:build lab && linux

package npm

import (
	"context"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/browser"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

const (
	// distVariable names a directory for the packed package. It is set only inside the namespace.
	distVariable = "NPM_TEST_DIST"
	// waitTimeout bounds every wait. Only a failing test reaches it.
	waitTimeout = time.Minute
)

// TestMain runs the tests again in a new network namespace, if this process may make one.
func TestMain(m *testing.M) {
	if os.Getenv(distVariable) != "" || os.Geteuid() != 0 {
		os.Exit(m.Run())
	}
	dir, err := os.MkdirTemp("", "npm")
	if err != nil {
		log.Fatal(err)
	}
	again := programs.Command([]string{distVariable + "=" + dir}, "sh", append([]string{"-c", `ip link set lo up && exec "$0" "$@"`}, os.Args...)...)
	again.Stdout, again.Stderr = os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	err = again.Run()
	os.RemoveAll(dir)
	if err != nil {
		log.Fatal(err)
	}
}

// thisNamespace is the namespace that TestMain has made.
type thisNamespace struct{}

func (thisNamespace) Do(f func() error) error { return f() }

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		requireNoError(t, err)
		return value
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var packOnce sync.Once

// A project is the directory of a new npm project, with the packed package and Vite installed.
type project string

func newProject(t testing.TB) project {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "npm")
	vite := filepath.Join(testenv.ModuleRoot(t), "bindings/js/node_modules/vite")
	if _, err := os.Stat(vite); err != nil {
		testenv.SkipForMissing(t, "bindings/js/node_modules")
	}
	dist := os.Getenv(distVariable)
	packOnce.Do(func() {
		// The namespace cannot reach a registry, so make must take node_modules as it is.
		programs.Make(t, testenv.ModuleRoot(t), "dist", "PLATFORMS=js/wasm", "DIST="+dist, "VERSION=v1.2.3-test", "NODE_MODULES=")
	})
	p := project(t.TempDir())
	p.writeFile(t, "package.json", `{"private": true, "type": "module"}`)
	programs.Run(t, p.newCommand("npm", "install", "--offline", "--ignore-scripts", "--no-audit", dist+"/punchthrough-1.2.3-test.tgz", vite))
	return p
}

func (p project) getPath(name string) string { return filepath.Join(string(p), name) }

func (p project) writeFile(t testing.TB, name, content string) {
	t.Helper()
	requireNoError(t, os.MkdirAll(filepath.Dir(p.getPath(name)), 0o755))
	requireNoError(t, os.WriteFile(p.getPath(name), []byte(content), 0o600))
}

// copyTree copies the directory source to the directory name in p.
func (p project) copyTree(t testing.TB, name, source string) {
	t.Helper()
	requireNoError(t, os.CopyFS(p.getPath(name), os.DirFS(source)))
}

func (p project) newCommand(program string, args ...string) *exec.Cmd {
	command := programs.Command([]string{"NO_COLOR=1"}, program, args...)
	command.Dir = string(p)
	return command
}

// serveStatic serves directory as a static host might: in a subdirectory, to any origin, and with a wrong type for
// WebAssembly. It returns the URL of that subdirectory.
func serveStatic(b *browser.Browser, directory string) string {
	const prefix = "/html/1234"
	files := http.StripPrefix(prefix, http.FileServer(http.Dir(directory)))
	return b.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		if path.Ext(r.URL.Path) == ".wasm" {
			w.Header().Set("Content-Type", "application/octet-stream")
		}
		files.ServeHTTP(w, r)
	})) + prefix
}

// servePages serves testdata with the package beside it, in a new Chromium. It returns that and the pages' base URL.
func servePages(t testing.TB) (*browser.Browser, string) {
	t.Helper()
	p := newProject(t)
	p.copyTree(t, "site", "testdata")
	p.copyTree(t, "site/punchthrough", p.getPath("node_modules/punchthrough/dist"))
	b := browser.Start(t, thisNamespace{}, browser.Chromium)
	return b, serveStatic(b, p.getPath("site"))
}

func startServer(t testing.TB) (url string) {
	server := punchtest.NewServer()
	t.Cleanup(server.Close)
	return server.URL
}

// quickMatch returns a native player's session, which ends with t.
func quickMatch(t testing.TB, serverURL string, options session.Options) *session.Session {
	t.Helper()
	options.Endpoint.JoinTimeout = waitTimeout
	// Neither a busy machine nor a start changes the host, and a member that vanishes without leaving outlasts every wait.
	options.HostTimeout, options.HostChoice, options.SeatHold = waitTimeout, session.BySeniority, 2*waitTimeout
	s := must(session.QuickMatch(t.Context(), serverURL, options))(t)
	t.Cleanup(s.LeaveNow)
	return s
}

// waitForEvent returns the next event of s that is an E and that matches, if that is not nil.
func waitForEvent[E session.Event](t testing.TB, s *session.Session, matches func(E) bool) E {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	for {
		next, err := s.Next(ctx)
		if err != nil {
			t.Fatalf("wait for a %T: %v", *new(E), err)
		}
		if event, ok := next.(E); ok && (matches == nil || matches(event)) {
			return event
		}
	}
}
