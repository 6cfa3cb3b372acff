//go:build lab && linux

package natlab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func TestENetGame(t *testing.T) {
	t.Parallel()
	playThroughTunnel(t, buildENetGame(t))
}

// buildENetGame compiles testdata/enet, and returns the program's path.
func buildENetGame(t *testing.T) string {
	if exec.Command(testenv.NeedProgram(t, "pkgconf"), "--exists", "libenet").Run() != nil {
		testenv.SkipForMissing(t, "ENet's headers (libenet-dev)")
	}
	game := filepath.Join(t.TempDir(), "game")
	build := exec.Command(testenv.NeedProgram(t, "cc"), "-std=gnu99", "-Wall", "-Werror", "-o", game, "testdata/enet/game.c", "-lenet")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the game: %v\n%s", err, output)
	}
	return game
}

func TestGodotGame(t *testing.T) {
	t.Parallel()
	godot, project := testenv.NeedProgram(t, "godot3-server"), t.TempDir()
	must(t, os.CopyFS(project, os.DirFS("testdata/godot")))
	playThroughTunnel(t, godot, "--path", project)
}

// An engineGame is a running server or client from testdata.
type engineGame struct{ *Process }

func linesWith(lines []Line, prefix string) []Line {
	return slices.DeleteFunc(slices.Clone(lines), func(line Line) bool { return !strings.HasPrefix(line.Text, prefix) })
}

func (g engineGame) countLines(prefix string) int { return len(linesWith(g.Stdout(), prefix)) }

func (g engineGame) awaitLines(prefix string, count int) {
	g.t.Helper()
	if !g.awaitStdout(WaitTimeout, func(lines []Line) bool { return len(linesWith(lines, prefix)) >= count }) {
		g.t.Fatalf("%s printed %q %d times, expected %d", g.name, prefix, g.countLines(prefix), count)
	}
}

func (g engineGame) longestGap() (longest time.Duration) {
	echoes := linesWith(g.Stdout(), "echo")
	for i := 1; i < len(echoes); i++ {
		longest = max(longest, echoes[i].At.Sub(echoes[i-1].At))
	}
	return longest
}

// playThroughTunnel runs an unmodified game server and three clients through punch: first on direct
// paths and then, with those cut, through the relay.
func playThroughTunnel(t *testing.T, program string, args ...string) {
	lab := New(t)
	server := lab.Server()
	start := func(m *Machine, role string) engineGame {
		return engineGame{m.Start(program, append(slices.Clip(args), role, fmt.Sprint(GameAddr.Port()))...)}
	}
	home := lab.Site(PortRestricted).Machine()
	gameServer := start(home, "server")
	gameServer.awaitLines("ready", 1)
	host := server.startPunch(home, []string{"host", "--udp", GameAddr.String()}, nil)
	if !host.awaitStdout(WaitTimeout, func(lines []Line) bool { return len(host.parseEvents(lines, "hosting")) > 0 }) {
		t.Fatal("punch host gave no code")
	}

	var joiners []Player
	var clients []engineGame
	for _, nat := range []NAT{FullCone, PortRestricted, Leaky} {
		m := lab.Site(nat).Machine()
		joiner := server.startPunch(m, []string{"join", host.Events("hosting")[0].Code, "--listen", GameAddr.String()}, nil)
		if !joiner.awaitPath(WaitTimeout, Direct) {
			t.Fatalf("the player behind a %s NAT is on the path %q", nat, joiner.Path().Path)
		}
		joiners, clients = append(joiners, joiner), append(clients, start(m, "client"))
	}

	// play waits for more echoes at each client, and returns what the relay carried meanwhile.
	play := func(echoes int) int {
		before, _ := server.Forwarded()
		var targets []int
		for _, client := range clients {
			targets = append(targets, client.countLines("echo")+echoes)
		}
		for i, client := range clients {
			client.awaitLines("echo", targets[i])
		}
		after, _ := server.Forwarded()
		return after - before
	}
	// ENet times out after at least 5 s, and 300 echoes take longer than that.
	const echoes, meanSize = 300, (9*100 + 5000) / 10
	volume := len(clients) * echoes * meanSize

	if relayed := play(echoes); relayed > volume/2 {
		t.Errorf("on direct paths the relay carried %d bytes of a game of %d each way", relayed, volume)
	}
	for _, joiner := range joiners {
		lab.Cut(home.Site, joiner.Machine.Site)
	}
	if relayed := play(echoes); relayed < volume {
		t.Errorf("with the direct paths cut the relay carried %d bytes of a game of %d each way", relayed, volume)
	}

	var gap time.Duration
	for i, client := range clients {
		if !joiners[i].awaitPath(WaitTimeout, Relay) || client.countLines("connected") != 1 || client.countLines("disconnected") != 0 {
			t.Errorf("client %d is on the path %q, connected %d times and disconnected %d",
				i, joiners[i].Path().Path, client.countLines("connected"), client.countLines("disconnected"))
		}
		gap = max(gap, client.longestGap())
	}
	if came, left := gameServer.countLines("connected"), gameServer.countLines("disconnected"); came != len(clients) || left != 0 {
		t.Errorf("the game's server saw %d connections and %d disconnections", came, left)
	}
	recordTime(t, "longest gap between reliable echoes", gap, noTarget)
}
