//go:build lab && linux

// Package release tests each way that a user gets Punchthrough.
package release

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

const version = "v1.2.3-test"

var commands = []string{"punch", "rendezvousd", "relayd", "dodgeball"}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		requireNoError(t, err)
		return value
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runDemo plays one game direct and one through the relay, with the programs in bin.
func runDemo(t *testing.T, bin string) {
	t.Helper()
	programs.Run(t, exec.Command(testenv.Build(t, "examples/demo"), bin))
}

// copySource copies the source as it is now, so that an edit between two builds cannot make them differ.
func copySource(t *testing.T) string {
	t.Helper()
	source, archive := t.TempDir(), filepath.Join(t.TempDir(), "source.tar")
	files := programs.Run(t, exec.Command(testenv.NeedProgram(t, "git"), "-C", testenv.ModuleRoot(t), "ls-files", "-z", "--cached", "--others", "--exclude-standard"))
	pack := exec.Command("tar", "-C", testenv.ModuleRoot(t), "-cf", archive, "--ignore-failed-read", "--null", "--files-from=-")
	pack.Stdin = strings.NewReader(files)
	programs.Run(t, pack)
	programs.Run(t, exec.Command("tar", "-C", source, "-xf", archive))
	return source
}

// buildArchives makes one platform's archives, checks them as a user would, and returns their directory.
func buildArchives(t *testing.T, source, platform string) string {
	t.Helper()
	dir := t.TempDir()
	programs.Make(t, source, "dist", "DIST="+dir, "VERSION="+version, "PLATFORMS="+platform)
	verify := exec.Command("sha256sum", "--check", "--strict", "SHA256SUMS")
	verify.Dir = dir
	if results := programs.Run(t, verify); strings.Count(results, ": OK\n") != 4 {
		t.Errorf("expected checksums for the programs, the library and two Godot addons, got\n%s", results)
	}
	return dir
}

// unpackArchive returns the top directory of a product's archive, which must hold these files and the documents.
func unpackArchive(t *testing.T, dir, product, platform string, files ...string) string {
	t.Helper()
	into, topDirectory := t.TempDir(), product+"-"+version+"-"+strings.ReplaceAll(platform, "/", "-")
	if strings.HasPrefix(platform, "windows") {
		archive := must(zip.OpenReader(filepath.Join(dir, topDirectory+".zip")))(t)
		defer archive.Close()
		requireNoError(t, os.CopyFS(into, archive))
	} else {
		programs.Run(t, exec.Command("tar", "-C", into, "-xf", filepath.Join(dir, topDirectory+".tar.gz")))
	}
	for _, file := range append(files, "LICENSE", "THIRD-PARTY-LICENSES", "README.md", "docs/tunnel.md") {
		if _, err := fs.Stat(os.DirFS(into), topDirectory+"/"+file); err != nil {
			t.Error(err)
		}
	}
	return filepath.Join(into, topDirectory)
}

func checkReproducible(t *testing.T, source, dir, platform string) {
	t.Helper()
	first, second := must(os.ReadFile(dir+"/SHA256SUMS"))(t), must(os.ReadFile(buildArchives(t, source, platform)+"/SHA256SUMS"))(t)
	if !bytes.Equal(first, second) {
		t.Errorf("two builds differ:\n%s\n%s", first, second)
	}
}

// findSubmatches returns the first group of each match of pattern in text.
func findSubmatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// checkExports requires that exported names exactly the functions that the header at headerPath declares.
func checkExports(t *testing.T, headerPath string, exported []string) {
	t.Helper()
	declared := findSubmatches(`\b(punch_\w+)\(.*[,;]\n`, string(must(os.ReadFile(headerPath))(t)))
	slices.Sort(declared)
	slices.Sort(exported)
	if len(declared) == 0 || !slices.Equal(declared, exported) {
		t.Errorf("the header declares\n%v\nand the library exports\n%v", declared, exported)
	}
}

func TestLinuxArchives(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "gcc")
	source, platform := copySource(t), "linux/"+runtime.GOARCH
	dir := buildArchives(t, source, platform)
	unpackArchive(t, dir, "libpunch", platform, "include/punch.h", "lib/libpunch.so", "lib/pkgconfig/punch.pc", "lib/cmake/punch/punch-config.cmake", "examples/c/hello.c")
	bin := unpackArchive(t, dir, "punchthrough", platform, commands...)
	runDemo(t, bin)
	for _, name := range commands {
		program := filepath.Join(bin, name)
		if got := programs.Run(t, exec.Command(program, "--version")); got != name+" "+version+"\n" {
			t.Errorf("%s --version printed %q", name, got)
		}
		if help := must(exec.Command(program, "--help").CombinedOutput())(t); !regexp.MustCompile(`\n +` + name + ` \S`).Match(help) {
			t.Errorf("%s --help has no example:\n%s", name, help)
		}
	}
	checkReproducible(t, source, dir, platform)
}
