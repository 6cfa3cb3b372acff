//go:build lab && linux

// Package libpunch tests the C library as its users use it: built by make,
// and linked into programs that play through a real rendezvousd on loopback.
package libpunch

import (
	"bytes"
	"debug/elf"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/natlab"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

const (
	examples = "../../examples/"
	version  = "v1.2.3-test"
	jna      = "/usr/share/java/jna.jar"
)

// A fixture holds what is built once for all the tests.
type fixture struct{ prefix, rendezvousd, goHello string }

func TestLibpunch(t *testing.T) {
	testenv.NeedProgram(t, "gcc")
	r := fixture{t.TempDir(), testenv.Build(t, "cmd/rendezvousd"), testenv.Build(t, "examples/hello")}
	programs.Make(t, testenv.ModuleRoot(t), "libpunch", "PREFIX="+r.prefix, "VERSION="+version)
	for name, test := range map[string]func(*testing.T){
		"exports only the header's functions": r.testExports, "the header is clean C99 and C++": r.testHeader,
		"C by pkg-config": r.testPkgConfig, "C by CMake": r.testCMake, "Python": r.testPython, "Java": r.testJava,
		"CSharp": r.testCSharp, "Lua": r.testLua, "scenarios": r.testScenarios, "host signals": r.testHostSignals, ".NET": r.testDotNet,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (r fixture) newCommand(program string, args ...string) *exec.Cmd {
	return programs.Command([]string{"LD_LIBRARY_PATH=" + r.prefix + "/lib", "PKG_CONFIG_PATH=" + r.prefix + "/lib/pkgconfig"}, program, args...)
}

var strict = []string{"-Wall", "-Wextra", "-Werror", "-pedantic"}

func (r fixture) compileC(t *testing.T, source string, flags ...string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "program")
	found := strings.Fields(programs.Run(t, r.newCommand(testenv.NeedProgram(t, "pkg-config"), "--cflags", "--libs", "punch")))
	programs.Run(t, exec.Command("gcc", slices.Concat(strict, flags, []string{"-std=c99", "-o", binary, source}, found)...))
	return binary
}

// checkHelloWithGo plays a hello example against Go's in both roles, and with a wrong code.
func (r fixture) checkHelloWithGo(t *testing.T, program string, before ...string) {
	t.Helper()
	url := programs.StartRendezvous(t, r.rendezvousd)
	ours := func(args ...string) *programs.Process {
		return programs.Start(t, r.newCommand(program, slices.Concat(before, args)...))
	}
	theirs := func(args ...string) *programs.Process { return programs.Start(t, exec.Command(r.goHello, args...)) }
	programs.ExchangeHello(url, ours, theirs)
	programs.ExchangeHello(url, theirs, ours)
	lost := ours(url, "K7QD-4MZX")
	lost.WaitForLine("no such session")
	lost.ExpectExitCode(1)
}

func (r fixture) testExports(t *testing.T) {
	header, err := os.ReadFile(r.prefix + "/include/punch.h")
	if err != nil {
		t.Fatal(err)
	}
	var declared, exported []string
	for _, match := range regexp.MustCompile(`\b(punch_\w+)\(.*[,;]\n`).FindAllStringSubmatch(string(header), -1) {
		declared = append(declared, match[1])
	}
	library, err := elf.Open(r.prefix + "/lib/libpunch.so")
	if err != nil {
		t.Fatal(err)
	}
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	if err != nil {
		t.Fatal(err)
	}
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF {
			exported = append(exported, symbol.Name)
		}
	}
	slices.Sort(declared)
	slices.Sort(exported)
	if len(declared) == 0 || !slices.Equal(declared, exported) {
		t.Errorf("the header declares\n%v\nand the library exports\n%v", declared, exported)
	}
}

func (r fixture) testHeader(t *testing.T) {
	for compiler, flags := range map[string][]string{"gcc": {"-xc", "-std=c99"}, "g++": {"-xc++", "-std=c++11"}} {
		args := slices.Concat(strict, flags, []string{"-Wpadded", "-fsyntax-only", r.prefix + "/include/punch.h"})
		programs.Run(t, exec.Command(testenv.NeedProgram(t, compiler), args...))
	}
}

func (r fixture) testPkgConfig(t *testing.T) {
	r.checkHelloWithGo(t, r.compileC(t, examples+"c/hello.c"))
	if got := programs.Run(t, r.newCommand("pkg-config", "--modversion", "punch")); "v"+got != version+"\n" {
		t.Errorf("pkg-config has the version %q, expected that of %s", got, version)
	}
}

// testCMake also checks that the counter example keeps its state when its host is killed.
func (r fixture) testCMake(t *testing.T) {
	cmake, build := testenv.NeedProgram(t, "cmake"), t.TempDir()
	programs.Run(t, exec.Command(cmake, "-S", examples+"c", "-B", build, "-DCMAKE_PREFIX_PATH="+r.prefix))
	programs.Run(t, exec.Command(cmake, "--build", build))
	url := programs.StartRendezvous(t, r.rendezvousd)
	first := programs.Start(t, exec.Command(build+"/counter", url, "first"))
	first.WaitForLine("^hosting from 0$")
	second := programs.Start(t, exec.Command(build+"/counter", url, "second"))
	for range 4 {
		second.WaitForLine(`^total \d+$`)
	}
	first.Kill()
	if total, _ := strconv.Atoi(second.WaitForLine(`^hosting from (\d+)$`)); total == 0 {
		t.Error("the new host started from a total of 0")
	}
}

func (r fixture) testPython(t *testing.T) {
	r.checkHelloWithGo(t, testenv.NeedProgram(t, "python3"), examples+"python/hello.py")
}

func (r fixture) testJava(t *testing.T) {
	if _, err := os.Stat(jna); err != nil {
		testenv.SkipForMissing(t, jna)
	}
	classes := t.TempDir()
	programs.Run(t, exec.Command(testenv.NeedProgram(t, "javac"), "-cp", jna, "-d", classes, examples+"java/Hello.java"))
	r.checkHelloWithGo(t, "java", "-cp", jna+":"+classes, "-Djna.library.path="+r.prefix+"/lib", "-Djna.tmpdir="+classes, "Hello")
}

// extractManualExample saves the manual's example in a language, and returns the file.
func extractManualExample(t *testing.T, language string) string {
	t.Helper()
	manual, err := os.ReadFile("../../docs/libpunch.md")
	_, rest, _ := bytes.Cut(manual, []byte("```"+language+"\n"))
	example, _, _ := bytes.Cut(rest, []byte("```"))
	file := filepath.Join(t.TempDir(), "hello."+language)
	if err := errors.Join(err, os.WriteFile(file, example, 0o600)); err != nil {
		t.Fatal(err)
	}
	return file
}

func (r fixture) testLua(t *testing.T) {
	r.checkHelloWithGo(t, "env", "--chdir="+r.prefix+"/include", testenv.NeedProgram(t, "luajit"), extractManualExample(t, "lua"))
}

// guardedServer runs the server that tokens.h expects, and returns its URL and the players' tokens.
func (r fixture) startTokenServer(t *testing.T) (url string, env []string) {
	const secret = "the backend's secret, of 32 bytes"
	const rules = `{"version":1,"bans":{"subject:pest":"spam"},"minimum_versions":{"old":{"version":"2","message":"get 2"}}}`
	dir := t.TempDir()
	err := errors.Join(os.WriteFile(dir+"/secret", []byte(secret), 0o600), os.WriteFile(dir+"/rules.json", []byte(rules), 0o600))
	for _, player := range []string{"ann", "bob", "pest"} {
		claims := jwt.MapClaims{"sub": player, "exp": time.Now().Add(time.Hour).Unix()}
		token, signErr := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
		env, err = append(env, player+"="+token), errors.Join(err, signErr)
	}
	if err != nil {
		t.Fatal(err)
	}
	return programs.StartRendezvous(t, r.rendezvousd, "--state-dir", dir, "--jwt-secret-file", dir+"/secret"), env
}

// testScenarios runs each function of testdata in a process of its own.
func (r fixture) testScenarios(t *testing.T) {
	binary := r.compileC(t, "testdata/scenarios.c", "-pthread", "-g", "-DVERSION="+strconv.Quote(version))
	for name := range strings.FieldsSeq(programs.Run(t, r.newCommand(binary))) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var process *programs.Process
			switch name {
			case "lan_session", "dedicated_server": // these leave loopback
				process = programs.StartIn(t, natlab.New(t).Site(natlab.Public).Machine().Do, r.newCommand(binary, name, "", t.TempDir()))
			case "reports_queue_position":
				process = programs.Start(t, r.newCommand(binary, name, startQueueingServer(t, 42), t.TempDir()))
			case "requires_tokens":
				url, tokens := r.startTokenServer(t)
				command := r.newCommand(binary, name, url, t.TempDir())
				command.Env = append(command.Env, tokens...)
				process = programs.Start(t, command)
			default:
				process = programs.Start(t, r.newCommand(binary, name, programs.StartRendezvous(t, r.rendezvousd), t.TempDir()))
			}
			process.ExpectExitCode(0)
		})
	}
}
