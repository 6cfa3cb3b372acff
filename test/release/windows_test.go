//go:build lab && linux

package release

import (
	"debug/pe"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/natlab"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

const mingw = "x86_64-w64-mingw32-"

// A wineLauncher starts the Windows program with args.
type wineLauncher func(program string, args ...string) *programs.Process

// newWineLauncher returns a launcher for machine.
func newWineLauncher(t *testing.T, machine *natlab.Machine) wineLauncher {
	prefix := t.TempDir()
	// The overrides keep Wine from fetching Mono and Gecko, and from writing menus.
	env := []string{"WINEPREFIX=" + prefix, "HOME=" + t.TempDir(), "DISPLAY=", "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe="}
	// Wine's server outlives its clients. This ends only the one of this prefix.
	t.Cleanup(func() {
		_ = programs.Command(env, "wineserver", "--kill").Run()
		_ = programs.Command(env, "wineserver", "--wait").Run()
	})
	start := func(program string, args ...string) *programs.Process {
		return programs.StartIn(t, machine.Do, programs.Command(env, "wine", append([]string{program}, args...)...))
	}
	start("wineboot", "--init").ExpectExitCode(0)
	if primitives := prefix + "/drive_c/windows/system32/bcryptprimitives.dll"; !fileExists(primitives) {
		programs.Run(t, exec.Command(mingw+"gcc", "-shared", "-o", primitives, "testdata/bcryptprimitives.c"))
	}
	return start
}

func fileExists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

// buildForWindows builds the archive's C example by CMake, and puts punch.dll beside it.
func buildForWindows(t *testing.T, library string) string {
	cmake, build := testenv.NeedProgram(t, "cmake"), t.TempDir()
	programs.Run(t, exec.Command(cmake, "-S", library+"/examples/c", "-B", build,
		"-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_C_COMPILER="+mingw+"gcc", "-DCMAKE_PREFIX_PATH="+library))
	programs.Run(t, exec.Command(cmake, "--build", build, "--target", "hello"))
	requireNoError(t, os.Link(library+"/bin/punch.dll", build+"/punch.dll"))
	return build + "/hello.exe"
}

func checkDLL(t *testing.T, library string) {
	dll := library + "/bin/punch.dll"
	checkExports(t, library+"/include/punch.h", findSubmatches(`(?m)^\t\[ *\d+\] (?:\+base\[.*\] +\w+ +)?(\w+)$`, programs.Run(t, exec.Command(mingw+"objdump", "-p", dll))))
	file := must(pe.Open(dll))(t)
	defer file.Close()
	for _, symbol := range must(file.ImportedSymbols())(t) {
		if !regexp.MustCompile(`(?i):(kernel32|msvcrt)\.dll$`).MatchString(symbol) {
			t.Errorf("punch.dll needs %s, which a player may not have", symbol)
		}
	}
}

func TestWindowsArchives(t *testing.T) {
	t.Parallel()
	const platform = "windows/amd64"
	for _, program := range []string{mingw + "gcc", "wine", "wineserver"} {
		testenv.NeedProgram(t, program)
	}
	lab := natlab.New(t)
	server := lab.Server()
	onWindows, onLinux := lab.Site(natlab.PortRestricted).Machine(), lab.Site(natlab.PortRestricted).Machine()
	wine := newWineLauncher(t, onWindows)

	source := copySource(t)
	dir := buildArchives(t, source, platform)
	bin := unpackArchive(t, dir, "punchthrough", platform, "punch.exe", "rendezvousd.exe", "relayd.exe", "dodgeball.exe")
	library := unpackArchive(t, dir, "libpunch", platform, "lib/punch.def", "lib/pkgconfig/punch.pc")
	checkDLL(t, library)

	t.Log("punch.exe joins a game on Linux")
	host := server.Host(onLinux)
	joiner := wine(filepath.Join(bin, "punch.exe"), "join", host.Code, "--server", server.URL, "--listen", natlab.GameAddr.String(), "--json")
	joiner.WaitForLine(`"path":"direct"`)
	onWindows.Game(natlab.GameAddr).Play(50)

	t.Log("rendezvousd.exe relays a game between two copies of punch.exe")
	gameServer, tunnelEntry := netip.MustParseAddrPort("127.0.0.1:5921"), netip.MustParseAddrPort("127.0.0.1:5922")
	onWindows.Echo(gameServer)
	url := wine(filepath.Join(bin, "rendezvousd.exe"), "--listen", "127.0.0.1:0", "--state-dir", t.TempDir(), "--admin", "", "--log-level", "error").WaitForLine(`^punch://\S+`)
	invite := wine(filepath.Join(bin, "punch.exe"), "host", "--server", url, "--udp", gameServer.String(), "--json").WaitForLine(`"invite":"([^"]+)"`)
	wine(filepath.Join(bin, "punch.exe"), "join", invite, "--listen", tunnelEntry.String(), "--relay-only", "--json").WaitForLine(`"path":"relay"`)
	onWindows.Game(tunnelEntry).Play(50)

	t.Log("the C example and Go's exchange messages")
	exe, goHello := buildForWindows(t, library), testenv.Build(t, "examples/hello")
	inC := func(args ...string) *programs.Process { return wine(exe, args...) }
	inGo := func(args ...string) *programs.Process {
		return programs.StartIn(t, onLinux.Do, exec.Command(goHello, args...))
	}
	programs.ExchangeHello(server.URL, inC, inGo)
	programs.ExchangeHello(server.URL, inGo, inC)

	checkReproducible(t, source, dir, platform)
}

func TestWindowsLANDiscoveryAndSystemProxy(t *testing.T) {
	t.Parallel()
	for _, program := range []string{mingw + "gcc", "wine", "wineserver"} {
		testenv.NeedProgram(t, program)
	}
	punchExe := filepath.Join(t.TempDir(), "punch.exe")
	programs.Run(t, programs.Command([]string{"GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0"}, "go", "build", "-trimpath", "-o", punchExe, "../../cmd/punch"))
	lab := natlab.New(t)
	server, onWindows := lab.Server(), lab.Site(natlab.PortRestricted).Machine()
	wine := newWineLauncher(t, onWindows)
	checkLANDiscovery(t, wine, punchExe, onWindows)
	checkSidecarExit(t, wine, punchExe)
	checkSystemProxy(t, wine, punchExe, onWindows, server.Host(lab.Site(natlab.PortRestricted).Machine()), server.URL)
}

// checkLANDiscovery requires that punchExe on onWindows finds a host on its LAN by broadcast.
func checkLANDiscovery(t *testing.T, wine wineLauncher, punchExe string, onWindows *natlab.Machine) {
	t.Log("punch.exe finds a game on the LAN")
	host := onWindows.Site.Machine().StartCommand("punch", "host", "--lan", "--name", "kitchen", "--udp", natlab.GameAddr.String(), "--json")
	host.WaitForOutput(`"event":"hosting"`)
	wine(punchExe, "list", "--lan", "--json").WaitForLine(`"name":"kitchen"`)
}

// checkSidecarExit requires that the sidecar of punchExe exits when the process that it watches is killed, or does not exist.
func checkSidecarExit(t *testing.T, wine wineLauncher, punchExe string) {
	t.Log("punch.exe sidecar exits with its game")
	game := wine(punchExe, "sidecar")
	pid := game.WaitForLine(`"pid":(\d+)`)
	sidecar := wine(punchExe, "sidecar", "--parent", pid)
	sidecar.WaitForLine(`"secret"`)
	wine("taskkill", "/f", "/pid", pid).ExpectExitCode(0)
	sidecar.ExpectExitCode(0)
	wine(punchExe, "sidecar", "--parent", "4000000").ExpectExitCode(0)
}

// checkSystemProxy requires that punchExe on onWindows joins host at serverURL through the proxy in the
// registry, with every other route blocked.
func checkSystemProxy(t *testing.T, wine wineLauncher, punchExe string, onWindows *natlab.Machine, host *natlab.Host, serverURL string) {
	t.Log("punch.exe uses the system's proxy setting")
	proxy := onWindows.Site.Machine()
	proxy.Start(testenv.NeedProgram(t, "microsocks"), "-p", "1080")
	proxy.AwaitTCP(netip.AddrPortFrom(proxy.IPv4, 1080))
	onWindows.Site.Router.Block("ip saddr " + onWindows.IPv4.String())
	const key = `HKCU\Software\Microsoft\Windows\CurrentVersion\Internet Settings`
	wine("reg", "add", key, "/f", "/v", "ProxyEnable", "/t", "REG_DWORD", "/d", "1").ExpectExitCode(0)
	wine("reg", "add", key, "/f", "/v", "ProxyServer", "/d", "socks="+proxy.IPv4.String()+":1080").ExpectExitCode(0)
	tunnelEntry := netip.MustParseAddrPort("127.0.0.1:5923")
	wine(punchExe, "join", host.Code, "--server", serverURL, "--listen", tunnelEntry.String(), "--json").WaitForLine(`"path":"relay"`)
	onWindows.Game(tunnelEntry).Play(50)
}
