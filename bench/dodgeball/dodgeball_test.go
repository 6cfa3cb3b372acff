//go:build linux

package dodgeball

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/punchthrough-net/punchthrough/bench/internal/browser"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

const markup = `<img src=x onerror="document.title='run'">`

// The moves, as the last byte of an input message.
const (
	moveUp byte = iota + 1
	moveDown
	moveLeft
	moveRight
	moveThrow
)

// A fixture is a running make demo-web, and a browser.
type fixture struct {
	pageURL, serverURL, nativeGame string
	browserContext                 context.Context
}

func TestWebDemo(t *testing.T) {
	browser.Isolate(t, "examples/dodgeball", func(nativeGame string) {
		binDirectory, pageDirectory := "BIN="+t.TempDir(), "PAGE="+t.TempDir()
		programs.Make(t, testenv.ModuleRoot(t), "demo-web-programs", binDirectory, pageDirectory) // compiles without a timeout
		command := exec.Command("make", "-C", testenv.ModuleRoot(t), "demo-web", binDirectory, pageDirectory)
		demo := programs.StartIn(t, func(start func() error) error {
			command.SysProcAttr.Setpgid = true
			return start()
		}, command)
		processGroup := -command.Process.Pid
		t.Cleanup(func() { _ = syscall.Kill(processGroup, syscall.SIGKILL) }) // fails if the group is empty
		f := fixture{nativeGame: nativeGame, serverURL: demo.WaitForLine(`punch://\S+`), pageURL: demo.WaitForLine(`http://\S+`)}
		f.browserContext = browser.Open(t, "about:blank", chromedp.WindowSize(800, 600))

		t.Run("plays a round with native bots", f.testRound)
		t.Run("input, reload and close", f.testInputAndLifecycle)
		t.Run("a hidden host hands over", f.testHiddenHost)
		t.Run("a duplicated tab is another player", f.testDuplicatedTab)

		// Ctrl-C signals the foreground process group.
		if err := syscall.Kill(processGroup, syscall.SIGINT); err != nil {
			t.Fatal(err)
		}
		_ = command.Wait() // make reports the signal
		if err := syscall.Kill(processGroup, 0); !errors.Is(err, syscall.ESRCH) {
			t.Errorf("signalling the demo's process group after Ctrl-C returned %v; expected ESRCH", err)
		}
	})
}

func (f fixture) startBot(t *testing.T, args ...string) *programs.Process {
	return programs.Start(t, exec.Command(f.nativeGame, append(args, "--server", f.serverURL, "--bot")...))
}

func (f fixture) testRound(t *testing.T) {
	markupHost := f.startBot(t, "--host", markup, "--name", markup)
	b := openTab(t, f.browserContext, f.pageURL)
	b.waitForElement("#listings .name", markup)
	markupHost.Kill()
	b.waitForElement("#listings .ping", " ms")
	b.enterName("<b>Ann</b>")
	b.clickControl("#listings button", "One more needed")
	b.waitForElement("#teams [data-me=true] .name", "<b>Ann</b>")
	b.waitForElement("#teams [data-path=host]", "")
	b.waitForElement("#teams [data-path=relay] .ping", " ms")
	b.clickControl("#ready", "")
	b.waitForElement("#round", "Round 1")

	b.waitUntil(`(window.news = [], new MutationObserver(records => news.push(...records.flatMap(r => [...r.addedNodes].map(n => n.data))))
		.observe(document.querySelector("#news"), {childList: true}), true)`)
	spectator := f.startBot(t, "--join", evaluate[string](b, "location.href"), "--name", markup)
	b.waitForElement("#teams .name", markup)
	b.dispatchKey("keyDown", "Space")
	b.waitUntil(fmt.Sprintf("news.includes(%q)", spectator.WaitForLine(`^round \d+: (?:red|blue) wins$`)))
	b.waitUntil(`document.title === "Dodgeball" && !document.querySelector("img:not(.logo img), .name *, #news *")`)
	// The field is drawn: its centre is opaque.
	b.waitUntil(`field.getContext("2d").getImageData(field.width / 2, field.height / 2, 1, 1).data[3] === 255`)
}

// waitForEvent returns the next event of s that has type E and for which matches is true.
func waitForEvent[E session.Event](t *testing.T, s *session.Session, description string, matches func(E) bool) E {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	for {
		event, err := s.Next(ctx)
		if err != nil {
			t.Fatalf("waiting for %s: %v", description, err)
		}
		if typed, ok := event.(E); ok && matches(typed) {
			return typed
		}
	}
}

