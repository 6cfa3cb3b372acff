//go:build unix

package cli

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// waitForMetric polls the admin address until pattern matches, and returns the metrics.
func waitForMetric(t *testing.T, admin, pattern string, beforePoll func()) (metrics string) {
	t.Helper()
	client := http.Client{Timeout: waitTimeout}
	waitUntil(t, "the metric "+pattern, func() bool {
		beforePoll()
		response, err := client.Get("http://" + admin + "/metrics")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		metrics = string(must(io.ReadAll(response.Body)))
		return regexp.MustCompile(pattern).MatchString(metrics)
	})
	return metrics
}

func TestDaemonsServeAndStopWhileStandardErrorIsUnread(t *testing.T) {
	t.Parallel()
	for name, newOutput := range brokenOutputs {
		for _, program := range []string{"rendezvousd", "relayd"} {
			t.Run(program+"/"+name, func(t *testing.T) {
				t.Parallel()
				admin := testenv.Address(t).String()
				daemon := newDaemonCommand(t, program, "--admin", admin, "--log-level", "debug")
				daemon.Stderr = newOutput(t)
				daemon.startProcess()
				waitForMetric(t, admin, "go_goroutines", func() {})
				// Each reload logs a line.
				waitForMetric(t, admin, `\ndaemon_log_dropped_lines_total [1-9]`, func() {
					for range 100 {
						must(0, daemon.Process.Signal(syscall.SIGHUP))
						time.Sleep(100 * time.Microsecond) // signals that arrive together are merged
					}
				})
				if program == "rendezvousd" {
					game := startGame(t, "127.0.0.1:0").LocalAddr().String()
					host := newCommand(t, "punch", "host", "--server", daemon.serverURL(), "--udp", game, "--relay-only", "--json").startProcess()
					expectEchoes(t, session{t: t}.joinCommand(host.waitForStdout(`"invite":"(.*?)"`)).startProcess().listenAddress())
				}
				daemon.stopWithSignal(syscall.SIGTERM)
			})
		}
	}
}

func TestFailedStartExitsWhileStandardErrorIsBlocked(t *testing.T) {
	t.Parallel()
	server := serverCommand(t, "--key-file", "missing.key")
	server.Stderr = brokenOutputs["blocked"](t)
	server.startProcess().expectExit(1)
}

func TestControlCharactersInGameNameReachNoOutput(t *testing.T) {
	t.Parallel()
	server := serverCommand(t, "--log-level", "debug").startProcess()
	const game = "tag\x1b[2J\a\r\x7f\u009b2J\u202e"
	relayMessages(t, server.serverURL(), game)
	metrics := waitForMetric(t, server.waitForStderr(`"admin":"(.*?)"`), `relay_game_bytes_total\{game="tag`, func() {})
	server.waitForStderr(`"game":"tag`)
	server.runAdmin(0, "games", game)
	outputs := map[string]string{
		"/metrics": metrics, "the log": server.stderr.String(), "the rules": server.runAdmin(0, "rules").stdout.String(),
		"the status page's sessions": server.getAdminPath("/status/sessions.json"),
	}
	for name, output := range outputs {
		if !strings.Contains(output, `"tag`) {
			t.Errorf("%s does not name the game", name)
		}
		if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("%s has a control character", name)
		}
	}
}

// relayMessages connects two relay-only players of game, and sends until the test ends.
func relayMessages(t *testing.T, url, game string) {
	t.Helper()
	openEndpoint := func() *punch.Endpoint {
		endpoint := must(punch.Open(url, punch.Config{Game: game, RelayOnly: true}))
		t.Cleanup(func() { _ = endpoint.Close() }) // the server may have stopped
		return endpoint
	}
	listener := must(openEndpoint().Host(t.Context()))
	conn := must(openEndpoint().Dial(t.Context(), listener.Code()))
	go func() {
		for ticks := time.Tick(20 * time.Millisecond); t.Context().Err() == nil; <-ticks {
			_ = conn.TrySend(make([]byte, 500), punch.Unreliable) // the metrics show what arrives
		}
	}()
}
