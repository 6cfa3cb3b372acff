//go:build lab && linux

package deploy

import (
	"crypto/rand"
	"debug/elf"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const serverName = "play.test"

func TestImages(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	e.buildImages(t, runtime.GOARCH, "")
	for name, test := range map[string]func(*testing.T, engine){
		"hold only the daemon":    testContents,
		"relay a game":            testRelayedGame,
		"move to another address": testReplacement,
		"compose one node":        testComposeAlone,
		"compose a cluster":       testComposeCluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, e)
		})
	}
}

func testContents(t *testing.T, e engine) {
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		suffix := ""
		if arch != runtime.GOARCH {
			suffix = "-" + arch
			e.buildImages(t, arch, suffix)
		}
		for _, daemon := range daemons {
			image := daemon + suffix
			expectEqual(t, image, e.runPodman(t, "image", "inspect", "--format={{.Architecture}} {{.Config.User}}", image), arch+" 65532:65532")
			root := e.runPodman(t, "image", "mount", image)
			defer e.runPodman(t, "image", "unmount", image)
			var files []string
			_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
				if !entry.IsDir() {
					files = append(files, strings.TrimPrefix(path, root))
				}
				return nil
			})
			expectEqual(t, image+"'s files", strings.Join(files, " "), "/etc/ssl/certs/ca-certificates.crt /"+daemon)
			binary := must(elf.Open(filepath.Join(root, daemon)))
			expectEqual(t, image+"'s program", binary.Machine.String(), machine.String())
			binary.Close()
		}
	}
}

// A container is a daemon with the resources of a t2.micro out of credits.
type container struct {
	*natlab.Process
	machine *natlab.Machine
	name    string
}

func (e engine) startContainer(t *testing.T, m *natlab.Machine, args ...string) container {
	name := rand.Text()
	m.Env = e
	process := m.Start("podman", slices.Concat([]string{
		"run", "--name", name, "--pull=never", "--network=host", "--memory=1g", "--cpus=0.1",
		"--read-only", "--read-only-tmpfs=false", "--cap-drop=all", "--security-opt=no-new-privileges",
	}, args)...)
	t.Cleanup(func() { e.runPodman(t, "rm", "--force", "--ignore", "--time=0", name) })
	return container{process, m, name}
}

// playRelayedGame plays between NATs that cannot be traversed, with more traffic than rendezvousd
// forwards without a relay.
func playRelayedGame(t *testing.T, host *natlab.Host, joiner *natlab.Machine) {
	t.Helper()
	match := host.Join(joiner, "--relay-only")
	match.SetSize(1200)
	if !match.WaitForPath(natlab.WaitTimeout, natlab.Relay) {
		t.Fatalf("the path is %+v", match.Joiner.Path())
	}
	match.Play(300)
	match.Joiner.Stop(os.Interrupt)
}

func testRelayedGame(t *testing.T, e engine) {
	lab := natlab.New(t)
	here, there := lab.Site(natlab.Public).Machine(), lab.Site(natlab.Public).Machine()
	relay := e.startContainer(t, there, "--env=RELAYD_SECRET=s3cret", "relayd")
	there.AwaitTCP(netip.AddrPortFrom(there.IPv4, 3478))
	rendezvous := e.startContainer(t, here, "rendezvousd", "--relay", there.IPv4.String(), "--relay-secret=s3cret")
	server := here.WrapServerProcess(rendezvous.Process)
	playRelayedGame(t, server.Host(lab.Site(natlab.Random).Machine()), lab.Site(natlab.Random).Machine())

	for _, c := range []container{rendezvous, relay} {
		e.waitUntilHealthy(t, c.machine, c.name)
		e.runPodman(t, "kill", "--signal=TERM", c.name)
		if status := c.Wait(); status != 0 {
			t.Errorf("SIGTERM ended a daemon with status %d", status)
		}
	}
}

func testReplacement(t *testing.T, e engine) {
	lab := natlab.New(t)
	old, replacement := lab.Site(natlab.Public).Machine(), lab.Site(natlab.Public).Machine()
	hosting, joining := lab.Site(natlab.Random).Machine(), lab.Site(natlab.Random).Machine()
	first := e.startContainer(t, old, "rendezvousd", "--public-host", serverName)
	server := old.WrapServerProcess(first.Process)
	hosting.SetHostsEntry(serverName, old.IPv4)
	host := server.Host(hosting)

	backup := filepath.Join(t.TempDir(), "server.key")
	e.runPodman(t, "cp", first.name+":/data/server.key", backup)
	e.runPodman(t, "kill", "--signal", "KILL", first.name)
	first.Stop(syscall.SIGKILL)
	runProgram(t, nil, "chown", "65532", backup)
	second := e.startContainer(t, replacement, "--volume", backup+":/server.key:ro", "rendezvousd", "--public-host", serverName, "--key-file=/server.key")
	expectEqual(t, "the replacement's URL", replacement.WrapServerProcess(second.Process).URL, server.URL)

	// The host, which is still running, must find the replacement and restore its code.
	hosting.UpdateHostsEntry(serverName, replacement.IPv4)
	joining.SetHostsEntry(serverName, replacement.IPv4)
	waitForMetric(t, replacement, "9478", "rendezvous_sessions 1")
	playRelayedGame(t, host, joining)
}
