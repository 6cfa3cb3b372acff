//go:build lab && linux

package natlab

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/punchthrough-net/punchthrough/test/programs"
)

// The session migrates from Go to C# and back, and each new host checks the state and the message sequence.
// This test is not parallel, so that its compilers do not distort the times of other labs.
func TestCSharpPackagePlaysMigratingSession(t *testing.T) {
	lab, dotnet := New(t), programs.NewDotNet(t)
	assembly, server := dotnet.BuildNewProject(t, dotnet.PackCSharp(t), "LedgerPlayer"), lab.Server()
	startGoPlayer := func(nat NAT, code string) *Process {
		machine := lab.Site(nat).Machine()
		machine.Env = []string{serverVariable + "=" + server.URL, codeVariable + "=" + code}
		return machine.Start("/proc/self/exe", "-test.run=^TestSessionProgram$")
	}
	firstHost := startGoPlayer(PortRestricted, "")
	code := waitForLine(t, firstHost, "joined ")
	machine := lab.Site(Random).Machine()
	machine.Env = dotnet.Environment
	csharp := machine.Start(dotnet.Path, assembly, server.URL, code)
	waitForLine(t, csharp, "settled")

	firstHost.Stop(syscall.SIGKILL)
	waitForLine(t, csharp, "restored ")
	lastHost := startGoPlayer(Restricted, code)
	member := waitForLine(t, csharp, "served ")
	if count, _ := strconv.Atoi(waitForLine(t, csharp, "collections ")); count < 20 {
		t.Errorf("the C# player had %d garbage collections; expected at least 20", count)
	}

	csharp.Stop(syscall.SIGKILL)
	waitForLine(t, lastHost, "restored ")
	waitForLine(t, lastHost, "played on")
	lastHost.Signal(syscall.SIGUSR1)
	if sent, applied := waitForLine(t, lastHost, "sent "), waitForLine(t, lastHost, "applied "+member+" "); sent != applied {
		t.Errorf("the Go player sent %s messages, and the state has %s", sent, applied)
	}
	for _, player := range []*Process{firstHost, csharp, lastHost} {
		if faults := cutPrefixes(player.Stdout(), "fault: "); len(faults) > 0 {
			t.Errorf("%s has %d faults, first: %s", player.name, len(faults), faults[0])
		}
	}
}
