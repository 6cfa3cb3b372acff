//go:build lab && linux

package natlab

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

// This test is not parallel, so that its build does not distort the times of other labs.
func TestGodotAddon(t *testing.T) {
	godot, dist := testenv.NeedProgram(t, "godot3-server"), t.TempDir()
	testenv.NeedRoot(t)
	programs.Make(t, testenv.ModuleRoot(t), "godot", "DIST="+dist, "VERSION=test", "PLATFORMS=linux/"+runtime.GOARCH)
	archive, err := zip.OpenReader(filepath.Join(dist, "punchthrough-godot3-test.zip"))
	must(t, err)
	t.Cleanup(func() { archive.Close() })
	sample, err := fs.Sub(archive, "punchthrough-godot3-test")
	must(t, err)
	t.Run("four players outlive two hosts", func(t *testing.T) {
		t.Parallel()
		testGodotMigration(t, godot, sample)
	})
	t.Run("scenarios", func(t *testing.T) {
		t.Parallel()
		testGodotScenarios(t, godot, sample)
	})
}

// createGodotProject returns a new project with the addon of sample and the first script of the manual.
func createGodotProject(t *testing.T, sample fs.FS) string {
	project := t.TempDir()
	addons, err := fs.Sub(sample, "addons")
	must(t, err)
	must(t, os.CopyFS(filepath.Join(project, "addons"), addons))
	must(t, os.CopyFS(project, os.DirFS("testdata/godot")))
	manual, err := os.ReadFile("../../docs/godot.md")
	must(t, err)
	script := strings.ReplaceAll(string(regexp.MustCompile("(?s)```gdscript(.*?)```").FindSubmatch(manual)[1]), "\n   ", "\n")
	if lineCount := len(regexp.MustCompile(`\S.*`).FindAllString(script, -1)); lineCount > 15 {
		t.Errorf("the manual's script has %d lines; expected at most 15", lineCount)
	}
	must(t, os.WriteFile(filepath.Join(project, "game.gd"), []byte(script), 0o600))
	return project
}

// findGreetedHost returns the member id of the player that printed lines, and a host other than
// formerHosts under which playerCount members have greeted it. Both are 0 if there is no such host.
func findGreetedHost(lines []Line, playerCount int, formerHosts []int) (me, host int) {
	sendersByHost := map[int]map[int]bool{}
	for _, line := range lines {
		var sender int
		_, err := fmt.Sscanf(line.Text, "member %d greets member %d; the host is %d", &sender, &me, &host)
		if err != nil || sender == 0 || slices.Contains(formerHosts, host) {
			continue
		}
		if sendersByHost[host] == nil {
			sendersByHost[host] = map[int]bool{}
		}
		sendersByHost[host][sender] = true
		if len(sendersByHost[host]) == playerCount {
			return me, host
		}
	}
	return 0, 0
}

// waitForGreetings waits until each of players has been greeted by all, and returns them by member id with their host's id.
func waitForGreetings(t *testing.T, players []*Process, formerHosts []int) (playersByID map[int]*Process, host int) {
	t.Helper()
	playersByID = map[int]*Process{}
	for _, player := range players {
		var me int
		isGreeted := player.awaitStdout(WaitTimeout, func(lines []Line) bool {
			me, host = findGreetedHost(lines, len(players), formerHosts)
			return me != 0
		})
		if !isGreeted {
			t.Fatalf("a player was not greeted by %d members after the hosts %v", len(players), formerHosts)
		}
		playersByID[me] = player
	}
	if len(playersByID) != len(players) || playersByID[host] == nil {
		t.Fatalf("%d players have the ids %v and the host %d", len(players), slices.Sorted(maps.Keys(playersByID)), host)
	}
	return playersByID, host
}

// findSidecar returns the process that player has started.
func findSidecar(t *testing.T, player *Process) *os.Process {
	commands, err := filepath.Glob("/proc/[0-9]*/cmdline")
	must(t, err)
	for _, file := range commands {
		arguments, _ := os.ReadFile(file) // it may have exited
		if strings.HasSuffix(string(arguments), fmt.Sprintf("\x00--parent\x00%d\x00", player.process.Pid)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			sidecar, err := os.FindProcess(pid)
			must(t, err)
			return sidecar
		}
	}
	t.Fatal("the player has no sidecar")
	return nil
}

func testGodotMigration(t *testing.T, godot string, sample fs.FS) {
	lab, project := New(t), createGodotProject(t, sample)
	server := lab.Server()
	var players []*Process
	for _, nat := range []NAT{PortRestricted, Random, Leaky, Sequential} {
		machine := lab.Site(nat).Machine()
		machine.Env = []string{"PUNCH_SERVER=" + server.URL}
		players = append(players, machine.Start(godot, "--path", project))
	}
	remaining, formerHosts := players, []int(nil)
	for _, isSidecarKilled := range []bool{true, false} {
		playersByID, host := waitForGreetings(t, remaining, formerHosts)
		if isSidecarKilled {
			playersByID[host].Signal(syscall.SIGSTOP) // so that neither outlives the other
			must(t, findSidecar(t, playersByID[host]).Kill())
		}
		// This waits for the end of the output, which the sidecar shares, and so for the sidecar's exit.
		playersByID[host].Stop(syscall.SIGKILL)
		delete(playersByID, host)
		remaining, formerHosts = slices.Collect(maps.Values(playersByID)), append(formerHosts, host)
	}
	waitForGreetings(t, remaining, formerHosts)
	for _, player := range players {
		expectNoGodotErrors(t, player)
	}
}

// expectNoGodotErrors fails t if a script, or its use of the engine, caused an error in player.
func expectNoGodotErrors(t *testing.T, player *Process) {
	for _, line := range player.Stderr() {
		// Godot prints that one for any project, at its first start with a new home directory.
		if strings.Contains(line.Text, "ERROR") && !strings.HasPrefix(line.Text, "ERROR: make_dir_recursive") {
			t.Errorf("Godot printed %q", line.Text)
		}
	}
}

func testGodotScenarios(t *testing.T, godot string, sample fs.FS) {
	lab, project := New(t), t.TempDir()
	must(t, os.CopyFS(project, sample))
	must(t, os.CopyFS(project, os.DirFS("testdata/godot_addon")))
	machine := lab.Site(PortRestricted).Machine()
	machine.Env = []string{"PUNCH_SERVER=" + lab.Server().URL}
	scenarios := machine.Start(godot, "--path", project, "--script", "scenarios.gd")
	for _, name := range []string{"failures", "sample", "peers", "state"} {
		waitForLine(t, scenarios, "passed "+name)
	}
	if status := scenarios.Wait(); status != 0 {
		t.Errorf("the exit status is %d; expected 0", status)
	}
	expectNoGodotErrors(t, scenarios)
}
