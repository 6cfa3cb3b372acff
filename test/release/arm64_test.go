//go:build lab && linux && amd64

package release

import (
	"os/exec"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/natlab"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

func TestARM64LibraryConnectsToAMD64Peer(t *testing.T) {
	t.Parallel()
	compiler, emulator := testenv.NeedProgram(t, "aarch64-linux-gnu-gcc"), testenv.NeedProgram(t, "qemu-aarch64")
	lab := natlab.New(t)
	server := lab.Server()
	onARM64, onAMD64 := lab.Site(natlab.PortRestricted).Machine(), lab.Site(natlab.PortRestricted).Machine()

	prefix := t.TempDir()
	programs.Make(t, testenv.ModuleRoot(t), "libpunch", "PLATFORM=linux/arm64", "PREFIX="+prefix, "VERSION="+version)
	cHello, goHello := prefix+"/hello", testenv.Build(t, "examples/hello")
	programs.Run(t, exec.Command(compiler, "-o", cHello, "../../examples/c/hello.c", "-I"+prefix+"/include", "-L"+prefix+"/lib", "-lpunch", "-Wl,-rpath,$ORIGIN/lib"))

	startEmulated := func(args ...string) *programs.Process {
		return programs.StartIn(t, onARM64.Do, exec.Command(emulator, append([]string{"-L", "/usr/aarch64-linux-gnu", cHello}, args...)...))
	}
	startNative := func(args ...string) *programs.Process {
		return programs.StartIn(t, onAMD64.Do, exec.Command(goHello, args...))
	}
	programs.ExchangeHello(server.URL, startNative, startEmulated)
	programs.ExchangeHello(server.URL, startEmulated, startNative)
}
