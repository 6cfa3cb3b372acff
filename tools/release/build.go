package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	libraryPackage  = "./cmd/libpunch"
	releaseVariable = "github.com/punchthrough-net/punchthrough/internal/platform/buildinfo.release"
)

// toolPrefixes names the GNU tools for each platform that has a libpunch, except macOS.
var toolPrefixes = map[platform]string{
	"linux/amd64": "x86_64-linux-gnu-", "linux/arm64": "aarch64-linux-gnu-", "windows/amd64": "x86_64-w64-mingw32-",
}

// A platform is GOOS/GOARCH.
type platform string

func (p platform) targetOS() string   { return path.Dir(string(p)) }
func (p platform) targetArch() string { return path.Base(string(p)) }
func (p platform) isWindows() bool    { return p.targetOS() == "windows" }
func (p platform) isMacOS() bool      { return p.targetOS() == "darwin" }

// hasLibrary reports whether libpunch is built for p.
func (p platform) hasLibrary() bool { return p.isMacOS() || toolPrefixes[p] != "" }

// getCompiler returns the C compiler's command for p.
func (p platform) getCompiler() []string {
	if p.isMacOS() {
		return p.getMacOSCompiler()
	}
	return []string{p.toolName("gcc")}
}

func (p platform) toolName(name string) string {
	if p == host {
		return name
	}
	return toolPrefixes[p] + name
}

// A builder builds one version for one platform.
type builder struct {
	platform
	version string
}

// goCommand runs the go command for b's platform and returns its output. It enables cgo if args name
// libraryPackage.
func (b builder) goCommand(args ...string) ([]byte, error) {
	command := exec.Command("go", args...)
	command.Env = append(os.Environ(), "GOOS="+b.targetOS(), "GOARCH="+b.targetArch(), "CGO_ENABLED=0")
	if slices.Contains(args, libraryPackage) {
		command.Env = append(command.Env, "CGO_ENABLED=1", "CC="+strings.Join(b.getCompiler(), " "))
	}
	if b.platform == browserPlatform {
		// log/slog links encoding/json, which nothing calls. Its first version is 0.2 MB less to download.
		command.Env = append(command.Env, "GOEXPERIMENT=nojsonv2")
	}
	return runCommand(command)
}

func runCommand(command *exec.Cmd) ([]byte, error) {
	command.Stderr = os.Stderr
	text, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", command, err, text)
	}
	return text, nil
}

func (b builder) goBuild(linkerFlags string, args ...string) error {
	// The sample game has a variable of its own, since a copy of it could not import buildinfo.
	linkerFlags += fmt.Sprintf(" -s -w -buildid= -X %s=%s -X main.version=%[2]s", releaseVariable, b.version)
	_, err := b.goCommand(append([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=" + linkerFlags}, args...)...)
	return err
}

func (b builder) buildPrograms(dir string) error {
	return b.goBuild("", append([]string{"-o", dir}, programs...)...)
}

// installLibrary builds libpunch into the directories include, lib and, on Windows, bin under prefix.
func (b builder) installLibrary(prefix string) error {
	if !b.hasLibrary() {
		return fmt.Errorf("libpunch is not built for %s", b.platform)
	}
	if _, err := exec.LookPath(b.getCompiler()[0]); err != nil {
		return fmt.Errorf("libpunch needs a C compiler: %w", err)
	}
	header, headerErr := os.ReadFile(libraryPackage + "/punch.h")
	pkgConfig, pkgConfigErr := os.ReadFile(libraryPackage + "/punch.pc.in")
	if err := errors.Join(headerErr, pkgConfigErr); err != nil {
		return err
	}
	link := b.linkSharedObject
	switch {
	case b.isWindows():
		link = func(prefix string) error { return b.linkDLL(prefix, header) }
	case b.isMacOS():
		link = b.linkDylib
	}
	return errors.Join(
		writeFile(prefix, "include/punch.h", header),
		writeFile(prefix, "lib/pkgconfig/punch.pc", bytes.ReplaceAll(pkgConfig, []byte("@VERSION@"), []byte(strings.TrimPrefix(b.version, "v")))),
		copyFile(prefix, "lib/cmake/punch/punch-config.cmake", libraryPackage+"/punch-config.cmake"),
		link(prefix),
	)
}

// buildLibrary links the library at target with the external linker flags externalFlags, and removes the
// header that cgo generates beside it.
func (b builder) buildLibrary(target, externalFlags string) error {
	if err := b.goBuild(`-extldflags "`+externalFlags+`"`, "-buildmode=c-shared", "-o", target, libraryPackage); err != nil {
		return err
	}
	return os.RemoveAll(strings.TrimSuffix(target, filepath.Ext(target)) + ".h")
}

func (b builder) linkSharedObject(prefix string) error {
	// Exporting the runtime's symbols too would make them clash with those of any other Go library in the game.
	exports, err := filepath.Abs(libraryPackage + "/exports.map")
	if err != nil {
		return err
	}
	return b.buildLibrary(filepath.Join(prefix, "lib/libpunch.so"), fmt.Sprintf("-Wl,-soname,libpunch.so '-Wl,--version-script=%s'", exports))
}

var declaration = regexp.MustCompile(`(?m)^\w[\w *]*\b(punch_\w+)\(`)

func (b builder) linkDLL(prefix string, header []byte) error {
	definition := []byte("LIBRARY punch.dll\nEXPORTS\n")
	for _, match := range declaration.FindAllSubmatch(header, -1) {
		definition = fmt.Appendf(definition, "    %s\n", match[1])
	}
	if err := writeFile(prefix, "lib/punch.def", definition); err != nil {
		return err
	}
	// By default dlltool puts the time and its process ID in the import library.
	dlltool := exec.Command(b.toolName("dlltool"), "--deterministic-libraries", "--temp-prefix=punch", "--input-def=punch.def", "--output-lib=punch.lib")
	dlltool.Dir = filepath.Join(prefix, "lib")
	if _, err := runCommand(dlltool); err != nil {
		return err
	}
	return b.buildLibrary(filepath.Join(prefix, "bin/punch.dll"), "-static-libgcc -Wl,--no-insert-timestamp")
}
