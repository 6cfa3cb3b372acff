//go:build lab && linux

package natlab

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

// hostWithoutServer runs punch host in a lab that has no server, and returns its invite.
func hostWithoutServer(t *testing.T, m *Machine, args ...string) (Player, string) {
	t.Helper()
	host := Player{m.StartCommand("punch", append([]string{"host", "--udp", GameAddr.String(), "--json"}, args...)...), m}
	if !host.awaitStdout(WaitTimeout, func(lines []Line) bool { return len(lines) > 0 }) {
		t.Fatal("punch host printed nothing")
	}
	var first struct{ Invite, Error string }
	must(t, json.Unmarshal([]byte(host.Stdout()[0].Text), &first))
	return host, first.Invite + first.Error
}

func TestHostWithNoServer(t *testing.T) {
	t.Parallel()
	lab := New(t)
	public, player := lab.Site(Public).Machine(), lab.Site(Random).Machine()
	echo := public.Echo(GameAddr)
	host, invite := hostWithoutServer(t, public, "--port", "7777")
	game := player.Game(GameAddr)
	joiner := Player{player.StartCommand("punch", "join", invite, "--json"), player}
	game.Play(100)
	expect := func(reason string) {
		t.Helper()
		if !joiner.awaitStdout(WaitTimeout, func(lines []Line) bool { return strings.Contains(lines[len(lines)-1].Text, reason) }) {
			t.Fatalf("the joiner does not say %q", reason)
		}
		game.Play(50)
	}

	cafe := lab.Site(Random)
	recordTime(t, "gap, joiner moves", game.Gap(func() { player.MoveTo(cafe) }), time.Second)
	public.NFT("table inet blocked { chain in { type filter hook input priority 0; udp dport 7777 drop; }; }")
	expect("over TCP")
	public.NFT("delete table inet blocked")
	expect("public address")
	if left := len(host.Events("left")); left > 0 || echo.Players() != 1 {
		t.Errorf("%d departures, and the game saw %d addresses", left, echo.Players())
	}
}

func TestHostWithNoServerAndNoPortGivesAdvice(t *testing.T) {
	t.Parallel()
	host, words := hostWithoutServer(t, New(t).Site(PortRestricted).Machine())
	if host.Wait() != 1 || !strings.Contains(words, "the router did not map one") || !strings.Contains(words, "--public-host") {
		t.Errorf("punch host said %q", words)
	}
}

func TestHostWithNoServerUsesAMappedPort(t *testing.T) {
	t.Parallel()
	lab := New(t)
	home, player := newMappingHome(t, lab).Machine(), lab.Site(Random).Machine()
	home.Echo(GameAddr)
	_, invite := hostWithoutServer(t, home)
	game := player.Game(GameAddr)
	player.StartCommand("punch", "join", invite)
	game.Play(100)
}
