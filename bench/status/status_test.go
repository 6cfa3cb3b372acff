//go:build linux

package status

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/punchthrough-net/punchthrough/bench/internal/browser"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	markup = `<img src=x onerror="document.title='run'">`
	// waitTimeout only bounds a failure.
	waitTimeout = 30 * time.Second
)

// withReports alters what the page is told, since on loopback there is no NAT or delay to report.
const withReports = `{
	const real = fetch;
	window.fetch = async (path, options) => {
		const response = await real(path, options);
		if (!path.endsWith("now.json")) return response;
		const now = await response.json();
		for (const s of now.metrics.rendezvous_connections_total) s.value = {"stable direct": 30, "random relay": 10}[s.labels.nat + " " + s.labels.path] ?? 0;
		for (const s of now.metrics.rendezvous_connect_seconds_bucket) s.value = s.labels.le >= 0.5 ? 40 : s.labels.le >= 0.2 ? 30 : 0;
		return Response.json(now);
	};
	true
}`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// In the browser's own network the default ports are free.
func TestPage(t *testing.T) {
	browser.Isolate(t, "cmd/rendezvousd", func(binary string) { testPage(t, binary) })
}

func testPage(t *testing.T, binary string) {
	state := t.TempDir()
	url, stop := startDaemon(t, binary, state)
	link := must(exec.Command(binary, "status", "--state-dir", filepath.Join(state, "daemon")).Output())
	b := tab{t, browser.Open(t, strings.TrimSpace(string(link)), chromedp.WindowSize(1280, 800))}
	b.await("#pulse", "Live")
	b.await("#url", url)
	b.await("#warnings", "private address 127.0.0.1")
	b.await("#session-rows", "None.")
	b.await("#relay-rows", "^built-inhealthy100%$")
	b.require(`nodes.hidden`)

	playEvening(b, url)
	b.await("#sessions strong", "^5$")
	b.await("#outcomes", `^accepted\d+unknown code2wrong password1$`)
	b.await("#session-rows", `Friday nightdodgeball 1\.46 / 8playingpublic`)
	b.await("#session-rows", "Practicekart 0.92 / 8lobbyprivate")
	b.await("#relayed strong", "kB/s")
	b.await("#budget", `^today[0-9.]+ [kM]B of [0-9.]+ MBlists[0-9.]+ [kM]?B of [0-9.]+ MBmonth[0-9.]+ [kM]B of 40 MB$`)
	b.await("#forecast-rows", `^games[0-9.]+ [kM]B[0-9.]+ [kM]?B/s(lasts the month|ends in .* UTC)lists`)
	b.await("#spender-rows", `^127\.0\.0\.1[0-9.]+ [kM]B.*within share$`)
	b.require(`document.querySelector("#players polyline").points.length >= 5`)
	if file := os.Getenv("SCREENSHOT"); file != "" {
		if err := os.WriteFile(file, must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100))), 0o644); err != nil {
			t.Fatal(err)
		}
	}

	b.require(withReports)
	b.await("#direct", "75%of 40 connections")
	b.await("#nats", "^random0% of 10stable100% of 30$")
	b.await("#times", "^≤ 200 ms75%≤ 300 ms0%≤ 500 ms25%$")

	codes := hostMany(t, url)
	b.require(`document.querySelector("#session-rows").rows.length === 25 && previous.disabled`)
	b.await("#session-rows", markup)
	b.require(`document.images.length === 1 && document.title === "rendezvousd"`)
	b.require(`(next.click(), document.querySelector("#session-rows").rows.length === 10 && next.disabled)`)
	b.require(`(previous.click(), document.querySelector("#session-rows").rows.length === 25)`)
	b.find(" " + strings.ToLower(codes[0]))
	b.await("#session-rows", "^"+codes[0])
	b.find("oops")
	b.await("#find-note", "never contains 'O'")
	b.require(`performance.getEntriesByType("resource").every(({name}) => name.startsWith(location.origin))`)

	stop()
	b.await("#pulse", "No answer")
	_, stop = startDaemon(t, binary, state, "--relay", "127.0.0.1:9", "--relay-secret", "s", "--budget", "0")
	b.await("#pulse", "Live")
	b.await("#relay-rows", "127.0.0.1:9silent")
	b.await("#warnings", "the relay 127.0.0.1:9 takes no players")
	b.await("#budget", "no limit")
	b.require(`!/NaN|undefined|Infinity/.test(document.body.innerHTML)`)

	stop()
	redis := exec.Command(testenv.NeedProgram(t, "redis-server"), "--bind", "127.0.0.1", "--save", "")
	_, stopRedis := start(t, redis, "Ready to accept")
	node := []string{"--key-file", filepath.Join(state, "daemon", "server.key"), "--redis", "redis://127.0.0.1"}
	startDaemon(t, binary, state, node...)
	startDaemon(t, binary, t.TempDir(), append(node, "--listen", "127.0.0.1:3488", "--admin", "")...)
	b.await("#nodes", "^2 nodes.*127.0.0.1:3478127.0.0.1:3488$")
	b.require(`!nodes.hidden`)
	stopRedis()
	b.await("#warnings", "cannot reach Redis")
}

