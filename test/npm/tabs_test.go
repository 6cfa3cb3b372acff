//go:build lab && linux

package npm

import (
	"errors"
	"net/url"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A tab is testdata/player.html, as the native host of its session sees it.
type tab struct {
	t      *testing.T
	host   *session.Session
	member session.Member
}

// waitForMember returns the next member that joins and is not the host.
func (p tab) waitForMember() session.Member {
	p.t.Helper()
	return waitForEvent(p.t, p.host, func(e session.MemberJoined) bool { return e.Member.ID != p.host.Me() }).Member
}

func (p tab) sendCommand(command string) {
	p.t.Helper()
	requireNoError(p.t, p.host.SendTo(p.member.ID, []byte(command), punch.Reliable))
}

func (p tab) expectReply(command, expected string) {
	p.t.Helper()
	p.sendCommand(command)
	if reply := waitForEvent[session.Message](p.t, p.host, nil); string(reply.Data) != expected {
		p.t.Errorf("the reply to %q is %q; expected %q", command, reply.Data, expected)
	}
}

func TestTabs(t *testing.T) {
	t.Parallel()
	b, baseURL := servePages(t)
	openTab := func(t *testing.T, page string) tab {
		serverURL := startServer(t)
		p := tab{t: t, host: quickMatch(t, serverURL, session.Options{Game: "tabs", Teams: []session.Team{{Name: "red"}}})}
		b.Open(t, baseURL+"/"+page+"?"+url.Values{"server": {serverURL}, "code": {p.host.Code()}}.Encode())
		p.member = p.waitForMember()
		return p
	}

	t.Run("ReloadLeavesAndRejoinsARound", func(t *testing.T) {
		p := openTab(t, "player.html")
		requireNoError(t, p.host.MoveToTeam(p.member.ID, "red"))
		requireNoError(t, p.host.Start())
		waitForEvent[session.Started](t, p.host, nil)
		p.sendCommand("reload")
		if left := waitForEvent[session.MemberLeft](t, p.host, nil); !errors.Is(left.Err, session.ErrLeft) {
			t.Errorf("the page left with %v; expected ErrLeft", left.Err)
		}
		if again := p.waitForMember(); again.ID != p.member.ID || again.Key != p.member.Key || again.Team != "red" {
			t.Errorf("the page rejoined as %+v; expected %+v on the team red", again, p.member)
		}
	})
	t.Run("RestoredPageRejoins", func(t *testing.T) {
		p := openTab(t, "player.html")
		p.sendCommand("restore")
		waitForEvent[session.MemberLeft](t, p.host, nil)
		if again := p.waitForMember(); again.Key != p.member.Key {
			t.Errorf("the page rejoined with the key %v; expected %v", again.Key, p.member.Key)
		}
	})
	t.Run("KeepsToItsPolicyAndAddsNoGlobals", func(t *testing.T) {
		p := openTab(t, "player.html")
		p.expectReply("list violations", "[]")
		p.expectReply("list globals", "unchanged")
	})
	t.Run("DuplicateIsAnotherPlayer", func(t *testing.T) {
		p := openTab(t, "player.html")
		p.sendCommand("duplicate")
		if duplicate := p.waitForMember(); duplicate.Key == p.member.Key {
			t.Errorf("both pages have the key %v", duplicate.Key)
		}
		p.expectReply("still here", "still here")
	})
	t.Run("EventsNeedNoTimers", func(t *testing.T) {
		p := openTab(t, "player.html")
		p.sendCommand("stop timers")
		for _, text := range []string{"one", "two", "three"} {
			p.expectReply(text, text)
		}
	})
	t.Run("SandboxedFrameWithoutStorage", func(t *testing.T) {
		openTab(t, "sandbox.html").expectReply("hello", "hello")
	})
}
