//go:build linux

package natlab

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/browser"
)

// echoPlayerDirectory holds the program that an [EchoPlayer] runs.
const echoPlayerDirectory = "test/natlab/testdata/player"

// An EchoPlayer is a running program that plays an echo game through pkg/punch, natively or in a browser.
type EchoPlayer struct {
	t         testing.TB
	readLines func() []string
}

// A Launcher starts an [EchoPlayer] with args, which runs until t ends.
type Launcher func(t testing.TB, args ...string) *EchoPlayer

// BuildEchoPlayer compiles the native program of the module in source with the build tags in tags,
// and returns its path. The tag punchweb imports that package.
func BuildEchoPlayer(t testing.TB, source, tags string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "player")
	build := exec.Command("go", "-C", source, "build", "-trimpath", "-buildvcs=false", "-tags", tags, "-o", binary, "./"+echoPlayerDirectory)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", echoPlayerDirectory, err, output)
	}
	return binary
}

// NativeLauncher returns a launcher of binary, which [BuildEchoPlayer] built, on m.
func (m *Machine) NativeLauncher(binary string) Launcher {
	return func(t testing.TB, args ...string) *EchoPlayer {
		node := *m.Node
		node.t = t
		process := node.Start(binary, args...)
		return &EchoPlayer{t, func() (lines []string) {
			for _, line := range process.Stdout() {
				lines = append(lines, line.Text)
			}
			return lines
		}}
	}
}

// A BrowserSite is a site with a running browser.
type BrowserSite struct {
	*Site
	// Launch opens a page in the browser.
	Launch Launcher
}

// BrowserSite adds a site behind nat, and starts a browser there.
func (l *Lab) BrowserSite(nat NAT, kind browser.Kind) *BrowserSite {
	l.t.Helper()
	site := l.Site(nat)
	running := browser.Start(l.t, site.Machine(), kind)
	program := browser.BuildProgram(l.t, echoPlayerDirectory)
	return &BrowserSite{site, func(t testing.TB, args ...string) *EchoPlayer {
		return &EchoPlayer{t, running.Run(t, program, args...).Lines}
	}}
}

// A ChromiumPool puts one player's Chromium behind any kind of NAT with at most two processes, since a start takes seconds.
type ChromiumPool struct {
	Lab          *Lab
	home, public *BrowserSite
}

// Select returns a site behind nat. It changes the NAT of the site that it returned before, unless either is Public.
func (p *ChromiumPool) Select(nat NAT) *BrowserSite {
	p.Lab.t.Helper()
	site := &p.home
	if nat == Public {
		site = &p.public
	}
	if *site == nil {
		*site = p.Lab.BrowserSite(nat, browser.Chromium)
	} else if nat != Public {
		(*site).Router.SetNAT(nat)
	}
	return *site
}

// findLast returns the rest of the last line that starts with prefix, or "".
func (p *EchoPlayer) findLast(prefix string) string {
	for _, line := range slices.Backward(p.readLines()) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return rest
		}
	}
	return ""
}

// WaitForValue waits for a line that starts with name, such as "code", and returns its value.
func (p *EchoPlayer) WaitForValue(name string) string {
	p.t.Helper()
	if !pollCondition(WaitTimeout, func() bool { return p.findLast(name+" ") != "" }) {
		p.t.Fatalf("the player printed no %s within %v", name, WaitTimeout)
	}
	return p.findLast(name + " ")
}

// pollCondition reports whether condition holds within limit.
func pollCondition(limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); !condition(); time.Sleep(Tick) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// An EchoMatch is the connection between two instances of [EchoPlayer].
type EchoMatch struct{ Host, Joiner *EchoPlayer }

// Statuses returns the path and the reason that each side last reported, as "PATH REASON".
func (m EchoMatch) Statuses() (host, joiner string) {
	return m.Host.findLast("status " + m.Joiner.WaitForValue("key") + " "), m.Joiner.findLast("status " + m.Host.WaitForValue("key") + " ")
}

// WaitForPath reports whether both sides report path within limit.
func (m EchoMatch) WaitForPath(limit time.Duration, path Path) bool {
	return pollCondition(limit, func() bool {
		host, joiner := m.Statuses()
		return strings.HasPrefix(host, string(path)) && strings.HasPrefix(joiner, string(path))
	})
}

// Play waits for count more echoes.
func (m EchoMatch) Play(count int) {
	m.Joiner.t.Helper()
	countEchoes := func() int {
		echoCount, _ := strconv.Atoi(m.Joiner.WaitForValue("echoes"))
		return echoCount
	}
	if expected := countEchoes() + count; !pollCondition(WaitTimeout, func() bool { return countEchoes() >= expected }) {
		m.Joiner.t.Fatalf("the game stalled at %d of %d echoes", countEchoes(), expected)
	}
}