func startDaemon(t *testing.T, binary, state string, flags ...string) (url string, stop func()) {
	flags = append([]string{"--listen", "127.0.0.1:3478", "--state-dir", filepath.Join(state, "daemon"), "--budget", "40MB"}, flags...)
	return start(t, exec.Command(binary, flags...), "punch://")
}

// start runs a program, and returns the first line of its output that holds ready.
func start(t *testing.T, program *exec.Cmd, ready string) (line string, stop func()) {
	program.Stderr = t.Output()
	output := bufio.NewReader(must(program.StdoutPipe()))
	if err := program.Start(); err != nil {
		t.Fatal(err)
	}
	stop = func() { _, _ = program.Process.Kill(), program.Wait() }
	t.Cleanup(stop)
	for !strings.Contains(line, ready) {
		line = must(output.ReadString('\n'))
	}
	return strings.TrimSpace(line), stop
}

// playEvening opens five lobbies, each once the page has shown the one before,
// and leaves some of their players sending through the relay.
func playEvening(b tab, url string) {
	ctx, players, locked := b.t.Context(), 0, ""
	for _, lobby := range []struct {
		session.Options
		guests  int
		playing bool
	}{
		{session.Options{Game: "dodgeball", Version: "1.4", Name: "Friday night", Public: true}, 5, true},
		{session.Options{Game: "kart", Version: "0.9", Name: "Practice", Password: "pit stop"}, 1, false},
		{session.Options{Game: "dodgeball", Version: "1.4", Name: "EU ranked", Public: true}, 7, true},
		{session.Options{Game: "kart", Version: "0.9", Name: "Grand prix", Public: true, MaxPlayers: 12}, 3, true},
		{session.Options{Game: "dodgeball", Version: "1.4", Name: "Beginners welcome", Public: true}, 2, false},
	} {
		host := keep(b.t, must(session.Host(ctx, url, lobby.Options)))
		for i := range lobby.guests {
			options := lobby.Options
			options.Endpoint.RelayOnly = i == 2
			go chatter(keep(b.t, must(session.Join(ctx, url, host.Code(), options))))
		}
		if lobby.playing {
			_ = host.Start() // the page must show it
		}
		if lobby.Password != "" {
			locked = host.Code()
		}
		players += 1 + lobby.guests
		b.await("#players strong", fmt.Sprintf("^%d$", players))
	}
	for _, code := range []string{"AAAA-AAAA", "CCCC-CCCC", locked} {
		if _, err := session.Join(ctx, url, code, session.Options{Game: "kart", Version: "0.9"}); err == nil {
			b.t.Fatalf("an unauthorized client joined %s", code)
		}
	}
}

func keep(t *testing.T, s *session.Session) *session.Session {
	t.Cleanup(func() { s.Close() })
	go func() {
		for range s.Events() {
			continue
		}
	}()
	return s
}

func chatter(s *session.Session) {
	for tick := time.Tick(50 * time.Millisecond); s.Err() == nil; <-tick {
		_ = s.SendToHost(make([]byte, 1000), punch.Unreliable)
	}
}

func hostMany(t *testing.T, url string) (codes []string) {
	endpoint := must(punch.Open(url, punch.Config{Game: markup}))
	t.Cleanup(func() { endpoint.Close() })
	for range 30 {
		codes = append(codes, must(endpoint.HostWith(t.Context(), punch.HostOptions{Name: markup})).Code())
	}
	return codes
}

// A tab shows the page.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// require waits for an expression to be true.
func (b tab) require(expression string) {
	b.t.Helper()
	for deadline, tick := time.Now().Add(waitTimeout), time.Tick(50*time.Millisecond); !must(chromedp.Run(b.ctx, chromedp.Evaluate[bool](expression))); <-tick {
		if time.Now().After(deadline) {
			b.t.Fatalf("never true: %s\nThe page says:\n%s", expression, must(chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))))
		}
	}
}

// await waits for an element's text to match a pattern.
func (b tab) await(selector, pattern string) {
	b.t.Helper()
	b.require(fmt.Sprintf(`new RegExp(%q).test(document.querySelector(%q).textContent)`, pattern, selector))
}

func (b tab) find(code string) {
	b.require(fmt.Sprintf(`(document.forms.find.code.value = %q, document.forms.find.requestSubmit(), true)`, code))
}
