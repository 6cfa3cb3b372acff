//go:build lab && linux

package release

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

const module = "github.com/punchthrough-net/punchthrough"

// A freshEnvironment has Go, git and an empty module cache. Our module comes from a
// local clone of HEAD, and the others from this machine's cache.
type freshEnvironment struct {
	t   *testing.T
	dir string
	env []string
}

func newFreshEnvironment(t *testing.T) freshEnvironment {
	git, home := testenv.NeedProgram(t, "git"), t.TempDir()
	clone := filepath.Join(home, "clone.git")
	programs.Run(t, exec.Command(git, "init", "--quiet", "--bare", "--initial-branch=main", clone))
	programs.Run(t, exec.Command(git, "-C", clone, "fetch", "--quiet", "--no-tags", "--update-shallow", testenv.ModuleRoot(t), "HEAD:refs/heads/main"))
	programs.Run(t, exec.Command(git, "-C", clone, "tag", version, "main"))
	config := fmt.Sprintf("[url %q]\n\tinsteadOf = https://%s\n", "file://"+clone, module)
	requireNoError(t, os.WriteFile(home+"/gitconfig", []byte(config), 0o600))
	cache := strings.TrimSpace(programs.Run(t, exec.Command("go", "env", "GOMODCACHE")))
	return freshEnvironment{t, t.TempDir(), []string{
		"GIT_CONFIG_GLOBAL=" + home + "/gitconfig", "GIT_ALLOW_PROTOCOL=file",
		"GOPROXY=file://" + cache + "/cache/download", "GOPRIVATE=" + module, "GONOPROXY=" + module, "GOSUMDB=off",
		"GOMODCACHE=" + home + "/modules", "GOBIN=" + home + "/bin",
		// With paths trimmed, what the release has compiled serves here too.
		"GOFLAGS=-modcacherw -trimpath -buildvcs=false", "CGO_ENABLED=0",
	}}
}

func (n freshEnvironment) runGo(args ...string) string {
	n.t.Helper()
	command := programs.Command(n.env, "go", args...)
	command.Dir = n.dir
	return strings.TrimSpace(programs.Run(n.t, command))
}

func TestFromGit(t *testing.T) {
	t.Parallel()
	n := newFreshEnvironment(t)
	n.runGo("install", module+"/cmd/punch@"+version, module+"/cmd/rendezvousd@"+version)
	bin := n.runGo("env", "GOBIN")
	runDemo(t, bin)
	if got := programs.Run(t, exec.Command(bin+"/punch", "--version")); got != "punch "+version+"\n" {
		t.Errorf("punch --version printed %q", got)
	}

	requireNoError(t, os.WriteFile(n.dir+"/main.go", must(os.ReadFile("../../examples/hello/main.go"))(t), 0o600))
	n.runGo("mod", "init", "example.com/game")
	n.runGo("get", module+"/pkg/punch@"+version)
	n.runGo("build", "-ldflags=-s -w", "-o", "hello")
	hello := func(args ...string) *programs.Process {
		return programs.Start(t, exec.Command(n.dir+"/hello", args...))
	}
	programs.ExchangeHello(programs.StartRendezvous(t, bin+"/rendezvousd"), hello, hello)

	size := must(os.Stat(n.dir + "/hello"))(t).Size()
	t.Logf("a program that imports pkg/punch has %d bytes", size)
	if size >= 8_000_000 {
		t.Error("expected under 8 MB")
	}
	servers := regexp.MustCompile(`zap|prometheus|redis|pion/turn|kong`)
	if linked := must(buildinfo.ReadFile(bin + "/rendezvousd"))(t); !servers.MatchString(linked.String()) {
		t.Errorf("the pattern finds none of rendezvousd's dependencies in\n%v", linked)
	}
	if linked := must(buildinfo.ReadFile(n.dir + "/hello"))(t); servers.MatchString(linked.String()) {
		t.Errorf("it links a dependency of the servers:\n%v", linked)
	}
}

func TestSDKBuildsEverywhere(t *testing.T) {
	t.Parallel()
	game := "./testdata/game"
	for platform, args := range map[string][]string{
		// TestARM64LibraryConnectsToAMD64Peer builds for linux/arm64.
		"windows/amd64": {game},
		// This mode shares compiled packages with the macOS library's build.
		"darwin/arm64": {"-buildmode=exe", game},
		// pion/transport imports anet, which reaches into package net.
		"android/arm64": {"-ldflags=-checklinkname=0", game},
		// Only Apple's linker can link for iOS.
		"ios/arm64": {module + "/pkg/session", module + "/pkg/tunnel"},
	} {
		system, arch, _ := strings.Cut(platform, "/")
		build := append([]string{"build", "-trimpath", "-buildvcs=false", "-o", os.DevNull}, args...)
		programs.Run(t, programs.Command([]string{"GOOS=" + system, "GOARCH=" + arch, "CGO_ENABLED=0"}, "go", build...))
	}
}
