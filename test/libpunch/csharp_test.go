//go:build lab && linux

package libpunch

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

// testCSharp tests the NuGet and Unity packages that make csharp builds.
func (r fixture) testCSharp(t *testing.T) {
	dotnet := programs.NewDotNet(t)
	packageDirectory, unpacked := dotnet.PackCSharp(t), t.TempDir()
	programs.Run(t, exec.Command("tar", "-xzf", packageDirectory+"/net.punchthrough.sdk-"+programs.CSharpVersion+".tgz", "-C", unpacked))
	unityPackage := unpacked + "/package"

	t.Run("hello from NuGet", func(t *testing.T) {
		t.Parallel()
		// The package alone must supply the native library.
		r.checkHelloWithGo(t, "env", "-u", "LD_LIBRARY_PATH", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1", dotnet.Path, dotnet.BuildNewProject(t, packageDirectory, "Hello"))
	})
	t.Run("Unity package contents", func(t *testing.T) { checkUnityPackage(t, unityPackage) })
	t.Run("assembly", func(t *testing.T) {
		t.Parallel()
		r.testCSharpAssembly(t, dotnet, unityPackage+"/Runtime/Punchthrough.dll")
	})
}

// testCSharpAssembly runs bindings/csharp/Tests against the packed assembly, on .NET and on Mono.
func (r fixture) testCSharpAssembly(t *testing.T, dotnet programs.DotNet, assembly string) {
	artifacts := t.TempDir()
	programs.Run(t, dotnet.NewCommand("build", "../../bindings/csharp/Tests", "--disable-build-servers", "-c", "Release",
		"--artifacts-path", artifacts, "-p:PackedAssembly="+assembly, "-p:RunAnalyzers=false"))
	tests := artifacts + "/bin/Tests/release/Tests.dll"
	environment := append([]string{"LD_LIBRARY_PATH=" + r.prefix + "/lib"}, dotnet.Environment...)
	for program, expectedSkipCount := range map[string]int{"dotnet": 1, "mono": 0} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			path := testenv.NeedProgram(t, program)
			output := programs.Run(t, programs.Command(environment, path, tests, programs.StartRendezvous(t, r.rendezvousd)))
			if !strings.Contains(output, "PASS ") || strings.Count(output, "SKIP ") != expectedSkipCount {
				t.Errorf("expected passes and %d skips:\n%s", expectedSkipCount, output)
			}

			assertions := programs.Run(t, programs.Command(environment, path, tests, "--layout"))
			if !strings.Contains(assertions, "offsetof(punch_event, data)") {
				t.Fatalf("the layout assertions are incomplete:\n%s", assertions)
			}
			compile := exec.Command("gcc", "-fsyntax-only", "-include", "assert.h", "-include", "stddef.h", "-include", r.prefix+"/include/punch.h", "-xc", "-")
			compile.Stdin = strings.NewReader(assertions)
			programs.Run(t, compile)
		})
	}
}

// checkUnityPackage checks the files in directory. It does not show that Unity imports them.
func checkUnityPackage(t *testing.T, directory string) {
	var manifest struct {
		Version string `json:"version"`
	}
	content, err := os.ReadFile(directory + "/package.json")
	if err != nil || json.Unmarshal(content, &manifest) != nil || manifest.Version != programs.CSharpVersion {
		t.Errorf("package.json is %q, %v; expected the version %s", content, err, programs.CSharpVersion)
	}
	if _, err := os.Stat(directory + "/runtimes/linux-x64/native/libpunch.so"); err != nil && runtime.GOARCH == "amd64" {
		t.Error(err)
	}
	err = filepath.WalkDir(directory, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && path != directory && filepath.Ext(path) != ".meta" {
			_, err = os.Stat(path + ".meta")
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}
