//go:build lab && linux

package natlab

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// mixedHomes includes pairs that hole punching cannot connect, and no player without a NAT.
var mixedHomes = []NAT{PortRestricted, Random, Sequential, Leaky, Restricted, Random, FullCone, Sequential}

// cutPrefixes returns the remainder of each of lines that starts with prefix.
func cutPrefixes(lines []Line, prefix string) (rests []string) {
	for _, line := range lines {
		if rest, ok := strings.CutPrefix(line.Text, prefix); ok {
			rests = append(rests, rest)
		}
	}
	return rests
}

// waitForLine waits for a line that starts with prefix, and returns the remainder of the first.
func waitForLine(t *testing.T, p *Process, prefix string) string {
	t.Helper()
	if !p.awaitStdout(WaitTimeout, func(lines []Line) bool { return len(cutPrefixes(lines, prefix)) > 0 }) {
		t.Fatalf("%s never printed %q", p.name, prefix)
	}
	return cutPrefixes(p.Stdout(), prefix)[0]
}

// This test is not parallel, so that other labs do not distort its times.
func TestSessionMigration(t *testing.T) {
	t.Run("kill -9", func(t *testing.T) { testMigration(t, syscall.SIGKILL, time.Second) })
	t.Run("clean leave", func(t *testing.T) { testMigration(t, os.Interrupt, 250*time.Millisecond) })
}

// testMigration runs [TestSessionProgram] in each of the homes, and ends the host with a signal.
func testMigration(t *testing.T, signal os.Signal, target time.Duration) {
	lab := New(t)
	server := lab.Server()
	var members []*Process
	code := ""
	for _, nat := range mixedHomes {
		m := lab.Site(nat).Machine()
		m.Env = []string{serverVariable + "=" + server.URL, codeVariable + "=" + code}
		member := m.Start("/proc/self/exe", "-test.run=^TestSessionProgram$")
		members, code = append(members, member), waitForLine(t, member, "joined ")
	}
	for _, member := range members {
		waitForLine(t, member, "settled")
	}
	oldHost, survivors := members[0], members[1:]
	oldHost.Stop(signal)

	var worst time.Duration
	for _, member := range survivors {
		gap, err := time.ParseDuration(waitForLine(t, member, "gap "))
		must(t, err)
		worst = max(worst, gap)
	}
	recordTime(t, "between hosts, worst of 7", worst, target)

	successor := slices.IndexFunc(survivors, func(p *Process) bool { return len(cutPrefixes(p.Stdout(), "restored")) > 0 })
	if successor < 0 {
		t.Fatal("nobody took over from a snapshot")
	}
	newHost := survivors[successor]
	for _, member := range survivors {
		waitForLine(t, member, "played on")
		must(t, member.process.Signal(syscall.SIGUSR1))
	}
	for _, member := range survivors {
		id := waitForLine(t, member, "member ")
		if sent, applied := waitForLine(t, member, "sent "), waitForLine(t, newHost, "applied "+id+" "); sent != applied {
			t.Errorf("member %s sent %s messages, and the state has %s", id, sent, applied)
		}
	}
	// The first host, and then exactly one more.
	hosts := cutPrefixes(newHost.Stdout(), "host ")
	if len(hosts) != 2 || !strings.HasPrefix(hosts[1], waitForLine(t, newHost, "member ")+" ") {
		t.Errorf("the successor saw the hosts %q", hosts)
	}
	for _, member := range members {
		if faults := cutPrefixes(member.Stdout(), "fault: "); len(faults) > 0 {
			t.Errorf("%d faults, first: %s", len(faults), faults[0])
		}
		if seen := cutPrefixes(member.Stdout(), "host "); member != oldHost && !slices.Equal(seen, hosts) {
			t.Errorf("one member saw the hosts %q, and another %q", hosts, seen)
		}
	}
}

func TestSessionDodgeballSurvivesTwoHostFailures(t *testing.T) {
	t.Parallel()
	lab := New(t)
	dodgeball, server := testenv.Build(t, "examples/dodgeball"), lab.Server()
	var machines []*Machine
	for _, nat := range mixedHomes {
		machines = append(machines, lab.Site(nat).Machine())
	}
	bots := map[string]*Process{}
	for i, m := range machines {
		name := fmt.Sprint("bot", i)
		bots[name] = m.Start(dodgeball, "--server", server.URL, "--name", name, "--bot", "--rounds", "1")
	}
	for _, bot := range bots {
		if waitForLine(t, bot, "joined session ") != waitForLine(t, bots["bot0"], "joined session ") {
			t.Fatal("the bots are in different sessions")
		}
		waitForLine(t, bot, "round 1 is on")
	}

	for range 2 {
		host := awaitLivingHost(t, bots)
		bots[host].Stop(syscall.SIGKILL)
		delete(bots, host)
	}
	last := awaitLivingHost(t, bots)
	if len(cutPrefixes(bots[last].Stdout(), "round 1: ")) > 0 {
		t.Fatal("the match was over before its hosts were killed")
	}
	result := waitForLine(t, bots[last], "round 1: ")
	for name, bot := range bots {
		status := bot.Wait()
		if got := waitForLine(t, bot, "round 1: "); status != 0 || got != result || got != "red wins" && got != "blue wins" {
			t.Errorf("%s saw %q and exited with %d; the host saw %q", name, got, status, result)
		}
	}
}

// awaitLivingHost waits until each of the bots has one of them for its host, and returns it.
func awaitLivingHost(t *testing.T, bots map[string]*Process) (host string) {
	t.Helper()
	for name, bot := range bots {
		if !bot.awaitStdout(WaitTimeout, func(lines []Line) bool {
			for _, line := range lines {
				if who, ok := strings.CutSuffix(line.Text, " hosts"); ok {
					host = who
				}
			}
			return bots[host] != nil
		}) {
			t.Fatalf("%s got no new host", name)
		}
	}
	return host
}
