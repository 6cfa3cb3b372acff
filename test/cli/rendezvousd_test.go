//go:build unix

package cli

import (
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// goldenKey is the public key of testdata/server.key. If that file yields another, an upgrade has
// changed the URL of every shipped game.
const goldenKey = "a3gvvg4ooe4k4ufk5bookbjvky5645lucsap5x52sdwzpnc7io7q"

var goldenFile = string(must(os.ReadFile("testdata/server.key")))

func writeFile(t *testing.T, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func newStateDirWithKey(t *testing.T, key string) string {
	return filepath.Dir(writeFile(t, "server.key", key))
}

func parseServerAddress(serverURL string) string { return must(url.Parse(serverURL)).Host }

func TestFormat1KeyKeepsItsURL(t *testing.T) {
	t.Parallel()
	fromPowerShell := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(goldenFile))
	for _, key := range []string{goldenFile, "\ufeff" + strings.TrimSpace(goldenFile) + "\r\n", fromPowerShell} {
		serverCommand(t, "--state-dir", newStateDirWithKey(t, key)).withEnv("RENDEZVOUSD_PUBLIC_HOST=Play.Example").startProcess().
			waitForStdout(`^punch://play\.example:\d+/` + goldenKey + "\n$")
	}
}

func TestKeyIsKeptUnderHome(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	server := serverCommand(t).withEnv("HOME=" + home).startProcess()
	file := server.waitForStderr(`back it up.*"file":"(.*?)"`)
	if _, err := os.Stat(file); err != nil || file != filepath.Join(home, ".punchthrough", "rendezvousd", "server.key") {
		t.Errorf("the key is at %s: %v", file, err)
	}
}

func TestOperatorSeesHealthMetricsAndACleanExit(t *testing.T) {
	t.Parallel()
	s := startSession(t)
	s.server.waitForStderr("private address.*--public-host")
	s.joinCommand(s.invite).startProcess().listenAddress()
	if health := s.server.getAdminPath("/healthz"); health != "ok\n" {
		t.Errorf("/healthz: %q", health)
	}
	metrics := s.server.getAdminPath("/metrics")
	for _, expected := range []string{"rendezvous_clients 2", "rendezvous_sessions 1", `rendezvous_joins_total{outcome="accepted"} 1`} {
		if !strings.Contains(metrics, "\n"+expected+"\n") {
			t.Errorf("/metrics lacks %s:\n%s", expected, metrics)
		}
	}

	if output := s.server.stopWithSignal(syscall.SIGTERM).stdout.String(); output != s.url+"\n" {
		t.Errorf("standard output has more than the URL: %q", output)
	}
	for line := range strings.Lines(s.server.stderr.String()) {
		if !json.Valid([]byte(line)) || strings.Contains(line, `"level":"error"`) {
			t.Errorf("logged %s", line)
		}
	}
}

func TestRestartKeepsTheURLAndTheCode(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	s := startSession(t, "--state-dir", state, "--listen", testenv.Address(t).String())
	playing := s.joinCommand(s.invite).startProcess()
	playing.waitForStdout(`"path":"direct"`)
	s.host.waitForStdout(`"path":"direct"`)

	s.server.stopWithSignal(os.Interrupt)
	expectEchoes(t, playing.listenAddress())
	if again := serverCommand(t, "--state-dir", state, "--listen", parseServerAddress(s.url)).startProcess().serverURL(); again != s.url {
		t.Fatalf("the URL changed from %s to %s", s.url, again)
	}
	expectEchoes(t, s.joinCommand(s.invite).startProcess().listenAddress())
}

func TestServerServesWithBrokenStandardOutput(t *testing.T) {
	t.Parallel()
	for name, broken := range brokenOutputs {
		t.Run(name, func(t *testing.T) {
			address := testenv.Address(t).String()
			server := serverCommand(t, "--state-dir", newStateDirWithKey(t, goldenFile), "--listen", address)
			server.Stdout = broken(t)
			server.startProcess().getAdminPath("/healthz")
			newCommand(t, "hello", "punch://"+address+"/"+goldenKey).startProcess().waitForStdout("join with")
			server.stopWithSignal(os.Interrupt)
		})
	}
}

func TestStartupErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	for cause, flags := range map[string][]string{
		"already in use; .*--listen":      {"--listen", parseServerAddress(serverCommand(t).startProcess().serverURL())},
		"server.key .*it is empty":        {"--state-dir", newStateDirWithKey(t, "")},
		"server.key .*52 characters":      {"--state-dir", newStateDirWithKey(t, goldenFile[:60])},
		"check that Redis runs":           {"--redis", "redis://" + testenv.Address(t).String()},
		"--relay-secret go together":      {"--relay", "127.0.0.1:3478"},
		"--relay-secret-file: .*is empty": {"--relay", "127.0.0.1:3478", "--relay-secret-file", writeFile(t, "secret", "\r\n")},
	} {
		serverCommand(t, flags...).startProcess().expectExit(1).waitForStderr(cause)
	}
	serverCommand(t, "--public-host", "0.0.0.0").startProcess().expectExit(usageStatus).waitForStderr("--public-host: .*not an address that others can reach")
}
