//go:build linux

// Package browser runs pages in headless Chromium or Firefox, inside a network namespace that
// the test has made. A browser needs that isolation, because it contacts its vendor and
// multicasts on the LAN.
//
// The browser shows one controller page, which opens each [Page] in an iframe and posts back
// its output. No debugging protocol is involved, so both browsers are driven alike.
package browser

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// A Kind is a browser, named by its program.
type Kind string

// The supported browsers.
const (
	Chromium Kind = "chromium"
	Firefox  Kind = "firefox-esr"
)

// waitTimeout bounds each wait for the browser. It allows for a cold start on a busy machine.
const waitTimeout = 60 * time.Second

// firefoxPreferences turn off first-run pages and background work. They change nothing of WebRTC.
const firefoxPreferences = `user_pref("browser.shell.checkDefaultBrowser", false);
user_pref("browser.aboutwelcome.enabled", false);
user_pref("browser.newtabpage.enabled", false);
user_pref("browser.preonboarding.enabled", false);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
`

//go:embed controller.html
var controllerPage []byte

// A Namespace is a network namespace, such as a natlab node.
type Namespace interface {
	// Do calls f on a thread that is inside the namespace.
	Do(f func() error) error
}

// A Browser is a running browser. It is safe for concurrent use.
type Browser struct {
	t         testing.TB
	namespace Namespace
	// origin is the base URL of the controller page.
	origin   string
	commands chan command
	// profile is the directory of the browser's user data.
	profile string

	mu    sync.Mutex
	pages []*Page // by identifier
}

// A command makes the controller open URL as page ID, or close that page if URL is empty.
type command struct {
	ID  int    `json:"id"`
	URL string `json:"url"`
}

// Start starts a browser in namespace, whose loopback device must be up. It is killed when t ends.
// extraArgs are added to its command line.
func Start(t testing.TB, namespace Namespace, kind Kind, extraArgs ...string) *Browser {
	t.Helper()
	b := &Browser{t: t, namespace: namespace, commands: make(chan command)}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(controllerPage) })
	routes.HandleFunc("POST /command", b.handleCommandPoll)
	routes.HandleFunc("POST /output", b.handleOutput)
	routes.Handle("GET /programs/", http.StripPrefix("/programs", ProgramHandler()))
	b.origin = b.Serve(routes)
	b.startProcess(kind, extraArgs)
	return b
}

func (b *Browser) startProcess(kind Kind, extraArgs []string) {
	b.t.Helper()
	program := testenv.NeedProgram(b.t, string(kind))
	// A killed browser's children can still be writing, which would fail the removal of a t.TempDir.
	profile, err := os.MkdirTemp("", "browser")
	failOnError(b.t, err)
	b.t.Cleanup(func() { os.RemoveAll(profile) })
	args := []string{
		"--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-breakpad",
		"--disable-component-update", "--disable-dev-shm-usage", "--disable-extensions", "--remote-debugging-port=0", "--user-data-dir=" + profile,
	}
	if kind == Firefox {
		args = []string{"--headless", "--no-remote", "--profile", profile}
		failOnError(b.t, os.WriteFile(filepath.Join(profile, "user.js"), []byte(firefoxPreferences), 0o600))
	}
	b.profile, args = profile, append(args, extraArgs...)
	var output bytes.Buffer
	cmd := exec.Command(program, append(args, b.origin)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + profile, "TMPDIR=" + profile}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	failOnError(b.t, b.namespace.Do(cmd.Start))
	b.t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // It fails only if the browser has exited.
		_ = cmd.Wait()                                      // It reports the signal.
		if b.t.Failed() {
			b.t.Logf("%s printed:\n%.1000s", kind, &output)
		}
	})
}

// Serve serves handler on the namespace's loopback address until the browser ends, and returns its base URL.
func (b *Browser) Serve(handler http.Handler) string {
	b.t.Helper()
	var listener net.Listener
	failOnError(b.t, b.namespace.Do(func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	server := &http.Server{Handler: handler}
	go server.Serve(listener) //nolint:errcheck // It returns ErrServerClosed.
	b.t.Cleanup(func() { server.Close() })
	return fmt.Sprint("http://", listener.Addr())
}

func (b *Browser) handleCommandPoll(w http.ResponseWriter, r *http.Request) {
	select {
	case next := <-b.commands:
		_ = json.NewEncoder(w).Encode(next) // A lost command shows as a timeout.
	case <-r.Context().Done():
	}
}

func (b *Browser) handleOutput(w http.ResponseWriter, r *http.Request) {
	var lines []struct {
		ID   int
		Text string
	}
	if err := json.NewDecoder(r.Body).Decode(&lines); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, line := range lines {
		b.pages[line.ID].appendLine(line.Text)
	}
}

func (b *Browser) sendCommand(t testing.TB, next command) {
	t.Helper()
	select {
	case b.commands <- next:
	case <-time.After(waitTimeout):
		t.Fatalf("the browser took no command within %v", waitTimeout)
	}
}

func failOnError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
