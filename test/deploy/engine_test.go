//go:build lab && linux

package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

var moduleRoot = must(filepath.Abs("../.."))

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writeFile(t *testing.T, path, content string, mode os.FileMode) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

// runProgram runs program with args and the extra variables env, requires success, and returns its
// standard output.
func runProgram(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.Command(testenv.NeedProgram(t, program), args...)
	command.Env, command.Stderr = append(os.Environ(), env...), &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func expectEqual(t *testing.T, description, actual, expected string) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: got %q, expected %q", description, actual, expected)
	}
}

// An engine is the environment of a podman whose images, containers and volumes last as long as the
// test.
type engine []string

func newEngine(t *testing.T) engine {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "runc")
	dir := t.TempDir()
	e := engine{
		"TMPDIR=" + dir,
		"CONTAINERS_STORAGE_CONF=" + writeFile(t, dir+"/storage.conf", fmt.Sprintf(`
			[storage]
			driver = "overlay"
			graphroot = "%[1]s/graph"
			runroot = "%[1]s/run"
			[storage.options.overlay]
			skip_mount_home = "true"`, dir), 0o600),
		// Podman's own limits are above what a container in CI may grant.
		"CONTAINERS_CONF=" + writeFile(t, dir+"/containers.conf", fmt.Sprintf(`
			[containers]
			default_ulimits = ["nofile=4096:4096", "nproc=1024:1024"]
			[engine]
			runtime = "runc"
			cgroup_manager = "cgroupfs"
			events_logger = "file"
			compat_api_enforce_docker_hub = false
			tmp_dir = "%s/tmp"`, dir), 0o600),
	}
	t.Cleanup(func() {
		e.runPodman(t, "rm", "--all", "--force", "--time=0")
		e.runPodman(t, "volume", "rm", "--all", "--force")
	})
	return e
}

func (e engine) runPodman(t *testing.T, args ...string) string {
	t.Helper()
	return runProgram(t, e, "podman", args...)
}

// buildStubImage builds the image name for arch from local files and Dockerfile instructions, so
// that no image is pulled.
func (e engine) buildStubImage(t *testing.T, name, arch, instructions string, files ...string) {
	dir := t.TempDir()
	for _, file := range files {
		writeFile(t, dir+"/root"+file, string(must(os.ReadFile(file))), 0o755)
	}
	writeFile(t, dir+"/Dockerfile", "FROM scratch\nCOPY root /\n"+instructions, 0o600)
	e.runPodman(t, "build", "--layers=false", "--platform=linux/"+arch, "--tag", name, dir)
}

func (e engine) buildRedisImage(t *testing.T, name string) {
	server, cli := testenv.NeedProgram(t, "redis-server"), testenv.NeedProgram(t, "redis-cli")
	libraries := regexp.MustCompile(`/\S+\.so\S*`).FindAllString(runProgram(t, nil, "ldd", server, cli), -1)
	e.buildStubImage(t, name, runtime.GOARCH, "ENV PATH="+filepath.Dir(server), append(libraries, server, cli, "/etc/passwd")...)
}

var daemons = []string{"rendezvousd", "relayd"}

// compileDaemons fills Go's caches with the daemons as a deployment builds them. It runs once for
// all tests, outside the lab, whose steps have a minute each and no network.
var compileDaemons = sync.OnceValues(func() ([]byte, error) {
	build := exec.Command("go", "-C", moduleRoot, "build", "-trimpath", "./cmd/rendezvousd", "./cmd/relayd")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	return build.CombinedOutput()
})

func needCompiled(t *testing.T) {
	t.Helper()
	if output, err := compileDaemons(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
}

// buildImages builds each daemon's image for arch from the real Dockerfile, and tags it with the
// daemon's name and suffix. The builder is the local toolchain, with its caches.
func (e engine) buildImages(t *testing.T, arch, suffix string) {
	// Debian's podman disregards FROM --platform, so the builder claims to be of arch.
	builder := "builder-" + arch
	env := "ENV PATH=/host/GOROOT/bin GOCACHE=/host/GOCACHE GOMODCACHE=/host/GOMODCACHE GOPROXY=off GOTMPDIR=/etc"
	if arch != runtime.GOARCH {
		// Nothing is cached for it and it is never run, so it is compiled the quickest way.
		env += ` GOGC=400 GOFLAGS="'-gcflags=all=-N -l -dwarf=false'"`
	}
	needCompiled(t)
	e.buildStubImage(t, builder, arch, env, "/etc/ssl/certs/ca-certificates.crt")
	args := []string{
		"build", "--network=none", "--pull-never", "--build-arg=BUILDER=" + builder, "--platform=linux/" + arch,
		"--format=docker", // the other has no health checks
		"--file", moduleRoot + "/deploy/docker/Dockerfile",
	}
	for _, dir := range []string{"GOROOT", "GOCACHE", "GOMODCACHE"} {
		args = append(args, "--volume", runProgram(t, nil, "go", "env", dir)+":/host/"+dir)
	}
	for _, daemon := range daemons {
		e.runPodman(t, append(args, "--target", daemon, "--tag", daemon+suffix, moduleRoot)...)
	}
}

// waitUntilHealthy runs the health check of container on m until it passes. Podman relies on
// systemd to schedule the check, which is absent here, and runs it in the caller's network
// namespace.
func (e engine) waitUntilHealthy(t *testing.T, m *natlab.Machine, container string) {
	t.Helper()
	waitUntil(t, container+" is healthy", func() bool {
		check := exec.Command("podman", "healthcheck", "run", container)
		check.Env = append(os.Environ(), e...)
		return m.Do(check.Run) == nil
	})
}
