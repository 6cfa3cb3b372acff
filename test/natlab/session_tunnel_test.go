//go:build lab && linux

package natlab

import (
	"syscall"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// Two of the four players share a machine. The game prints "a wrong echo" if it gets another connection's data.
func TestENetGameInSessionSurvivesLossOfHost(t *testing.T) {
	t.Parallel()
	game, launcher, lab := buildENetGame(t), testenv.Build(t, "test/natlab/testdata/launcher"), New(t)
	server, shared := lab.Server(), lab.Site(PortRestricted).Machine()
	host := engineGame{lab.Site(PortRestricted).Machine().Start(launcher, game, server.URL)}
	code := waitForLine(t, host.Process, "code ")
	var members []engineGame
	for _, machine := range []*Machine{shared, shared, lab.Site(Random).Machine()} {
		members = append(members, engineGame{machine.Start(launcher, game, server.URL, code)})
	}
	const echoCount = 100
	for _, member := range members {
		member.awaitLines("echo", echoCount)
	}

	host.Stop(syscall.SIGKILL)
	hostCount := 0
	for _, member := range members {
		if !member.awaitStdout(WaitTimeout, func(lines []Line) bool { return len(linesWith(lines, "start"))+len(linesWith(lines, "join")) == 2 }) {
			t.Fatalf("%s was told neither to start nor to rejoin the server", member.name)
		}
		if member.countLines("start") == 1 {
			hostCount++
			member.awaitLines(`start "level 2"`, 1)
			continue
		}
		member.awaitLines("connected", 2)
		member.awaitLines("echo", member.countLines("echo")+echoCount)
		joins := linesWith(member.Stdout(), "join")
		t.Logf("the longest time between two echoes was %v", member.longestGap())
		if joins[0].Text != joins[1].Text || member.countLines("a wrong echo") > 0 {
			t.Errorf("%s printed %q, %q and %d wrong echoes", member.name, joins[0].Text, joins[1].Text, member.countLines("a wrong echo"))
		}
	}
	if hostCount != 1 {
		t.Errorf("%d members started a server; expected 1", hostCount)
	}
}