// hostSession hosts a match that runs no rules, and opens its invite link as the player Zoe. Its timeouts
// exceed waitTimeout, so only a command can change its host or remove a member.
func (f fixture) hostSession(t *testing.T) (*session.Session, tab) {
	host, err := session.Host(t.Context(), f.serverURL, session.Options{
		Game: "dodgeball", Version: "1", PlayerName: "Native", Teams: []session.Team{{Name: "red"}, {Name: "blue"}},
		LateJoins: true, HostChoice: session.BySeniority, HostTimeout: 2 * waitTimeout, SeatHold: 2 * waitTimeout,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { host.Close() })
	b := openTab(t, f.browserContext, f.pageURL+"#"+strings.ToLower(host.Code()))
	b.enterName("Zoe\r")
	b.waitForElement("#red .name", "Zoe")
	return host, b
}

func (f fixture) testInputAndLifecycle(t *testing.T) {
	host, b := f.hostSession(t)
	waitForMove := func(control string, expected byte) {
		t.Helper()
		waitForEvent(t, host, fmt.Sprintf("move %d from %s", expected, control), func(m session.Message) bool { return m.Data[len(m.Data)-1] == expected })
	}
	waitForLeave := func() error {
		t.Helper()
		return waitForEvent(t, host, "a departure", func(session.MemberLeft) bool { return true }).Err
	}
	b.clickControl("#join-blue", "")
	player := waitForEvent(t, host, "the blue team", func(e session.MemberChanged) bool { return e.Member.Team == "blue" }).Member
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	b.waitForElement("#round", "Round 1")
	for code, move := range map[string]byte{"ArrowUp": moveUp, "KeyS": moveDown, "KeyA": moveLeft, "ArrowRight": moveRight, "Space": moveThrow} {
		b.dispatchKey("keyDown", code)
		b.dispatchKey("keyUp", code)
		waitForMove(code, move)
	}

	// On an upright phone blue is at the bottom, so up on the screen is left on the field.
	b.runActions(chromedp.EmulateViewport(360, 740, chromedp.EmulateMobile, chromedp.EmulateTouch))
	b.waitUntil("field.height > field.width && document.documentElement.scrollWidth <= 360 && document.documentElement.scrollHeight <= 740")
	for offset, move := range map[[2]float64]byte{{0, -0.7}: moveLeft, {0, 0.7}: moveRight, {-0.7, 0}: moveUp, {0.7, 0}: moveDown} {
		b.setTouches(b.findPoint("#stick", "", offset[0], offset[1]), b.findPoint("#throw", "", 0, 0))
		for range 2 { // held controls repeat
			waitForMove("the stick", move)
			waitForMove("the throw button", moveThrow)
		}
		b.setTouches()
	}

	b.runActions(chromedp.Reload())
	_ = waitForLeave() // it matches ErrUndelivered if the last moves were unacknowledged
	rejoined := waitForEvent(t, host, "the rejoin", func(session.MemberJoined) bool { return true }).Member
	if rejoined.ID != player.ID || rejoined.Name != "Zoe" || rejoined.Team != "blue" {
		t.Errorf("the reloaded tab is %+v; expected %+v", rejoined, player)
	}
	b.waitForElement("#blue .name", "Zoe")
	b.close()
	if err := waitForLeave(); !errors.Is(err, session.ErrLeft) {
		t.Errorf("the closed tab left with %q; expected %q", err, session.ErrLeft)
	}
}

func (f fixture) testDuplicatedTab(t *testing.T) {
	native, b := f.hostSession(t)
	waitForPlayer := func(description string) session.Member {
		return waitForEvent(t, native, description, func(e session.MemberJoined) bool { return e.Member.ID != native.Me() }).Member
	}
	original := waitForPlayer("the first tab")
	b.openDuplicate(f.browserContext).clickControl("#join", "")
	if duplicate := waitForPlayer("the duplicate"); duplicate.Key == original.Key || len(native.Members()) != 3 {
		t.Errorf("the members are %+v; expected the host and both tabs", native.Members())
	}
}

func (f fixture) testHiddenHost(t *testing.T) {
	native, b := f.hostSession(t)
	browserID := waitForEvent(t, native, "the browser", func(e session.MemberJoined) bool { return e.Member.ID != native.Me() }).Member.ID
	if err := native.HandOver(browserID); err != nil {
		t.Fatal(err)
	}
	waitForEvent(t, native, "a frame from the browser", func(m session.Message) bool { return m.FromHost && m.From == browserID })
	b.waitForElement("#teams [data-path=host]", "Zoe")

	foreground := openTab(t, f.browserContext, f.pageURL)
	b.waitUntil("document.hidden")
	waitForEvent(t, native, "the handover", func(e session.HostChanged) bool { return e.Host == native.Me() })
	foreground.clickControl("#new-match", "")
	foreground.waitForElement("#teams [data-path=host][data-me=true]", "")
	foreground.close()
	b.waitForElement("#teams [data-path=host]", "Native")
	b.clickControl("#leave", "")
	b.waitForElement("#quick-match:enabled", "")
}
