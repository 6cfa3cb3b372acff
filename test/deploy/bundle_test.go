//go:build lab && linux

package deploy

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const smallMachineMemory = 512_000_000

// A memoryGroup is a cgroup with a memory limit and no swap.
type memoryGroup struct {
	name, dir string
	// peakFile holds the highest usage in bytes, page cache included.
	peakFile string
}

func newMemoryGroup(t *testing.T, limit int) memoryGroup {
	name := "/punchthrough-test-" + rand.Text()
	group := memoryGroup{name, "/sys/fs/cgroup" + name, "memory.peak"}
	limitFile, swapFile := "memory.max", "memory.swap.max"
	if _, err := os.Stat("/sys/fs/cgroup/memory"); err == nil { // cgroup v1
		group = memoryGroup{name, "/sys/fs/cgroup/memory" + name, "memory.max_usage_in_bytes"}
		limitFile, swapFile = "memory.limit_in_bytes", "memory.swappiness"
	}
	writeFile(t, filepath.Join(group.dir, limitFile), fmt.Sprint(limit), 0o644)
	writeFile(t, filepath.Join(group.dir, swapFile), "0", 0o644)
	t.Cleanup(func() {
		// The container runtime also creates the group under the other controllers of cgroup v1. A
		// group cannot be removed while it has a process, so removal is retried.
		waitUntil(t, "the cgroup is removed", func() bool {
			for _, dir := range append(must(filepath.Glob("/sys/fs/cgroup/*"+name)), group.dir) {
				for _, child := range must(filepath.Glob(dir + "/*")) {
					_ = syscall.Rmdir(child)
				}
				_ = syscall.Rmdir(dir)
			}
			_, err := os.Stat(group.dir)
			return err != nil
		})
	})
	return group
}

// startProcess starts the command args on m, inside g.
func (g memoryGroup) startProcess(m *natlab.Machine, args ...string) *natlab.Process {
	return m.Start("sh", append([]string{"-c", `mkdir -p "$0" && echo $$ >"$0/cgroup.procs" && exec "$@"`, g.dir + "/engine"}, args...)...)
}

// The engine, the build and the server all run in one cgroup, which is the small machine's memory.
func TestBundleBuildsAndServesWithin512MB(t *testing.T) {
	t.Parallel()
	bundle := filepath.Join(t.TempDir(), "bundle")
	needCompiled(t)
	runProgram(t, nil, "make", "-C", moduleRoot, "docker-bundle", "ARCH="+runtime.GOARCH, "BUNDLE="+bundle)

	// Compose builds only through BuildKit, so podman runs the build that Compose resolves.
	var config struct {
		Services map[string]struct {
			Build struct {
				Context, Dockerfile, Target string
				Args                        map[string]string
			}
		}
	}
	if err := json.Unmarshal([]byte(runProgram(t, nil, "docker-compose", "--project-directory", bundle, "config", "--format=json")), &config); err != nil {
		t.Fatal(err)
	}
	build := config.Services["rendezvousd"].Build

	lab, e := natlab.New(t), newEngine(t)
	group, m := newMemoryGroup(t, smallMachineMemory), lab.Site(natlab.Public).Machine()
	e.buildStubImage(t, build.Args["BUILDER"], runtime.GOARCH, "", "/etc/ssl/certs/ca-certificates.crt")
	m.Env = e
	for _, target := range []string{build.Target, "relayd"} {
		args := []string{"podman", "build", "--network=none", "--pull-never", "--format=docker",
			"--file", filepath.Join(build.Context, build.Dockerfile), "--target", target, "--tag", target}
		for name, value := range build.Args {
			args = append(args, "--build-arg", name+"="+value)
		}
		if status := group.startProcess(m, append(args, build.Context)...).Wait(); status != 0 {
			t.Fatalf("the build of %s ended with status %d", target, status)
		}
	}

	name := strings.ToLower(rand.Text()[:8])
	e.runPodman(t, "tag", "rendezvousd", name+"-rendezvousd")
	socket := filepath.Join(t.TempDir(), "api")
	service := group.startProcess(m, "podman", "system", "service", "--time=0", "unix://"+socket)
	waitUntil(t, "podman's socket", func() bool { _, err := os.Stat(socket); return err == nil })
	m.Env = []string{"DOCKER_HOST=unix://" + socket}
	compose := []string{"docker-compose", "--project-directory", bundle, "--project-name", name,
		"--file", bundle + "/compose.yaml", "--file", bundle + "/compose.override.yaml",
		"--file", writeFile(t, t.TempDir()+"/limit.yaml", "services: {rendezvousd: {cgroup_parent: "+group.name+"}}", 0o600)}
	up := group.startProcess(m, append(compose, "up", "--no-build", "--pull=never")...)
	t.Cleanup(func() {
		group.startProcess(m, append(compose, "down", "--volumes", "--timeout=0")...).Wait()
		up.Stop(os.Kill)
		service.Stop(os.Kill)
	})
	server := m.WrapServerProcess(up)
	playRelayedGame(t, server.Host(lab.Site(natlab.Random).Machine()), lab.Site(natlab.Random).Machine())

	processID := e.runPodman(t, "inspect", "--format={{.State.Pid}}", name+"-rendezvousd-1")
	if groups := string(must(os.ReadFile("/proc/" + processID + "/cgroup"))); !strings.Contains(groups, group.name) {
		t.Errorf("the server is outside the limited cgroup:\n%s", groups)
	}
	t.Logf("peak memory in bytes, page cache included: %s", must(os.ReadFile(filepath.Join(group.dir, group.peakFile))))
}
