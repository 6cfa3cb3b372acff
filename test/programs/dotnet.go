//go:build linux

package programs

import (
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// CSharpVersion is the version of the packages that [DotNet.PackCSharp] builds.
const CSharpVersion = "1.2.3-test"

// A DotNet runs the .NET SDK with its own home directory and package cache, and with telemetry off.
type DotNet struct {
	// Path is the dotnet program, and Environment has the variables to add for it.
	Path        string
	Environment []string
}

// NewDotNet returns a DotNet that lasts as long as t.
func NewDotNet(t testing.TB) DotNet {
	t.Helper()
	home := t.TempDir()
	return DotNet{testenv.NeedProgram(t, "dotnet"), []string{
		"DOTNET_CLI_TELEMETRY_OPTOUT=1", "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1", "DOTNET_NOLOGO=1",
		"DOTNET_GENERATE_ASPNET_CERTIFICATE=0", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1", "DOTNET_EnableDiagnostics=0",
		"DOTNET_GCgen0size=400000", // 4 MiB, for frequent collections whatever the processor's cache
		"DOTNET_CLI_HOME=" + home, "XDG_DATA_HOME=" + home, "NUGET_PACKAGES=" + filepath.Join(home, "packages"),
	}}
}

// NewCommand returns the command dotnet args.
func (d DotNet) NewCommand(args ...string) *exec.Cmd { return Command(d.Environment, d.Path, args...) }

// PackCSharp runs make csharp for this platform, and returns the directory of the packages.
func (d DotNet) PackCSharp(t testing.TB) string {
	t.Helper()
	testenv.NeedProgram(t, "gcc")
	return d.PackCSharpFor(t, runtime.GOOS+"/"+runtime.GOARCH)
}

// PackCSharpFor is [DotNet.PackCSharp] for platforms, a list of OS/ARCH separated by spaces.
func (d DotNet) PackCSharpFor(t testing.TB, platforms string) string {
	t.Helper()
	packageDirectory := t.TempDir()
	Run(t, Command(d.Environment, testenv.NeedProgram(t, "make"), "-C", testenv.ModuleRoot(t), "csharp",
		"DIST="+packageDirectory, "VERSION=v"+CSharpVersion, "PLATFORMS="+platforms))
	return packageDirectory
}

// BuildNewProject follows docs/integrating.md in an empty directory: it creates a project, installs the
// package from packageDirectory, and builds the Program.cs of bindings/csharp/name. It returns the assembly.
func (d DotNet) BuildNewProject(t testing.TB, packageDirectory, name string) string {
	t.Helper()
	const configFormat = `<configuration><packageSources><clear /><add key="local" value="%s" /></packageSources></configuration>`
	project := t.TempDir()
	runInProject := func(command *exec.Cmd) {
		command.Dir = project
		Run(t, command)
	}
	if err := os.WriteFile(filepath.Join(project, "nuget.config"), fmt.Appendf(nil, configFormat, html.EscapeString(packageDirectory)), 0o600); err != nil {
		t.Fatal(err)
	}
	runInProject(d.NewCommand("new", "console", "--name", "Game", "--output", ".", "--no-update-check", "--no-restore"))
	runInProject(d.NewCommand("add", "package", "Punchthrough", "--prerelease"))
	runInProject(exec.Command("cp", filepath.Join(testenv.ModuleRoot(t), "bindings/csharp", name, "Program.cs"), "."))
	runInProject(d.NewCommand("build", "--disable-build-servers", "--no-restore", "--output", "out"))
	return filepath.Join(project, "out", "Game.dll")
}
