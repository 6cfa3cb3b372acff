//go:build linux

package compatibility

import (
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/firstrelease"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const (
	moduleRoot  = "../.."
	gamePackage = "test/compatibility/testdata/game"
)

// A version is one build of rendezvousd, punch and the game in testdata.
type version string

const (
	released version = "released"
	current  version = "current"
)

// versionPairs has both orders of the two versions.
var versionPairs = [][2]version{{released, current}, {current, released}}

// buildDirectory holds the released source, and a directory of binaries for each version.
var buildDirectory string

func TestMain(m *testing.M) {
	buildDirectory = must(os.MkdirTemp("", "punchthrough-compatibility"))
	defer os.RemoveAll(buildDirectory)
	// The tests mostly wait for timeouts, so more run at once than there are cores.
	// A -parallel on the command line, which Run parses, overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

// requireBuilds builds both versions, once per run, and marks t as parallel. It
// skips t, or fails it in CI, if the git history does not have firstrelease.Commit.
func requireBuilds(t *testing.T) {
	t.Helper()
	git := testenv.NeedProgram(t, "git")
	if exec.Command(git, "-C", moduleRoot, "cat-file", "-e", firstrelease.Commit).Run() != nil {
		testenv.SkipForMissing(t, "commit "+firstrelease.Commit+" in the git history; in a shallow clone, run git fetch --unshallow")
	}
	if err := buildVersions(); err != nil {
		t.Fatal(err)
	}
	t.Parallel()
}

var buildVersions = sync.OnceValue(func() error {
	// go test caches a result until a file that the test itself has looked at changes.
	for _, directory := range []string{"cmd", "internal", "pkg", gamePackage} {
		_ = filepath.WalkDir(filepath.Join(moduleRoot, directory), func(string, fs.DirEntry, error) error { return nil })
	}
	source := filepath.Join(buildDirectory, "source")
	if err := firstrelease.ExtractSource(moduleRoot, source); err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(source, gamePackage), os.DirFS(filepath.Join(moduleRoot, gamePackage))); err != nil {
		return err
	}
	if err := released.buildPrograms(source); err != nil {
		return err
	}
	return current.buildPrograms(moduleRoot)
})

// buildPrograms compiles the module in source as version v.
func (v version) buildPrograms(source string) error {
	return firstrelease.BuildPrograms(source, v.programPath(""), "./cmd/rendezvousd", "./cmd/punch", "./"+gamePackage)
}

func (v version) programPath(name string) string {
	return filepath.Join(buildDirectory, string(v), name)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
