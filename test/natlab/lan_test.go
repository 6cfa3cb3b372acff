//go:build lab && linux

package natlab

import (
	"encoding/json"
	"testing"
)

func TestLANWithNoServerAndNoDefaultRoute(t *testing.T) {
	t.Parallel()
	lab := New(t)
	house := lab.Site(PortRestricted)
	shared, other, player := house.Machine(), house.Machine(), house.Machine()
	for _, m := range []*Machine{shared, other, player} {
		m.IP("route delete default")
	}
	shared.Echo(GameAddr)
	codes := map[string]string{}
	for name, m := range map[string]*Machine{"first": shared, "second": shared, "third": other, "other site": lab.Site(FullCone).Machine()} {
		host := Player{m.StartCommand("punch", "host", "--lan", "--name", name, "--udp", GameAddr.String(), "--json"), m}
		if !host.awaitStdout(WaitTimeout, func(lines []Line) bool { return len(host.parseEvents(lines, "hosting")) > 0 }) {
			t.Fatal("punch host gave no code")
		}
		codes[name] = host.Events("hosting")[0].Code
	}

	for _, m := range []*Machine{player, shared} {
		list := m.StartCommand("punch", "list", "--lan", "--json")
		if list.Wait() != 0 {
			t.Fatal("punch list failed")
		}
		var page struct{ Sessions []struct{ Name, Code string } }
		must(t, json.Unmarshal([]byte(list.Stdout()[0].Text), &page))
		for _, s := range page.Sessions {
			if s.Name == "other site" || s.Code != codes[s.Name] {
				t.Errorf("listed %+v", s)
			}
		}
		if len(page.Sessions) != 3 {
			t.Fatalf("listed %+v, expected the three in the house", page.Sessions)
		}
	}

	game := player.Game(GameAddr)
	joiner := Player{player.StartCommand("punch", "join", codes["second"], "--lan", "--listen", GameAddr.String(), "--json"), player}
	game.Play(100)
	if !joiner.awaitPath(WaitTimeout, Direct) {
		t.Errorf("the path is %+v", joiner.Path())
	}
}
